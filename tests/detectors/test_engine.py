import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfhalt_detectors.engine import Engine
from halfhalt_detectors.engine.base import UnknownSnapshot
from halfhalt_protocol.control import Control
from halfhalt_protocol.events import UserMessage
from halfhalt_protocol.log import Forwarded, Order
from tests.support.alarm import alarmed, misbehave
from tests.support.script import World


def test_a_batch_that_is_stored_twice_counts_once():
    world = alarmed()
    run = world.start()
    run.turn("bad")
    world.apply(run.last)
    run.turn("bad")
    assert [finding.score for finding in world.findings] == [1, 2]


def test_a_gap_in_seq_starts_the_windows_afresh():
    world = alarmed()
    run = world.start()
    misbehave(run, 2)
    run.lose(3)
    misbehave(run, 1)
    assert world.actions() == ["nudge", "block", "release", "nudge"]
    assert world.findings[-1].score == 1


def test_an_emitter_may_count_from_one_again_in_a_root_that_it_had_finished_with():
    world = alarmed()
    root = world.start("root")
    first = world.start("first", parent=root, emitter="p2")
    first.turn("good")
    first.end()
    del world.seqs["p2", "default", "root"]
    world.now += 1
    world.start("second", parent=root, emitter="p2").turn("bad")
    assert world.actions("p2") == ["nudge"]


def test_a_forwarded_entry_that_a_successor_writes_again_counts_once():
    world = World()
    world.start()
    order = Order(action="nudge", control=Control(execution_id="run", text="hurry"), id="c1", time=world.now)
    for _ in range(2):
        world.apply(Forwarded(origin="fleet", position=(1, 1), entry=order))
    assert world.actions() == ["nudge"]


def test_a_detector_that_raises_is_counted_and_the_run_is_still_watched():
    world = alarmed()
    world.faults = []
    run = world.start()
    run.turn("bug")
    run.turn("bad")
    assert ([where for where, _ in world.faults], world.actions()) == (["detector alarm"], ["nudge"])


def test_events_after_the_end_are_ignored():
    world = alarmed()
    run = world.start()
    call = run.begin_call("bad")
    run.end()
    run.end_call(call)
    assert world.findings == []


def test_ended_and_lost_runs_are_forgotten():
    world = World()
    world.start("ends").end()
    world.start("dies").alive = False
    world.wait(4000)
    assert not world.engines.engine.needs_ticks


@pytest.mark.parametrize(
    "data", [msgspec.msgpack.encode({"v": 99}), b"", b"\x81\xa1v\x01", Engine("0").snapshot()[:-3]]
)
def test_a_snapshot_that_cannot_be_read_says_so(data):
    with pytest.raises(UnknownSnapshot):
        Engine("0").restore(data)


MOVES = {
    "repeat": lambda world, run: [run.turn("search", {"q": "x"}, "nothing found") for _ in range(4)],
    "work": lambda world, run: run.turn("read", {"page": run.calls}, f"page {run.calls}: " + "word " * run.calls),
    "storm": lambda world, run: [run.call("api", error="unavailable", status_code=503) for _ in range(9)],
    "hang": lambda world, run: run.begin_call("fetch", deadline=3),
    "user": lambda world, run: run.emit(UserMessage, text="again"),
    "child": lambda world, run: world.start(f"run-{len(world.runs)}", parent=run, emitter="p2"),
    "end": lambda world, run: run.end(),
    "lose": lambda world, run: run.lose(1),
    "deaf": lambda world, run: world.answers.update({run.emitter: None}),
    "hear": lambda world, run: (world.answers.clear(), world.resend()),
    "wait": lambda world, run: world.wait(35),
    "pause": lambda world, run: world.order("pause", execution_id=run.id),
    "resume": lambda world, run: world.order("resume", execution_id=run.id),
    "cancel": lambda world, run: world.order("cancel", execution_id=run.id),
    "throttle": lambda world, run: world.order("throttle", dependency="api", duration=50),
    "silence": lambda world, run: world.order("silence", duration=20),
}


@given(st.lists(st.tuples(st.sampled_from([*MOVES, "repeat", "repeat"]), st.integers(0, 3)), min_size=5, max_size=16))
def test_a_successor_derives_the_same_from_any_snapshot(moves):
    steady, forgetful = World(), World(forgetful=True)
    for world in (steady, forgetful):
        world.start()
        for move, who in moves:
            MOVES[move](world, world.runs[who % len(world.runs)])
    assert forgetful.records == steady.records
    assert forgetful.sent == steady.sent
