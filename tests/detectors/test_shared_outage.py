"""An outage that many runs share is no one run's loop, whatever the breaker does about it."""

import pytest

from halfhalt_protocol.audit import CommandRecord
from tests.detectors.test_breaker import outage, outages
from tests.support.outage import DOWN, Fleet
from tests.support.script import World

LIMITED = {"error": "Too Many Requests", "status_code": 429, "retry_after": 3}


def given(world):
    """Also what the mode withheld."""
    return {(record.command.issuer, record.command.action) for record in world.of(CommandRecord)}


def assert_only_slowed(world):
    assert ("detector:retry_storm", "throttle") in given(world)
    assert not {action for _, action in given(world)} & {"block", "wrap_up", "cancel"}


def hammer(world, runs, times=36, **outcome):
    started = [world.start(f"run-{n}") for n in range(runs)]
    for run in started * times:
        run.call("api", took=0, **(outcome or DOWN))
    return world


@pytest.mark.parametrize("engines", [World, Fleet])
@pytest.mark.parametrize(
    ("policy", "runs"),
    [
        ("breaker.enabled = false", 6),
        ('breaker.mode = "observe"', 6),
        ('mode = "observe"', 6),
        ("breaker.executions = 32", 6),
        ("", 3),
    ],
)
def test_runs_that_hammer_it_are_slowed_and_never_stopped(engines, policy, runs):
    assert_only_slowed(hammer(engines(policy), runs))


def test_a_silenced_breaker():
    world = World()
    world.order("silence", detector="breaker")
    assert_only_slowed(hammer(world, 6))


def test_a_breaker_that_is_released_while_the_service_is_down():
    fleet = outage(agents=4, every=0.1)
    fleet.order("release", command_id=fleet.commands()[0].id)
    for _ in range(8):
        fleet.wait(20)
        fleet.run(1.5)
    assert fleet.states == []
    assert_only_slowed(fleet)


@pytest.mark.parametrize(("runs", "cancelled"), [(1, True), (3, False)])
def test_a_retry_storms_ladder_stops_short_of_a_cancel(runs, cancelled):
    world = hammer(World('loop.enabled = false\nretry_storm.ladder = ["cancel"]'), runs)
    assert ("cancel" in world.actions()) == cancelled


@pytest.mark.parametrize(
    ("runs", "outcome"), [(1, DOWN), (6, {"error": "bad request", "status_code": 400}), (6, {"result": "The same."})]
)
def test_a_run_alone_and_runs_that_each_loop_are_still_stopped(runs, outcome):
    assert hammer(World(), runs, **outcome).actions().count("wrap_up") == runs


def test_runs_that_fail_while_others_succeed_are_still_stopped():
    world = World()
    healthy, *failing = (world.start(f"run-{n}") for n in range(4))
    for page, run in enumerate(failing * 36):
        run.call("api", took=0, **DOWN)
        healthy.call("api", {"page": page}, f"The items of page {page}.", took=0)
    assert world.actions().count("wrap_up") == 3


@pytest.mark.parametrize("engines", [World, Fleet])
@pytest.mark.parametrize(("runs", "opens"), [(9, False), (10, True), (19, True)])
def test_callers_that_are_each_told_once_to_wait_are_held_at_once(engines, runs, opens):
    assert len(outages(hammer(engines(), runs, times=1, **LIMITED))) == opens


def test_callers_that_are_told_to_wait_while_others_succeed_hold_no_one():
    world = World()
    for n in range(60):
        world.start(f"run-{n}").call("api", took=0.01, **(LIMITED if n % 3 else {"result": "fine"}))
    assert world.commands() == []
