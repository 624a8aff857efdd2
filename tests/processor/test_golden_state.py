"""What a processor once stored opens whole, and goes on working."""

import json
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from halfhalt_detectors.engine import Engine
from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_processor import ledger, summaries
from halfhalt_processor.blind_spots import Sightings
from halfhalt_processor.reading.runs import decode_runs
from halfhalt_protocol import subjects
from tests.support.script import World

STATE = Path(__file__).parents[1] / "golden/state"
FOLDERS = pytest.mark.parametrize("folder", sorted(STATE.glob("v*")), ids=lambda path: path.name)


def assert_keeps(written, again, where="$"):
    """`again` has every value of `written`, and may have fields that were added since."""
    if isinstance(written, dict):
        for key, value in written.items():
            assert key in again, f"{where}.{key} is lost"
            assert_keeps(value, again[key], f"{where}.{key}")
    elif isinstance(written, list):
        assert len(again) >= len(written), where
        for index, value in enumerate(written):
            assert_keeps(value, again[index], f"{where}[{index}]")
    else:
        assert again == written, where


def restored(folder):
    world = World()
    engines = world.engines
    engines.engine, engines.fleet = Engine("0"), FleetEngine(subjects.PARTITIONS[:1])
    for name in ("engine", "fleet"):
        engine = getattr(engines, name)
        engine.restore((folder / f"{name}.msgpack").read_bytes())
        world.now, engines.sequence = engine.journal.now, max(engines.sequence, engine.journal.sequence)
    return world


@FOLDERS
@pytest.mark.parametrize("name", ["engine", "fleet"])
def test_a_snapshot_opens_with_every_value(folder, name):
    engine = getattr(restored(folder).engines, name)
    written = msgspec.msgpack.decode((folder / f"{name}.msgpack").read_bytes())
    assert_keeps(written["state"], msgspec.msgpack.decode(engine.snapshot())["state"])
    journal = engine.journal
    assert (journal.sequence, journal.now, set(journal.origins)) == (
        written["sequence"],
        written["now"],
        set(written["origins"]),
    )
    assert not journal.counts


def test_what_was_in_force_in_version_1_still_is():
    world = restored(STATE / "v1")
    assert [breaker.dependency for breaker in world.engines.fleet.breakers if breaker.holding] == ["api"]
    assert [(command.action, command.target.execution_id) for command in world.resend()] == [("pause", "leaf")]
    world.start("child", root_id="cancelled", parent_id="cancelled", emitter="p9")
    assert sorted((command.action, command.target.dependency) for command in world.commands("p9")) == [
        ("cancel", None),
        ("throttle", "api"),
        ("throttle", "search"),
    ]
    world.order("cancel", execution_id="middle")
    assert world.commands()[-1].target.execution_id == "leaf"


@FOLDERS
def test_summaries_open_with_every_value_under_the_same_keys(folder):
    for subject, written in json.loads((folder / "summaries.json").read_bytes()).items():
        data = json.dumps(written).encode()
        if "partition" in written:
            summary = msgspec.json.decode(data, type=summaries.PartitionSummary)
            assert summaries.partition_subject(summary.partition) == subject
        else:
            [summary] = decode_runs([SimpleNamespace(data=data)])
            assert summaries.run_subject(summary) == subject
        assert_keeps(written, json.loads(msgspec.json.encode(summary)))


def test_a_stored_ledger_opens_whole():
    kinds = ledger.Page, ledger.Head, Sightings, ledger.StoredPolicy
    for kind, written in zip(kinds, json.loads((STATE / "ledger-v1.json").read_text()).values(), strict=True):
        assert_keeps(written, json.loads(msgspec.json.encode(msgspec.convert(written, kind))))
