"""Detectors from other packages, found through real entry-point metadata."""

import json
import sys
import tomllib
from pathlib import Path

import pytest

from tests.replay.samples import WORK, run

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_detector"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves what an editable install leaves: the package's metadata, and its folder on the path."""

    def install(name, points):
        info = tmp_path / "site" / f"{name.replace('-', '_')}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        groups = (f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in own.items()) for group, own in points.items())
        (info / "entry_points.txt").write_text("".join(groups))
        monkeypatch.syspath_prepend(info.parent)

    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install(project["name"], project["entry-points"])
    monkeypatch.syspath_prepend(EXAMPLE)
    yield install
    sys.modules.pop("mine", None)


def test_the_example_is_configured_by_the_policy_and_climbs_its_ladder(install, halfhalt, write):
    big = [(tool, args, result * 10) for tool, args, result in WORK]
    policy = write(b'[big_results]\ncharacters = 100\nin_a_row = 2\nladder = ["nudge", "cancel"]', name="policy.toml")
    result = halfhalt("replay", "--json", "--policy", policy, write(run(big), run([big[0], WORK[1], big[2], WORK[3]])))
    flooded, mixed = (json.loads(line)["commands"] for line in result.stdout.splitlines())
    assert [(command["call"], command["action"]) for command in flooded] == [(1, "nudge"), (3, "wrap_up")]
    assert (flooded[0]["issuer"], mixed) == ("detector:big_results", [])
    misspelt = write(b"big_results.charaters = 1", name="policy.toml")
    assert "did you mean `big_results.characters`?" in halfhalt("check", misspelt).stderr


def add_detector(install, write, body):
    head = "import msgspec\nfrom halfhalt_big_results import BigResults\nclass Mine(BigResults):\n    name = 'mine'\n"
    write(f"{head}{body}\n".encode(), name="site/mine.py")
    install("my-package", {"halfhalt.detectors": {"mine": "mine:Mine"}})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("import missing", "ModuleNotFoundError: No module named 'missing'"),
        ("Mine = dict", "it is not a subclass of halfhalt_detectors.Detector"),
        ("    name = 'loop'", "the name `loop` is taken by halfhalt"),
        ("    name = 'agent'", "the name `agent` is taken by halfhalt"),
        ("    name = 'big_results'", "the name `big_results` is taken by the package halfhalt-big-results"),
        ("    name = 'My Own'", "it needs a `name`"),
        ("    events = ['tool']", "`events` must be a tuple of event classes"),
        ("    settings = dict", "`settings` must be a subclass of Settings"),
        ("    class window(msgspec.Struct):\n        count: int", "every field of `window` needs a default"),
    ],
)
def test_a_broken_or_clashing_detector_is_named(install, halfhalt, write, body, cause):
    add_detector(install, write, body)
    result = halfhalt("replay", write(run(WORK)))
    assert result.exit_code == 1
    assert f"mine:Mine cannot be used: {cause}" in result.stderr and "the package my-package" in result.stderr


def test_a_detector_that_raises_fails_the_replay(install, halfhalt, write):
    add_detector(install, write, "    def observe(self, *args):\n        return 1 / 0")
    result = halfhalt("replay", write(run(WORK), run(WORK)), "--expect", "quiet")
    assert (result.exit_code, result.stderr.count("detector mine failed on run r: ZeroDivisionError")) == (1, 1)
