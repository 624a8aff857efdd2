import random

import pytest

from halfhalt_detectors.policy import Policy, PolicyError
from halfhalt_protocol import events as e
from tests.support.script import World
from tests.support.stories import Untimed

BUSY = {"error": "Too many requests", "status_code": 429}
BAD_KEY = {"error": "Bad key", "status_code": 401}


@pytest.fixture(params=[False, True], ids=["steady", "taken over"])
def world(request):
    return World("[loop]\nenabled = false", forgetful=request.param)


def kinds(world):
    return [finding.kind for finding in world.findings]


def retry(run, call, attempt, after=0.0, failure=BUSY, **fields):
    run.world.now += after
    run.emit(e.Retry, tool_name=call and "post", tool_call_id=call, attempt=attempt, **failure, **fields)


def test_calls_without_back_off_are_throttled_until_one_works(world):
    run = world.start()
    for _ in range(7):
        run.call("post", dependency="crm", **BUSY)
    assert world.findings == []
    run.call("post", dependency="crm", **BUSY)
    [throttle] = world.commands()
    assert (throttle.action, throttle.target.dependency, throttle.rate) == ("throttle", "crm", 0.5)
    assert throttle.reason == "`crm` failed 8 times in 0.7 s with status 429, and was retried without back-off."
    run.call("post", dependency="crm")
    assert world.actions() == ["throttle", "release"]


def test_retry_after_sets_the_cool_down(world):
    run = world.start()
    for _ in range(8):
        run.call("post", retry_after=12.0, **BUSY)
    assert [(command.rate, round(command.duration)) for command in world.commands()] == [(None, 12)]


@pytest.mark.parametrize(("asked", "waited", "storm"), [(1.0, 1.0, False), (1.0, 0.5, True), (0.001, 0.001, True)])
def test_waiting_as_long_as_asked_is_no_storm(world, asked, waited, storm):
    run = world.start()
    for _ in range(12):
        run.call("post", retry_after=asked, **BUSY)
        world.now += waited
    assert bool(world.findings) == storm


RATE_LIMITS = [
    {"error": "429 Resource has been exhausted (e.g. check quota).", "status_code": 429},
    {"error": "Client error '429 Too Many Requests' for url 'https://a.example/monthly'", "status_code": 429},
    {"error": "403 Client Error: Forbidden", "status_code": 403, "retry_after": 5.0},
    {"error": "You exceeded your current quota.", "status_code": 429, "retry_after": 5.0},
    {"error": "Error: HTTP 403\nRetry-After: 5"},
]
SPENT = {"error": "You exceeded your current quota, please check your plan and billing details.", "status_code": 429}


def in_calls(run, failure):
    run.turn("post", {"page": 1}, **failure)


def in_steps(run, failure):
    run.begin_step()
    run.emit(e.StepFailed, model="large", **failure)


def in_retries(run, failure):
    call = next(iter(run.open), None) or run.begin_call("post")
    retry(run, call, 2 + int(run.world.now) % 10**6, failure=failure, delay=5.0)


@pytest.mark.parametrize("attempt", [in_calls, in_steps, in_retries])
@pytest.mark.parametrize("failure", [*RATE_LIMITS, SPENT], ids=lambda failure: failure["error"][:30])
def test_only_a_spent_quota_stops_an_agent_that_waits_as_it_is_told(attempt, failure):
    world = World()
    run = world.start()
    for _ in range(40):
        attempt(run, failure)
        world.wait(5)
    assert bool({"block", "wrap_up"} & set(world.actions())) == (failure is SPENT)


@pytest.mark.parametrize("where", ["between calls", "in the step", "in the call"])
@pytest.mark.parametrize(
    ("asked", "waited", "stopped"), [(1, 1, False), (5, 5, False), (None, 5, False), (30, 1, True)]
)
def test_waiting_as_asked_is_no_loop(where, asked, waited, stopped):
    world = World()
    run = world.start()
    for _ in range(40):
        if where == "in the step":
            run.step(took=waited)
        run.call("post", took=waited + 0.1 if where == "in the call" else 0.1, retry_after=asked, **BUSY)
        world.wait(waited if where == "between calls" else 0)
    assert world.stopped == (stopped or where == "in the step")  # a slow model is not waiting


def test_a_model_is_a_dependency_too(world):
    run = world.start()
    for _ in range(8):
        run.begin_step()
        world.now += 0.2
        run.emit(e.StepFailed, model="large", error="Overloaded", duration=0.2)
    assert [finding.dependency for finding in world.findings] == ["large"]


@pytest.mark.parametrize(
    "pause",
    [lambda n: 0.01 * 2**n, lambda n: 0.1 * n, lambda n: 2.0, lambda n: random.Random(n).uniform(0.5, 1) * 0.02 * 2**n],
    ids=["doubling", "linear", "slow", "jittered"],
)
def test_back_off_is_no_storm(world, pause):
    run = world.start()
    call = run.begin_call("post")
    for n in range(10):
        retry(run, call, n + 2, after=0.05 + pause(n))
    assert world.findings == []


def test_retries_inside_a_call_are_a_storm_which_ends_with_the_call(world):
    run = world.start()
    call = run.begin_call("post")
    for n in range(8):
        retry(run, call, n + 2, after=0.05, dependency="database")
    run.end_call(call)
    assert world.actions() == ["throttle", "release"]


def test_successes_between_failures_are_no_storm(world):
    run = world.start()
    for n in range(40):
        run.call("post", **(BUSY if n % 5 else {}))
    assert world.findings == []


@pytest.mark.parametrize("failure", [{"error": "No such file"}, {"refused": "throttled", **BUSY}])
def test_a_tools_own_errors_and_our_refusals_are_no_storm(world, failure):
    run = world.start()
    for _ in range(20):
        run.call("post", **failure)
    assert world.findings == []


def test_parallel_calls_and_steps_that_each_fail_once_are_no_storm(world):
    run = world.start()
    began = world.now
    for call in [run.begin_call("post", {"n": n}) for n in range(20)]:
        world.now += 0.01
        run.end_call(call, **BUSY)
        run.emit(e.StepFailed, model="large", duration=world.now - began, **BUSY)
    assert world.findings == []


@pytest.mark.parametrize("in_calls", [True, False])
def test_parallel_callers_that_each_back_off_are_no_storm(world, in_calls):
    run = world.start()
    calls = [run.begin_call("post", {"n": n}) if in_calls else None for n in range(12)]
    for attempt in range(2, 6):
        world.now += 2**attempt / 10
        for call in calls:
            retry(run, call, attempt, after=0.001)
    assert world.findings == []


def test_retries_that_announce_a_long_pause_are_no_storm(world):
    run = world.start()
    for n in range(20):
        retry(run, None, 2 + n % 3, after=0.01, delay=5.0)
    assert world.findings == []


@pytest.mark.parametrize(("inner", "expected"), [(3, ["nested_retries"]), (0, [])])
def test_layers_that_multiply_are_a_storm_at_any_pace(world, inner, expected):
    run = world.start()
    call = run.begin_call("post")
    for outer in range(12 // (inner + 1)):
        for attempt in range(inner):
            retry(run, call, attempt + 2, after=2, layer="sdk")
        retry(run, call, outer + 2, after=2, layer="tenacity")
    assert kinds(world) == expected


def test_a_permanent_error_is_throttled_and_then_blocked(world):
    run = world.start()
    call = run.begin_call("post")
    for n in range(7):
        retry(run, call, n + 2, after=3, failure=BAD_KEY)
    assert kinds(world) == ["permanent_error"] * 2
    assert world.actions() == ["throttle", "block"]


def test_without_times_nothing_is_fast():
    world = Untimed()
    run = world.start()
    for n in range(30):
        retry(run, None, n + 2)
    assert world.findings == []


def test_only_so_many_dependencies_are_followed(world):
    run = world.start()
    for n in range(40):
        run.call(f"tool-{n}", **BUSY)
    _, execution = world.engines.engine.runs.find("default", "run", "run")
    assert list(execution.windows["retry_storm"].streaks) == [f"tool-{n}" for n in range(24, 40)]


def test_one_attempt_cannot_be_a_storm():
    with pytest.raises(PolicyError, match=r"retry_storm\.attempts"):
        Policy("[retry_storm]\nattempts = 1")
