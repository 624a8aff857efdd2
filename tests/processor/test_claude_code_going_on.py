"""Only a person starts a run afresh: a notice, a Stop hook or a compaction does not."""

import time

import pytest

import halfhalt
from halfhalt import testing
from halfhalt_processor.ingress.hooks import sessions
from tests.processor.test_claude_code import claude, events, findings, of, run, statuses, table, waits  # noqa: F401
from tests.support.stories import word

# ruff: noqa: F811

LADDER = ["ran", "nudged", "denied", "stopped"]
BUSY = [{"id": "a1", "type": "subagent", "status": "running"}]


async def outcomes_of(claude, one_round, rounds=20):
    """Each outcome once, in order."""
    await claude.hook("UserPromptSubmit")
    outcomes = []
    while len(outcomes) < rounds and "stopped" not in outcomes:
        outcomes.append(await one_round(len(outcomes)))
    return list(dict.fromkeys(outcomes))


@pytest.mark.parametrize("waits_for_it", [True, False])
@pytest.mark.parametrize(
    ("task", "report", "expected"),
    [
        ("Find the bug.", "It is in cart.py.", LADDER),
        ("Review part{}.py.", "It is sound.", ["ran"]),
        ("Mend the next file.", "Mended {}.py.", ["ran"]),
    ],
)
async def test_delegations_are_judged_by_their_reports(claude, findings, waits_for_it, task, report, expected):
    async def one_round(number):
        outcome, notice = await claude.delegate(task.format(number))
        if outcome != "ran":
            return outcome
        if waits_for_it:  # a sub-agent that has just ended is not listed, and its notice is still to come
            await claude.hook("Stop", background_tasks=BUSY * (number % 2), last_assistant_message="Waiting.")
        return await claude.notice(notice.format(report.format(word(number))))

    assert await outcomes_of(claude, one_round) == expected


async def test_handing_out_a_task_that_is_under_way_is_a_loop_before_any_report(claude, findings):
    async def one_round(_):
        return (await claude.delegate())[0]

    assert await outcomes_of(claude, one_round) == LADDER


async def test_handing_out_a_task_again_just_before_its_report_is_a_loop(claude, findings):
    notices = []

    async def one_round(_):
        outcome, notice = await claude.delegate()
        notices.append(notice)
        if outcome != "ran" or len(notices) < 2:
            return outcome
        return await claude.notice(notices[-2].format("In cart.py."))

    assert await outcomes_of(claude, one_round) == LADDER


@pytest.mark.parametrize(("message", "expected"), [("Mended {}.py.", ["ran"]), ("No luck.", LADDER)])
async def test_a_sub_agents_message_is_part_of_its_report_and_no_person(claude, findings, message, expected):
    async def one_round(number):
        outcome, notice = await claude.delegate("Mend the next file.")
        if outcome != "ran":
            return outcome
        await claude.notice(f'<agent-message from="a{number}">\n{message.format(word(number))}\n</agent-message>')
        return await claude.notice(notice.format(""))

    assert await outcomes_of(claude, one_round) == expected


async def test_a_prompt_lasts_until_its_delegations_have_reported(claude, events, run):
    notices = [(await claude.delegate(task))[1] for task in ("Find the total.", "Find the tax.")]
    await claude.hook("Stop", background_tasks=BUSY)
    await claude.hook("Notification")  # that it is idle
    assert (waits(events), statuses(events)) == (["background"], [])
    await claude.notice(f"{notices[0].format('In cart.py.')}\n{notices[1].format('In tax.py.')}")
    await claude.hook("Stop")
    results = [event.result.splitlines()[-1] for event in of(events, halfhalt.ToolCompleted)]
    assert (results, statuses(events)) == (["In cart.py.", "In tax.py."], ["completed"])
    assert {event.execution_id for event in events} == {run.id}


@pytest.mark.parametrize("resting", [True, False])
async def test_no_notice_wakes_a_cancelled_prompt_and_a_person_does(table, claude, events, run, resting):
    _, notice = await claude.delegate()
    if resting:
        await claude.hook("Stop", background_tasks=BUSY)
    testing.send(run, "cancel")
    if resting:
        table.sweep(time.monotonic())
    else:
        assert await claude.step() == "stopped"
    assert statuses(events) == ["cancelled"]
    assert [await claude.notice(notice), await claude.notice(notice)] == ["stopped", "stopped"]
    person = claude.having(prompt_id="next")
    assert await person.hook("UserPromptSubmit", prompt="What is a <task-notification>?") == {}
    assert [await person.notice(notice), await person.step()] == ["ran", "ran"]


async def test_a_command_in_the_background_does_not_hide_a_loop(claude, findings):
    async def one_round(number):
        call = {"tool_input": {"command": "make", "run_in_background": True}, "tool_use_id": f"toolu_{number}"}
        await claude.hook("PreToolUse", **call)
        started = {"stdout": "", "stderr": "", "backgroundTaskId": "bu" + "xyzw"[number % 4] * (number + 1)}
        await claude.hook("PostToolUse", **call, tool_response=started)
        nudge = await claude.hook("PostToolBatch", tool_calls=[])
        await claude.hook("Stop", background_tasks=[{"type": "shell"}])
        await claude.notice(f"<task-notification>\n<tool-use-id>toolu_{number}</tool-use-id>\n</task-notification>")
        return "nudged" if nudge else "ran"

    assert await outcomes_of(claude, one_round, rounds=12) == ["ran", "nudged"]


@pytest.mark.parametrize("in_sub_agent", [True, False])
@pytest.mark.parametrize(("command", "expected"), [("cat cart.py", LADDER), ("cat part{}.py", ["ran"])])
async def test_a_stop_hook_after_each_call(claude, findings, in_sub_agent, command, expected):
    agent = claude.sub_agent() if in_sub_agent else claude

    async def one_round(number):
        outcome = await agent.step(command.format(number))
        await agent.hook("SubagentStop" if in_sub_agent else "Stop", stop_hook_active=number > 0)
        return outcome

    assert await outcomes_of(claude, one_round) == expected


@pytest.mark.parametrize("sign", ["SessionEnd", "Notification", "UserPromptSubmit", "an hour"])
async def test_a_run_that_a_stop_hook_has_let_go_is_completed(table, claude, events, run, sign):
    await claude.hook("Stop", stop_hook_active=True)
    assert (waits(events), statuses(events)) == (["harness"], [])
    if sign == "an hour":
        table.sweep(time.monotonic() + sessions.ABANDONED_AFTER + 1)
    else:
        await claude.hook(sign, **({"prompt_id": "next"} if sign == "UserPromptSubmit" else {}))
    (end,) = of(events, halfhalt.ExecutionEnded)
    assert (end.status, end.response.value) == ("completed", "The cart rounds before it adds tax.")
    assert of(events, halfhalt.StepFailed) == []


@pytest.mark.parametrize("every", [1, 2, 3])
async def test_compactions_do_not_hide_a_loop(claude, findings, every):
    async def one_round(number):
        if number % every == 0:
            await claude.hook("PreCompact")
        return await claude.step()

    assert await outcomes_of(claude, one_round) == LADDER


@pytest.mark.parametrize("compacts", [True, False])
async def test_reading_each_file_once_more_after_each_compaction_is_fine(claude, findings, compacts):
    await claude.hook("UserPromptSubmit")
    for files in range(15, 19):
        for number in range(files):
            await claude.step(f"cat part{number}.py", f"def part{number}(): pass")
        if compacts:
            await claude.hook("PreCompact")
    assert (findings == []) is compacts


async def test_a_nudge_is_taken_only_by_an_answer_that_the_model_reads(claude, run):
    _, notice = await claude.delegate()
    testing.send(run, "nudge", text="Try something else.")
    for event in ("PreCompact", "PreToolUse", "PostToolUse"):
        assert await claude.hook(event) == {}
    assert await claude.hook("Stop", background_tasks=BUSY) == {}
    assert [await claude.notice(notice), await claude.step()] == ["nudged", "ran"]
