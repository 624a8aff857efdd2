"""What comes with every adapter: an extra, and an example that runs."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from tests.adapters.environment import ROOT, belongs_here

EXAMPLES = [path for path in sorted((ROOT / "examples/adapters").glob("*.py")) if belongs_here(path.stem)]
MODULES = sorted(path.stem for path in (ROOT / "emitter/halfhalt/adapters").glob("[!_.]*") if belongs_here(path.stem))
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

NUDGED = "the model is told:", "answer: There is no forecast for Atlantis."
OUTCOMES = {"langgraph_loop": (": blocked", "cancelled:"), "retries": ("found:", "Throttled")}
"""What an example prints on its way, and in its last line."""


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_runs(example, tmp_path):
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    on_the_way, at_last = OUTCOMES.get(example.stem, NUDGED)
    assert on_the_way in done.stdout
    assert at_last in done.stdout.splitlines()[-1]


def test_each_case_that_a_framework_cannot_meet_is_documented(each_harness):
    for reason in each_harness.cannot.values():
        assert reason in re.sub(r"\s+", " ", (ROOT / each_harness.doc).read_text())


@pytest.mark.parametrize("module", [name for name in MODULES if name != "retries"])  # those are shared parts
def test_it_has_an_extra_that_allows_the_tested_versions(module):
    requirements = list(map(Requirement, EXTRAS[module.replace("_", "-")]))

    assert requirements
    assert [one.name for one in requirements if version(one.name) not in one.specifier] == []
