"""What happens past each limit of the engine, and that one namespace's flood costs the others nothing."""

import re
from pathlib import Path

import pytest

from halfhalt_detectors import limits
from halfhalt_detectors.engine import Engine
from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_protocol import events as e
from halfhalt_protocol import subjects
from halfhalt_protocol.content import seal
from halfhalt_protocol.limits import MAX_NUMBER
from halfhalt_protocol.log import CancelRequest, Forwarded
from tests.support.alarm import alarmed, misbehave
from tests.support.feed import ended, event, held, send, started, tick
from tests.support.script import World

MOST = 100
SMALL = f"max_executions = {MOST}\n"


def counts(world):
    return {name: count for name, count in world.engines.engine.journal.counts.items() if name in limits.COUNTS}


def flood(world, count, namespace="default", prefix="flood"):
    send(world, (started(f"{prefix}-{n}") for n in range(count)), namespace, emitter="flooder")


def call(id, number):
    return event(e.ToolStarted, id, tool_name="fetch", tool_call_id=f"call-{number}")


def self_cancel(world, count, namespace="default"):
    for n in range(count):
        send(world, [started(f"quitter-{n}"), ended(f"quitter-{n}", cancelled_by="agent")], namespace)


def test_past_the_limit_new_executions_are_refused_and_the_old_ones_still_watched():
    world = alarmed(SMALL)
    old = world.start("old")
    flood(world, MOST - 1)
    assert counts(world) == {}
    flood(world, 50, prefix="more")
    misbehave(old, 3)
    assert (len(held(world)), counts(world)) == (MOST, {"executions_refused": 50})
    assert world.actions() == ["nudge", "block", "wrap_up"]


def test_a_refused_execution_is_watched_once_there_is_room():
    world = alarmed(SMALL)
    flood(world, MOST)
    late = world.start("late")
    misbehave(late, 3)
    assert world.actions() == []
    send(world, [ended("flood-0")], emitter="flooder")
    misbehave(late, 3)
    assert world.actions() == ["nudge", "block", "wrap_up"]


def test_a_refused_child_is_no_gap_for_its_parent():
    world = alarmed(SMALL)
    parent = world.start("parent")
    flood(world, MOST - 1)
    child = world.start("child", parent=parent)
    for _ in range(3):
        child.turn("good")
        misbehave(parent, 1)
    assert world.actions() == ["nudge", "block", "wrap_up"]


def test_a_parent_that_waits_for_a_refused_child_has_not_stalled():
    world = World(SMALL + 'stall.report_after = "20s"')
    parent = world.start("parent")
    flood(world, MOST - 1)
    parent.begin_call("delegate")
    child = world.start("child", parent=parent)
    for _ in range(5):
        world.wait(8)
        child.step()
    assert "child" not in held(world) and world.findings == []


def test_lost_and_then_ended_executions_make_room():
    world = World(SMALL)
    send(world, [started("lost")])
    tick(world, 70)
    send(world, [started("ended"), ended("ended")])
    flood(world, MOST - 1)
    assert "lost" not in held(world) and "ended" in held(world)
    flood(world, 1, prefix="last")
    assert "ended" not in held(world) and counts(world) == {"executions_evicted": 2}


def test_a_line_of_hand_offs_that_never_ends_is_bounded_and_can_be_cancelled():
    world = World(SMALL + "loop.enabled = false")
    send(world, [started("0")])
    for n in range(1, 3 * MOST):
        send(world, [started(str(n), "0", str(n - 1)), ended(str(n - 1), "0")])
    assert len(held(world)) == MOST
    world.order("cancel", execution_id="0")
    assert [command.target.execution_id for command in world.commands()] == [str(3 * MOST - 1)]


def test_in_a_full_partition_the_largest_namespace_makes_room():
    world = alarmed(SMALL)
    for namespace in "abc":
        flood(world, 2 * MOST, namespace)
    runs = [world.start(f"run-{n}", namespace="small") for n in range(10)]
    for namespace in "abc":
        flood(world, 2 * MOST, namespace, prefix="again")
    assert sorted(len(held(world, namespace)) for namespace in ("a", "b", "c", "small")) == [10, 63, 63, 64]
    misbehave(runs[0], 3)
    assert world.actions() == ["nudge", "block", "wrap_up"]


def test_a_namespace_too_many_is_refused_until_another_is_over():
    world = World()
    for n in range(limits.MAX_NAMESPACES + 1):
        flood(world, 1, f"team-{n}")
    flood(world, 2, "team-0")
    assert (counts(world), len(held(world, "team-0"))) == ({"namespaces_refused": 1}, 2)
    send(world, [ended("flood-0")], "team-1", "flooder")
    tick(world, 35)
    flood(world, 1, "new")
    assert held(world, "new")


def test_ticks_go_on_while_old_cancels_keep_new_namespaces_out():
    world = World()
    for n in range(limits.MAX_NAMESPACES):
        self_cancel(world, 1, f"team-{n}")
    tick(world, 35)
    assert world.engines.engine.needs_ticks
    world.now += 24 * 3600
    tick(world, 5)
    flood(world, 1, "new")
    assert held(world, "new")


def test_the_oldest_open_call_makes_room():
    world = World()
    send(world, (call("run", n) for n in range(limits.MAX_OPEN_CALLS + 2)))
    send(world, [call("run", 100)])
    _, execution = world.engines.engine.runs.find("default", "run", "run")
    assert (next(iter(execution.calls)), counts(world)) == ("call-2", {"calls_evicted": 2})


def test_past_a_namespaces_open_calls_each_execution_keeps_its_latest():
    world = World(SMALL)

    def open_calls(id, namespace="default"):
        send(world, (call(id, n) for n in range(250)), namespace)
        return len(world.engines.engine.runs.find(namespace, id, id)[1].calls)

    assert [open_calls("a"), open_calls("b"), open_calls("c"), open_calls("d", "other")] == [250, 250, 1, 250]
    send(world, [ended("a")])
    assert open_calls("e") == 249


def test_calls_that_hang_and_never_end_leave_a_bounded_trace():
    world = World("stall.report_after = 1")
    for n in range(limits.MAX_TROUBLES + 5):
        beat = e.OpenExecution(execution_id="run", root_execution_id="run", calls={f"call-{n}": 9.0})
        send(world, [call("run", n), e.Heartbeat(executions=[beat])])
    _, execution = world.engines.engine.runs.find("default", "run", "run")
    assert len(execution.escalations) == len(execution.windows["stall"].reported) == limits.MAX_TROUBLES
    assert counts(world)["troubles_evicted"] == 5


def test_a_flood_of_cancels_lifts_neither_a_pause_nor_another_namespaces_cancel():
    world = World(SMALL)
    world.order("pause", agent="crawler")
    world.order("cancel", execution_id="job")
    self_cancel(world, 1, "other")
    self_cancel(world, 3 * MOST)
    assert counts(world)["commands_evicted"] == 2 * MOST + 2
    world.start("a", agent="crawler")
    world.start("job")
    world.start("child", root_id="quitter-0", parent_id="quitter-0", namespace="other")
    assert world.actions() == ["pause", "cancel", "cancel"]


def test_a_command_forgets_those_that_are_gone_and_still_holds():
    world = World(SMALL)
    world.start("root")
    pause = world.order("pause", execution_id="root")
    for n in range(7 * MOST):
        send(world, [started(f"child-{n}", "root", "root"), ended(f"child-{n}", "root")])
    world.wait(1)
    active = world.engines.engine.dispatcher.active[pause]
    assert len(active.covered) == len(active.sent) == MOST and counts(world)["descendants_evicted"]
    world.start("new", root_id="root", parent_id="root")
    world.order("resume", execution_id="root")
    assert [(c.action, c.target.execution_id) for c in world.commands()[-3:]] == [
        ("pause", "new"),
        ("resume", "root"),
        ("resume", "new"),
    ]


def test_deliveries_that_no_one_answers_are_shown_as_undelivered_and_make_room():
    world = World(SMALL)
    world.answers |= {"flooder": None, "p2": None}
    world.start("slow", namespace="other", emitter="p2")
    world.order("cancel", namespace="other")
    flood(world, MOST)
    for _ in range(3):
        world.order("nudge", namespace="default", text="hurry")
    assert world.outcomes == [("nudge", "undelivered")] * MOST and counts(world) == {"deliveries_evicted": MOST}
    assert [command.action for command in world.resend()] == ["cancel"] + ["nudge"] * 2 * MOST


def test_many_unanswered_deliveries_are_sent_again_in_turns():
    world = World()
    world.answers |= {"flooder": None, "p2": None}
    world.start("slow", namespace="other", emitter="p2")
    flood(world, 2 * limits.MAX_RESENDS)
    for namespace in ("default", "other"):
        world.order("cancel", namespace=namespace)
    first, second = ({command.target.execution_id for command in world.resend()} for _ in range(2))
    assert first & second == {"slow"} and len(first) == len(second) == limits.MAX_RESENDS + 1


def test_the_silence_with_least_time_left_makes_room(monkeypatch):
    monkeypatch.setattr("halfhalt_detectors.respond.silences.MAX_SILENCES", 2)
    world = World()
    ids = [world.order("silence", duration=seconds) for seconds in (300, 100, 50)]
    assert list(world.engines.engine.ladders.silences) == [ids[0], ids[2]]
    assert world.engines.fleet.journal.counts["silences_evicted"] == counts(world)["silences_evicted"] == 1


def test_invented_emitters_leave_a_bounded_trace():
    world = World()
    world.start("run")
    for n in range(200):
        send(world, [event(e.Progress, "run", seq=1)], emitter=f"stranger-{n}")
    assert len(world.engines.engine.runs.trees["default", "run"].cursors) < 25


def test_tokens_cannot_outgrow_a_snapshot():
    world = World("loop.enabled = false")
    send(world, [event(e.StepCompleted, "run", input_tokens=MAX_NUMBER, output_tokens=MAX_NUMBER)] * 1100)
    Engine("0").restore(world.engines.engine.snapshot())
    assert world.engines.engine.runs.trees["default", "run"].tokens == MAX_NUMBER


def test_captured_content_stays_out_of_snapshots():
    world, text = World(), "word " * 3000
    opened = event(e.ToolStarted, "run", tool_name="write", tool_call_id="1", args={"text": text})
    send(world, [seal(started("run", prompt=text), "full"), seal(opened, "full")])
    assert len(world.engines.engine.snapshot()) < 2000


@pytest.mark.parametrize("forgetful", [False, True])
def test_the_cap_on_cancels_holds_in_every_minute_across_partitions_and_takeovers(forgetful):
    fleet, granted = FleetEngine(), []
    for n in range(1, 400):
        request = CancelRequest(namespace="default", command_id=str(n), per_minute=7)
        forwarded = Forwarded(origin=subjects.PARTITIONS[n % 16], position=(n, 1), entry=request)
        for copy in (0, 1):  # a partition's successor asks again
            fleet.apply(forwarded, 2 * n + copy, n / 2)
        [(_, answer)] = fleet.take().forwards
        granted += [n / 2] * answer.entry.granted
        if forgetful:
            saved, fleet = fleet.snapshot(), FleetEngine()
            fleet.restore(saved)
    assert len(granted) == 4 * 7
    assert all(later - earlier >= 60 for earlier, later in zip(granted, granted[7:], strict=False))


def test_the_page_of_limits_names_every_count():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`(\w+_(?:evicted|refused|dropped))`", page)) == set(limits.COUNTS)
