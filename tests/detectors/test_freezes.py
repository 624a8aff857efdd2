"""Frozen time counts against no one, and a call may name a limit of its own."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from halfhalt_protocol import events as e
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.content.fingerprint import fingerprint_input
from halfhalt_protocol.log import Batch, Tick
from tests.support.script import World


def live(policy="", **options):
    world = World(policy, **options)
    world.apply(Tick())
    return world


def freeze_all(world, seconds):
    world.now += seconds


def freeze_agent(world, seconds):
    for _ in range(seconds // 5):
        world.now += 5
        world.apply(Tick())


def stalls(world):
    return [finding.kind for finding in world.findings if finding.kind != "lost"]


@pytest.mark.parametrize("freeze", [freeze_all, freeze_agent])
@pytest.mark.parametrize("before", [0, 8])
@pytest.mark.parametrize("event_first", [False, True])
def test_a_deadline_waits_out_a_freeze_and_then_holds(freeze, before, event_first):
    world = live(forgetful=True)
    run = world.start()
    run.begin_call("fetch", deadline=60)
    world.wait(before)
    freeze(world, 130)
    if event_first:
        run.call("other")
    world.wait(48)
    assert (stalls(world), world.actions()) == ([], [])
    world.wait(20)
    assert world.actions() == ["interrupt"]


def test_many_freezes_add_up():
    world = live()
    world.start().begin_call("fetch", deadline=100)
    for _ in range(20):
        world.wait(8)
        freeze_all(world, 300)
    assert world.findings == []


def test_a_freeze_before_a_call_does_not_lengthen_it():
    world = live()
    run = world.start()
    freeze_all(world, 300)
    run.begin_call("fetch", deadline=10)
    world.wait(12)
    assert world.actions() == ["interrupt"]


def test_steps_idle_runs_and_event_loops():
    world = live()
    world.start("a").begin_step()
    world.start("b")
    blocked = world.start("c")
    freeze_all(world, 400)
    blocked.loop_lag = 400
    world.wait(4)
    assert world.findings == []


@pytest.mark.parametrize(("interval", "every"), [(60, 60), (5, 10)])
def test_heartbeats_that_are_rare_or_always_late_still_show_a_hung_call(interval, every):
    world = live()
    run = world.start()
    run.begin_call("fetch", deadline=100)
    for seconds in range(every, 250, every):
        world.now += every
        beat = e.OpenExecution(execution_id="run", root_execution_id="run", calls={"call-1": seconds})
        heartbeat = e.Heartbeat(mono=world.now, interval=interval, executions=[beat])
        world.apply(Batch(namespace="default", emitter="p1", events=[heartbeat]))
    assert world.actions() == ["interrupt"]


@pytest.mark.parametrize("freeze", [freeze_all, freeze_agent])
@pytest.mark.parametrize("before", [0, 8])
def test_a_time_budget_waits_out_a_freeze_and_then_holds(freeze, before):
    world = live("budget.time = 60")
    run = world.start()
    world.wait(before)
    freeze(world, 130)
    run.turn("read")
    world.wait(48)
    assert world.actions() == []
    world.wait(16)
    assert world.actions() == ["wrap_up"]


def test_a_client_without_heartbeats_still_runs_out_of_time():
    world = live("budget.time = 60")
    run = world.start()
    for _ in range(6):
        run.step(took=20)
    assert world.actions() == ["nudge", "wrap_up"]


@pytest.mark.parametrize(
    "args",
    [
        {"timeout": 72000},
        {"timeout": "20h"},
        {"timeout": "20 hours"},
        {"timeout": "PT19H60M"},
        {"timeout": timedelta(hours=20)},
        {"timeout": {"hours": 20}},
        {"timeout": [5, 72000]},
        {"timeoutMs": 72_000_000},
        {"TIMEOUT_SECONDS": "72000"},
        {"timeout_in_minutes": 1200},
        {"max_wait_hours": 20},
        {"time_limit": 72000.0},
        {"deadline_s": 72000},
        {"max_execution_time": 72000},
        {"options": {"read_timeout": 72000}},
        {"command": "timeout -s KILL 20h make"},
        {"command": ["pytest", "--timeout=72000"]},
        '{"timeout": 72000}',
    ],
    ids=str,
)
def test_a_timeout_is_read_under_any_usual_name_and_unit(args):
    assert fingerprint_input(copy_of(args)).timeout == pytest.approx(72000)


@pytest.mark.parametrize(
    "args", [{"order": 72000}, {"timestamp": 72000}, {"timeout": None}, {"timeout": -1}, {"timeout": float("nan")}]
)
def test_other_numbers_are_no_timeout(args):
    assert fingerprint_input(copy_of(args)).timeout == 0


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(("timeout", "spared"), [(5, 176), (400, 400)])
def test_a_longer_timeout_puts_off_the_interrupt(timeout, spared, released):
    world = live("stall.interrupt_after = 180")
    run = world.start()
    run.begin_call("build", {"timeout": timeout})
    if released:
        call = world.engines.engine.runs.find("default", "run", "run")[1].calls["call-1"]
        call.args = replace(call.args, timeout=0.0)
    world.wait(spared)
    assert world.actions() == []
    world.wait(24)
    assert world.actions() == ["interrupt"]


def test_a_call_that_began_before_the_first_tick_as_it_does_in_process():
    world = World()
    world.start().begin_call("fetch", deadline=60)
    world.apply(Tick())
    freeze_all(world, 130)
    world.wait(8)
    assert world.findings == []
