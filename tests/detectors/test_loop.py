"""The loop detector's ladder, its words, and what only a live agent can tell it."""

import gc
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfhalt_detectors.builtin.loop import LoopSettings
from halfhalt_detectors.policy import Policy, PolicyError
from halfhalt_protocol import events as e
from tests.support.script import World
from tests.support.stories import Untimed, source, word

LADDER = ["nudge", "block", "wrap_up", "cancel"]
UNBLOCKABLE = ["nudge", "nudge", "wrap_up", "cancel"]
NUDGED, BLOCKED = 5, 11  # calls of an exact repeat


@pytest.fixture
def world():
    return World()


def repeat(run, times, **options):
    for _ in range(times):
        run.turn("list", {"dir": "src"}, "main.rs", **options)


def batch(run, *calls):
    run.step()
    started = [(run.begin_call(tool, args), outcome) for tool, args, outcome in calls]
    for id, outcome in started:
        run.end_call(id, **outcome)


@pytest.mark.parametrize("world", [World, Untimed])
@pytest.mark.parametrize("steps", [True, False])
@pytest.mark.parametrize("obeys", [True, False])
@pytest.mark.parametrize(
    ("outcome", "calls"), [({"result": "main.rs"}, (5, 11, 13)), ({"error": "No such folder"}, (4, 8, 10))]
)
def test_an_exact_repeat_is_nudged_blocked_and_wrapped_up(world, steps, obeys, outcome, calls):
    world = world()
    run, at = world.start(), {}
    for number in range(1, calls[-1] + 1):
        blocked = obeys and "block" in world.actions()
        (run.turn if steps else run.call)("list", {"dir": "src"}, **({"refused": "blocked"} if blocked else outcome))
        at = dict.fromkeys(world.actions(), number) | at
    assert at == dict(zip(LADDER, calls, strict=False))


def test_a_nudge_says_what_repeated_and_what_came_back(world):
    repeat(world.start(), NUDGED)
    [finding], [nudge] = world.findings, world.commands()
    assert (finding.kind, finding.score, finding.threshold, finding.tool_name) == ("repeat", 2.8, 2.5, "list")
    assert finding.message == '`list` with {"dir":"src"} was called 5 times with the same result: main.rs.'
    assert nudge.text.startswith(finding.message) and "`INTENDED:`" in nudge.text


def test_a_nudge_names_the_tool_where_no_text_is_captured():
    world = World(capture="none")
    repeat(world.start(), NUDGED)
    assert world.findings[0].message == "`list` was called 5 times with the same result."


def test_a_cycle_is_named_and_blocked_as_a_whole(world):
    run = world.start()
    for tool in ["open", "shut"] * 7:
        run.turn(tool, result="The door is as it was before you touched it.")
    block = world.commands()[1]
    assert world.findings[0].kind == "cycle"
    assert "`shut` (3 times), `open` (4 times)" in world.findings[0].message
    assert {call.tool_name for call in block.calls} == {"open", "shut"}


def test_progress_lifts_a_block(world):
    run = world.start()
    repeat(run, BLOCKED)
    run.turn("read", {"file": "main.rs"}, source("main"))
    assert world.actions() == ["nudge", "block", "release"]


def test_a_blocked_failure_is_freed_by_a_change(world):
    run = world.start()
    for _ in range(8):
        run.turn("build", error="Syntax error")
    run.turn("edit", {"file": "main.rs"})
    run.turn("build", error="Syntax error")
    assert world.actions() == ["nudge", "block", "release"]


def test_a_blocked_call_is_freed_once_the_agent_waits_between_tries(world):
    run = world.start()
    repeat(run, BLOCKED)
    repeat(run, 1, refused="blocked")
    world.wait(30)
    repeat(run, 1, refused="blocked")
    for _ in range(30):
        world.wait(30)
        repeat(run, 1)
    assert world.actions()[:3] == ["nudge", "block", "release"]
    assert set(world.actions()[3:]) <= {"nudge"}


@pytest.mark.parametrize("pause", [2.5, 10, 600])
def test_a_paced_poll_gets_one_late_nudge(world, pause):
    run = world.start()
    for number in range(120):
        assert number > 50 or not world.findings
        world.now += pause
        repeat(run, 1)
    [finding] = world.findings
    assert (finding.kind, world.actions()) == ("poll", ["nudge"])
    assert not any(call.blockable for call in finding.evidence)


def test_without_times_a_result_that_says_not_yet_is_taken_to_be_paced():
    world = Untimed()
    run = world.start()
    for _ in range(40):
        run.turn("job", result="still running")
    assert world.findings == []


@pytest.mark.parametrize(
    ("event", "fields"), [(e.UserMessage, {"text": "again"}), (e.Progress, {}), (e.Waiting, {"on": "person"})]
)
def test_a_person_or_reported_progress_starts_afresh(world, event, fields):
    run = world.start()
    repeat(run, BLOCKED)
    for _ in range(10):
        run.emit(event, **fields)
        repeat(run, 3)
    assert world.actions() == ["nudge", "block", "release"]


def test_waiting_at_our_own_gate_does_not(world):
    run = world.start()
    for _ in range(16):
        run.emit(e.Waiting, on="throttle")
        run.emit(e.Waiting)
        repeat(run, 1)
    assert world.actions() == LADDER


@pytest.mark.parametrize("refused", ["throttled", "interrupted", "cancelled", "deferred"])
def test_our_other_refusals_are_no_strikes(world, refused):
    repeat(world.start(), 20, refused=refused)
    assert world.findings == []


@pytest.mark.parametrize(("kind", "actions"), [("read", LADDER), ("write", LADDER), ("poll", []), ("human", [])])
def test_repeats_of_each_kind_of_tool(world, kind, actions):
    repeat(world.start(), 20, kind=kind)
    assert world.actions() == actions


@pytest.mark.parametrize(("kind", "nudged"), [("read", True), ("write", False)])
def test_a_tools_kind_says_whether_a_check_is_worth_running_again(world, kind, nudged):
    run = world.start()
    for n in range(40):
        run.turn("frob", {"n": n}, source(n), kind=kind)
        run.turn("build", error="Syntax error")
    assert set(world.actions()) == ({"nudge"} if nudged else set())


def test_a_paced_write_is_waiting_too(world):
    run = world.start()
    for _ in range(30):
        world.now += 30
        run.turn("renew_lease", kind="write")
    assert world.findings == []


def test_a_parallel_batch_is_one_strike(world):
    run = world.start()
    for _ in range(3):
        batch(run, *[("count", {"table": word(n)}, {"error": "A period is required"}) for n in range(25)])
    assert world.findings == []
    for _ in range(10):
        batch(run, *[("count", {"table": word(n)}, {"error": "A period is required"}) for n in range(25)])
    assert world.actions() == LADDER


@pytest.mark.parametrize("order", [1, -1])
def test_a_batch_with_any_news_is_no_strike(world, order):
    run = world.start()
    repeat(run, 3)
    for n in range(20):
        calls = [("list", {"dir": "src"}, {"result": "main.rs"}), ("read", {"n": n}, {"result": source(n)})]
        batch(run, *calls[::order])
    assert world.findings == []


@pytest.mark.parametrize(("args", "result"), [({"table": object()}, "done"), ({}, object())])
def test_what_could_not_be_looked_at_is_not_known_to_repeat(world, args, result):
    run = world.start()
    for _ in range(20):
        run.turn("transform", args, result)
    assert world.findings == []


@pytest.mark.parametrize("reply", ["", " \n"])
def test_empty_replies_are_stopped(world, reply):
    run = world.start()
    for _ in range(14):
        run.step(reply)
    assert world.actions() == UNBLOCKABLE[:3]
    assert world.findings[0].message == "The model has replied 5 times with no text and no tool call."


@pytest.mark.parametrize("reply", [lambda n: None, lambda n: "spam", lambda n: word(n) if n % 2 else ""])
def test_steps_that_answer_or_record_nothing_are_not_empty_replies(world, reply):
    run = world.start()
    for n in range(60):
        run.step(reply(n))
    assert world.findings == []


def test_a_reply_with_calls_is_not_empty(world):
    run = world.start()
    for n in range(20):
        run.step("")
        run.call("read", {"n": n}, source(n))
    assert world.findings == []


@pytest.mark.parametrize(("tokens", "stopped"), [(lambda n: 100 + 30 * n, True), (lambda n: 100 + n % 3, False)])
def test_one_long_reply_is_a_loop_in_a_conversation_and_not_for_separate_prompts(world, tokens, stopped):
    run = world.start()
    for n in range(25):
        run.step("I will now look into the matter, and come back to you when I know more.", input_tokens=tokens(n))
    assert world.stopped == stopped


@pytest.mark.parametrize(
    ("status", "works_every", "actions"), [(400, 99, UNBLOCKABLE), (400, 3, ["nudge"]), (503, 99, [])]
)
def test_a_model_call_that_cannot_work_is_stopped_however_politely_retried(world, status, works_every, actions):
    run = world.start()
    for n in range(1, 40):
        world.now += 20
        if n % works_every == 0:
            run.step()
        run.begin_step()
        run.emit(e.StepFailed, error="Refused", status_code=status)
    assert world.actions() == actions


def size_of(thing, seen):
    if id(thing) in seen or isinstance(thing, type):
        return 0
    seen.add(id(thing))
    parts = [getattr(thing, name) for name in getattr(thing, "__struct_fields__", ())] or gc.get_referents(thing)
    return sys.getsizeof(thing) + sum(size_of(part, seen) for part in parts)


def test_a_window_stays_small():
    world = World('mode = "observe"', capture="full")
    run = world.start()
    for n in range(1000):
        failure = {"error": f"It broke: {source('error')}"} if n % 2 or n > 980 else {}
        run.call(f"search_{word(n % 31)}", {"query": word(n), "offset": n}, source(n), **failure)
    _, execution = world.engines.engine.runs.find("default", "run", "run")
    assert size_of(execution.windows["loop"], set()) < 20 * 1024


CALLS = st.tuples(
    st.sampled_from(["read", "edit", "search", "sleep", "frob"]),
    st.sampled_from([{}, {"query": "a"}, {"query": "b"}, {"offset": 1}, {"offset": 2}]),
    st.sampled_from(
        [{"result": "ok"}, {"result": source(1)}, {"error": "404"}, {"error": "503"}, {"refused": "blocked"}]
    ),
    st.sampled_from([0, 0, 30]),
)


@given(st.lists(CALLS, min_size=1, max_size=4))
def test_any_run_gets_the_same_verdicts_without_text_and_after_takeovers(calls):
    def verdicts(world):
        run = world.start()
        for tool, args, outcome, pause in (calls * 12)[:12]:
            world.now += pause
            run.call(tool, args, **outcome)
        return [(finding.kind, finding.score, finding.step) for finding in world.findings], world.actions()

    assert verdicts(World()) == verdicts(World(capture="none", forgetful=True))


@pytest.mark.parametrize(
    ("ladder", "thresholds"),
    [(("nudge",), (2.5,)), (("cancel",), (8.3,)), (("nudge", "pause"), (2.5, 8.3)), (("nudge", "nudge"), (2.5, 4.5))],
)
def test_each_action_keeps_its_usual_threshold(ladder, thresholds):
    assert LoopSettings(ladder=ladder).thresholds == thresholds


@pytest.mark.parametrize(
    ("thresholds", "problem"),
    [("[3, 6]", "give one for each rung"), ("[3, 3, 9]", "rise"), ("[0, 3, 9]", "above zero")],
)
def test_bad_thresholds_are_explained(thresholds, problem):
    with pytest.raises(PolicyError, match=problem):
        Policy(f"[loop]\nthresholds = {thresholds}")


def test_thresholds_are_on_the_scale_of_the_score():
    world = World('[loop]\nladder = ["cancel"]\nthresholds = [15]')
    repeat(world.start(), 23)
    assert [(finding.score, finding.threshold) for finding in world.findings] == [(15.4, 15)]
