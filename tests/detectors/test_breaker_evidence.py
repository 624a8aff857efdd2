"""What opens a breaker, and the look-alikes that must not."""

import random
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from halfhalt_detectors.breaker.settings import MAX_DEPENDENCIES
from halfhalt_protocol import events as e
from halfhalt_protocol import subjects
from halfhalt_protocol.log import Batch, TallyRequest
from tests.support.outage import DOWN, Fleet
from tests.support.script import World

LIMITED = {"error": "Too Many Requests", "status_code": 429}
QUIET = "[loop]\nenabled = false\n[retry_storm]\nenabled = false\n"


def opened(world):
    return [finding.dependency for finding in world.findings if finding.detector == "breaker"]


def asks(fleet):
    return len({entry.number for entry in fleet.engines.forwarded if isinstance(entry, TallyRequest)})


def rounds(act, runs=5, times=6, world=None, **options):
    world = world or World(QUIET)
    started = [world.start(f"run-{n}", **options) for n in range(runs)]
    for _ in range(times):
        for run in started:
            act(run)
        world.wait(1)
    return opened(world)


def test_nothing_is_forwarded_while_all_is_well():
    fleet = Fleet()
    fleet.add(10)
    fleet.run(5)
    assert len(fleet.requests) > 40 and fleet.engines.forwarded == []


@pytest.mark.parametrize(
    ("failure", "opens"),
    [
        (DOWN, True),
        (LIMITED, True),
        ({"error": "timed out", "error_type": "TimeoutError"}, True),
        ({"result": "Error: connection refused"}, True),
        ({"error": "bad request", "status_code": 400}, False),
        ({"error": "invalid api key", "status_code": 401}, False),
        ({"error": "You exceeded your current quota", "status_code": 429}, False),
        ({"error": "2 tests failed"}, False),
        ({"error": "Throttled: try again in 3 s.", "refused": "throttled"}, False),
        ({"error": "timed out", "refused": "interrupted"}, False),
    ],
    ids=str,
)
def test_only_faults_that_pass_count(failure, opens):
    assert rounds(lambda run: run.call("search", dependency="api", **failure)) == ["api"] * opens


def test_steps_count_against_their_model():
    def step(run):
        run.begin_step()
        run.emit(e.StepFailed, model="model", **DOWN)

    assert rounds(step) == ["model"]
    assert rounds(lambda run: run.step("Error: 503 Service Unavailable")) == []


@pytest.mark.parametrize(
    ("fields", "opens"),
    [
        ({"tool_call_id": "call-1", **DOWN}, True),
        ({"tool_call_id": "call-1", "dependency": "db", **DOWN}, False),  # none of its successes is ever seen
        ({"tool_call_id": "call-1", "error": "Throttled: try again in 3 s.", "error_type": "Throttled"}, False),
    ],
)
def test_retries_count_inside_their_call(fields, opens):
    def retry(run):
        if not run.calls:
            run.begin_call("api")
        run.emit(e.Retry, **fields)

    assert rounds(retry) == ["api"] * opens


def test_retries_count_inside_their_step():
    def retry(run):
        if not run.steps:
            run.begin_step()
        run.emit(e.Retry, dependency="model", **DOWN)

    assert rounds(retry) == ["model"]


def test_a_failure_and_its_retry_count_once():
    def attempt(run):
        run.call("api", **DOWN)
        run.emit(e.Retry, tool_name="api", dependency="api", **DOWN)

    assert (rounds(attempt, times=3), rounds(attempt, times=4)) == ([], ["api"])


def test_few_callers_never_open_it_and_a_tree_is_one():
    def fail(run):
        run.call("api", **LIMITED)

    assert rounds(fail, runs=3, times=30) == []
    assert rounds(fail, runs=10, root_id="root", parent_id="root") == []
    assert rounds(fail, runs=4) == ["api"]


def test_namespaces_do_not_add_up():
    world = World(QUIET)
    runs = [world.start(f"run-{n}", namespace=f"team-{n % 2}") for n in range(6)]
    for run in runs * 10:
        run.call("api", **DOWN)
    assert opened(world) == []


@pytest.mark.parametrize("others_call_every", [0.5, 10.0])
def test_callers_with_limits_of_their_own_throttle_no_one_else(others_call_every):
    fleet = Fleet(QUIET)
    fleet.add(20, every=others_call_every)
    limited = fleet.add(5, every=0.2)
    fleet.service = lambda agent: LIMITED if agent in limited else None
    fleet.run(6)
    assert fleet.commands() == []


@pytest.mark.parametrize("healthy", [0, 1, 10])
@pytest.mark.parametrize(
    "failure",
    [{"error": "invalid api key", "status_code": 401}, {"error": "insufficient_quota", "status_code": 429}],
    ids=["bad key", "spent quota"],
)
def test_an_agent_with_a_bad_key_or_a_spent_quota_throttles_no_one_else_however_many_runs_it_has(failure, healthy):
    fleet = Fleet()
    others = fleet.add(healthy)
    unlucky = fleet.add(12, every=0.3, agent="unlucky")
    fleet.service = lambda agent: failure if agent in unlucky else None
    fleet.run(3)
    assert opened(fleet) == [] and [agent.done for agent in others] == [3] * healthy
    assert {command.target.execution_id for command in fleet.commands()} <= {agent.run.id for agent in unlucky}
    assert {finding.execution_id for finding in fleet.findings} == {agent.run.id for agent in unlucky}


def test_an_ask_that_met_the_last_successes_does_not_delay_the_next():
    world = Fleet(QUIET)
    runs = [world.start(f"run-{n}") for n in range(200)]
    elsewhere = next(run for run in runs if subjects.partition_of(run.id) == "0")
    failing = (run for run in runs if subjects.partition_of(run.id) != "0")

    def fail(number):
        for run in islice(failing, number):
            world.now += 0.005
            run.end_call(run.begin_call("api", {}), **DOWN)

    fail(20)
    for _ in range(10):
        elsewhere.end_call(elsewhere.begin_call("api", {}), result="late")
    while not asks(world):
        fail(1)
    assert opened(world) == []
    fail(50)  # a quarter of a second
    assert opened(world) == ["api"]


def test_a_dependency_that_fails_for_some_is_asked_about_twice_a_second():
    fleet = Fleet(QUIET)
    for n in range(1200):
        fleet.now += 3 / 1200
        run = fleet.start(f"run-{n}")
        fails = subjects.partition_of(run.id) < "8"
        run.end_call(run.begin_call("api", {}), **(DOWN if fails else {"result": "fine"}))
    assert opened(fleet) == [] and 2 * 3 <= asks(fleet) <= 2 * 3 + 5


def test_an_outage_is_seen_behind_a_caller_with_a_bad_key():
    fleet = Fleet(QUIET)
    (bad,) = fleet.add(1, every=0.1)
    fleet.add(10, every=0.5)
    fleet.service = lambda agent: {"error": "invalid api key", "status_code": 401} if agent is bad else DOWN
    fleet.run(2)
    assert opened(fleet) == ["api"]


@settings(max_examples=4)
@given(st.integers(0, 2**32), st.integers(5, 40))
def test_a_dependency_that_mostly_succeeds_stays_closed(seed, agents):
    fleet, chance = Fleet(QUIET), random.Random(seed)
    fleet.add(agents, every=agents / 100)
    fleet.service = lambda agent: DOWN if chance.random() < 0.45 else None
    fleet.run(8)
    assert opened(fleet) == []


def test_failures_far_apart_do_not_add_up():
    world = World(QUIET)
    for n in range(25):
        world.start(f"run-{n}").call("api", **DOWN)
        world.now += 2
    assert opened(world) == []


@pytest.mark.parametrize(
    ("skew", "delay", "heartbeat", "opens"),
    [
        (0, 1, False, True),
        (0, 60, False, False),
        (3600, 1, True, True),
        (-3600, 1, True, True),
        (3600, 60, True, False),
        (-3600, 60, True, False),
        (3600, 1, False, False),  # not known to be prompt until its first heartbeat
    ],
)
def test_late_events_never_count_whatever_the_agents_clock(skew, delay, heartbeat, opens):
    world = World(QUIET)
    if heartbeat:
        beat = e.Heartbeat(time=world.now + skew, mono=world.now)
        world.apply(Batch(namespace="default", emitter="p1", events=[beat]))
    apply = world.apply

    def delayed(entry):
        for event in getattr(entry, "events", ()):
            if isinstance(event, e.Heartbeat):
                return
            if isinstance(event, e.ExecutionEvent):
                event.mono -= delay
                event.time = event.mono + skew
        apply(entry)

    world.apply = delayed
    assert rounds(lambda run: run.call("api", **DOWN), world=world) == ["api"] * opens


@pytest.mark.parametrize("away", [[subjects.FLEET], subjects.PARTITIONS], ids=["fleet", "partitions"])
def test_an_outage_that_passed_while_the_daemon_was_away_throttles_no_one(away):
    fleet = Fleet(QUIET)
    fleet.add(12, every=0.5)
    fleet.engines.backlogs = {name: [] for name in away}
    fleet.fail()
    fleet.run(3)
    fleet.recover()
    fleet.run(1)
    fleet.records += fleet.engines.catch_up(fleet.now).records
    fleet.run(3)
    assert (opened(fleet), fleet.commands()) == ([], [])


def test_dependencies_are_capped_in_each_namespace():
    world = World(QUIET)
    run = world.start("flood", namespace="noisy")
    for n in range(MAX_DEPENDENCIES + 20):
        run.call(f"tool-{n}", took=0, **DOWN)
    engines = world.engines
    assert len(engines.engine.relay.state.counted["noisy"]) == len(list(engines.fleet.breakers)) == MAX_DEPENDENCIES
    assert engines.fleet.journal.counts["dependencies_evicted"] == 20
    assert rounds(lambda run: run.call("api", **DOWN), world=world) == ["api"]
