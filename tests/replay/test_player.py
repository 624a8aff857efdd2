import pytest

from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.events import sealed_events
from halfhalt_processor.replay.player import Work, play
from halfhalt_processor.replay.run import Call, Run, Step
from halfhalt_protocol.events import ExecutionStarted, StepCompleted, ToolStarted
from tests.replay import samples
from tests.replay.samples import LOOP, WORK

LADDER = "loop.thresholds = [2, 4, 6]\n"


def judge(run, policy=""):
    verdict = play(sealed_events(run), Policy(policy))
    assert not verdict.faults
    return verdict


def actions(verdict):
    return [(call, command.action) for call, command in verdict.commands]


def findings(verdict):
    return [(moment.call, moment.finding.kind) for moment in verdict.moments]


def timed(*times, **fields):
    """A run of different calls, one for each (start, duration)."""
    calls = [
        Call(tool=t, args=a, result=r, start=s, duration=d) for (t, a, r), (s, d) in zip(WORK, times, strict=False)
    ]
    return Run(id="r", steps=[Step(calls=[call], **fields) for call in calls])


def story(run):
    names = {"ToolStarted": "+", "ToolCompleted": "-", "StepStarted": "step", "UserMessage": "user"}
    told = [(names.get(type(event).__name__), getattr(event, "tool_call_id", "")) for event in sealed_events(run)]
    return " ".join(name + id for name, id in told if name)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([(None, None)] * 3, "step +0 +1 -0 -1 step +2 -2"),
        ([(1, 0), (1, 0), (2, 0)], "step +0 +1 -0 -1 step +2 -2"),
        ([(1, 1), (2, 1), (4, 1)], "step +0 -0 +1 -1 step +2 -2"),
        ([(1, 9), (2, 1), (4, 1)], "step +0 +1 -1 step +2 -2 -0"),
        ([(5, 1), (5, 1), (1, 1)], "step +0 +1 step +2 -0 -1 -2"),
    ],
)
def test_parallel_calls_start_together_unless_their_times_say_otherwise(times, expected):
    first, second, third = (Call(tool="t", start=start, duration=duration) for start, duration in times)
    run = Run(id="r", steps=[Step(calls=[first, second]), Step(calls=[third])])
    assert story(run) == expected
    clock = [event.time for event in sealed_events(run)]
    assert clock == sorted(clock)


def test_no_reply_is_invented(read):
    replies = [e.output for e in sealed_events(*read(samples.run(WORK))) if isinstance(e, StepCompleted)]
    assert replies == [None] * len(WORK)


def test_the_ladder_climbs_and_nothing_after_the_cancel_is_judged(read):
    [run] = read(samples.run(LOOP + WORK + LOOP))
    for step in run.steps:
        step.input_tokens, step.cost = 10, 0.5
    verdict = judge(run, LADDER)
    assert actions(verdict) == [(2, "nudge"), (4, "block"), (6, "wrap_up")]
    assert (verdict.total.calls, verdict.saved) == (44, Work(calls=37, steps=37, tokens=370, cost=18.5))


def test_a_blocked_call_does_not_get_its_recorded_result(read):
    [run] = read(samples.run(LOOP[:5] + [(*LOOP[0][:2], f"Found {name}.") for name in ("Ann", "Bo", "Cy")]))
    assert [action for _, action in actions(judge(run, LADDER))] == ["nudge", "block", "wrap_up"]
    assert [action for _, action in actions(judge(run, f'{LADDER}mode = "nudge"'))] == ["nudge"]


def test_modes_decide_the_commands_and_not_the_findings(read):
    [run] = read(samples.run(LOOP))
    observed = judge(run, f'{LADDER}mode = "observe"')
    assert (actions(observed), observed.saved) == ([], Work())
    assert findings(observed) == findings(judge(run, LADDER))


def test_a_release_is_not_listed(read):
    [run] = read(samples.run([*LOOP[:5], ("write", {"path": "a"}, "Saved."), *WORK]))
    assert actions(judge(run, LADDER)) == [(2, "nudge"), (4, "block")]


def test_a_user_starts_afresh(read):
    [run] = read(samples.run(LOOP))
    for step in run.steps[::2]:
        step.user_before = True
    assert judge(run, LADDER).moments == []


def test_a_hung_call_is_reported_and_then_interrupted():
    policy = 'stall = { report_after = "1m", interrupt_after = "10m" }'
    verdict = judge(timed((0, 1), (2, 86400), (86403, 1)), policy)
    assert (findings(verdict), actions(verdict)) == ([(1, "hung_call")] * 2, [(1, "interrupt")])
    assert judge(timed((0, 59), (60, 59), (120, 59)), policy).moments == []
    assert judge(timed((0, 1), (2, 900)), f'{policy}\n[[rule]]\ntool = "read"\nkind = "human"').moments == []


def test_each_silent_step_is_found_but_not_a_wait_for_the_user():
    times = (0, 1), (4000, 1), (4002, 1), (9000, 1)
    assert findings(judge(timed(*times))) == [(0, "silent_step"), (2, "silent_step")]
    assert judge(timed(*times, user_before=True), 'budget.time = "1m"').moments == []


def test_a_time_budget_runs_out_in_mid_call():
    verdict = judge(timed((0, 1), (2, 200), (203, 1)), 'budget.time = "1m"')
    assert (actions(verdict), round(verdict.saved.seconds)) == ([(1, "wrap_up")], 144)


@pytest.mark.parametrize("times", [[(0, 9000), (None, 9000), (90000, 1)], [(7, 9000)] * 3], ids=["missing", "frozen"])
def test_without_good_times_nothing_that_depends_on_time_fires(times):
    assert {event.mono for event in sealed_events(timed(*times))} == {None}
    assert judge(timed(*times), 'budget.time = "1ms"\nlost_after = "1ms"\nstall.report_after = "1ms"').moments == []


def test_a_cancel_reaches_the_whole_tree():
    def event(kind, id, parent=None, **fields):
        return kind(execution_id=id, root_execution_id="root", parent_execution_id=parent, **fields)

    events = [
        event(ExecutionStarted, "root"),
        event(ExecutionStarted, "child", "root", depth=1),
        event(ExecutionStarted, "grandchild", "child", depth=2),
        event(ToolStarted, "grandchild", "child", tool_name="t", tool_call_id="1"),
    ]
    verdict = play(events, Policy("budget.depth = 1"))
    assert (actions(verdict), verdict.saved.calls) == ([(-1, "wrap_up")], 1)
