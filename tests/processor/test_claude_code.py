"""Hooks become executions, and commands become answers. No broker: see test_claude_code_daemon.py for that."""

import asyncio
import collections
import json
import time

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import halfhalt
from halfhalt import testing
from halfhalt_processor.cli import main
from halfhalt_processor.ingress.hooks import hooked_run, sessions
from halfhalt_processor.ingress.hooks.hook_json import EVENTS, GATES, read_hook, result_of
from tests.processor.wire import until
from tests.support.claude_code import FIXTURES, NOTICE, PROMPT, SESSION, Claude
from tests.support.emitter import (
    registry,
    swallowed,  # noqa: F401
)


@pytest.fixture
def table():
    return sessions.Sessions()


def claude_of(table, max_wait=60):
    return Claude(lambda body: table.answer(read_hook(body), max_wait=max_wait))


@pytest.fixture
def claude(table):
    return claude_of(table)


@pytest.fixture
def events():
    with testing.capture() as captured:
        yield captured


@pytest.fixture
async def run(claude, events):
    await claude.hook("UserPromptSubmit")
    return registry.by_id[events[0].execution_id].place.scope


@pytest.fixture
def findings():
    """The real engine, in this process."""
    halfhalt.local()
    found = []
    halfhalt.on(halfhalt.Finding, found.append)
    return found


def of(events, kind):
    return [event for event in events if isinstance(event, kind)]


def statuses(events):
    return [event.status for event in of(events, halfhalt.ExecutionEnded)]


def waits(events):
    return [event.on for event in of(events, halfhalt.Waiting)]


async def test_a_prompt_is_an_execution_and_each_batch_a_step(claude, events):
    for event in ("UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolBatch", "Stop", "SessionEnd"):
        assert await claude.hook(event) == {}
    assert [(type(event).__name__, event.step) for event in events] == [
        ("ExecutionStarted", 0),
        *(("StepStarted", 1), ("StepCompleted", 1), ("ToolStarted", 1), ("ToolCompleted", 1)),
        *(("StepStarted", 2), ("StepCompleted", 2), ("ExecutionEnded", 2)),
    ]
    assert {(e.agent, e.session_id, e.correlation_id) for e in events} == {("claude-code", SESSION, PROMPT)}
    assert (events[0].prompt, events[0].labels) == ("Why does the checkout test fail?", {"project": "shop"})
    assert (events[4].tool_call_id, events[4].result.value) == ("toolu_01", "M shop/cart.py")
    assert (events[-1].status, events[-1].response.value) == ("completed", "The cart rounds before it adds tax.")


async def test_failures(claude, events, run):
    await claude.hook("PreToolUse")
    await claude.hook("PostToolUseFailure")
    await claude.hook("PostToolUseFailure", tool_use_id="toolu_02", is_interrupt=True)
    await claude.hook("PostToolBatch")
    await claude.hook("StopFailure")
    assert [event.refused for event in of(events, halfhalt.ToolFailed)] == [None, "interrupted"]
    assert str(of(events, halfhalt.StepFailed)[0].error) == "rate_limit: 429 Too Many Requests"
    assert statuses(events) == ["error"]


async def test_a_sub_agent_is_a_child_and_may_outlive_its_parent(claude, events, run):
    child = claude.sub_agent()
    await child.hook("SubagentStart")
    await claude.hook("Stop", background_tasks=[{"id": "a41c09be77d2", "type": "subagent"}])
    await claude.having(prompt_id="next").hook("UserPromptSubmit")
    assert await child.having(prompt_id="next").step() == "ran"
    await child.hook("SubagentStop")
    call, end = of(events, halfhalt.ToolCompleted)[0], events[-1]
    assert (call.parent_execution_id, call.root_execution_id, call.labels["agent_type"]) == (run.id, run.id, "Explore")
    assert (end.execution_id, end.status) == (call.execution_id, "completed")


async def test_claude_codes_own_agents_and_unknown_hooks_are_ignored(claude, events):
    assert await claude.hook("SubagentStop", agent_type="") == {}
    assert await claude.hook("Notification") == {}
    assert await claude._send(b'{"hook_event_name": "FromTheFuture", "session_id": "s"}') == {}
    assert events == []


async def test_a_nudge_follows_the_batch_once(claude, run):
    await claude.hook("PreToolUse")
    testing.send(run, "nudge", text="Try something else.")
    assert await claude.hook("PostToolUse") == {}
    assert (await claude.hook("PostToolBatch"))["hookSpecificOutput"]["additionalContext"] == "Try something else."
    assert await claude.step() == "ran"


async def test_a_block_denies_the_call_and_is_no_failure_of_the_tool(claude, events, run):
    testing.send(run, "block", tool_name="Bash", text="Not again.")
    assert (await claude.hook("PreToolUse"))["hookSpecificOutput"]["permissionDecisionReason"] == "Not again."
    assert await claude.hook("PreToolUse", tool_name="Read", tool_use_id="toolu_02") == {}
    await claude.hook("PostToolUse", tool_name="Read", tool_use_id="toolu_02")
    await claude.hook("PostToolBatch")
    assert [event.refused for event in of(events, halfhalt.ToolFailed)] == ["blocked"]


@pytest.mark.parametrize("gate", ["PreToolUse", "PostToolBatch"])
async def test_a_cancel_stops_the_whole_prompt_and_not_the_next(claude, events, run, gate):
    child = claude.sub_agent()
    await child.hook("SubagentStart")
    testing.send(run, "cancel", reason="enough")
    answer = await claude.hook(gate)
    assert (answer["continue"], answer["stopReason"]) == (False, "Cancelled by halfhalt: enough")
    late = await claude.hook("PreToolUse", tool_use_id="parallel")
    assert (late["continue"], late["hookSpecificOutput"]["permissionDecision"]) == (False, "deny")
    assert [await child.step(), await claude.sub_agent("later").step()] == ["stopped", "stopped"]
    assert statuses(events) == ["cancelled"] * 3
    assert await claude.having(prompt_id="next").hook("UserPromptSubmit") == {}
    assert await claude.having(prompt_id="next").step() == "ran"


async def test_cancelling_a_sub_agent_leaves_its_parent_working(claude, events, run):
    await claude.sub_agent().hook("SubagentStart")
    testing.send(events[-1].execution_id, "cancel")
    assert [await claude.sub_agent().step(), await claude.step()] == ["stopped", "ran"]
    await claude.sub_agent().hook("SubagentStart")  # resumed
    assert await claude.sub_agent().step() == "ran"


@pytest.mark.parametrize("gate", ["PreToolUse", "PostToolBatch"])
@pytest.mark.parametrize(("then", "goes_on"), [("resume", True), ("cancel", False)])
async def test_a_pause_holds_the_answer_and_no_other_session(claude, events, run, gate, then, goes_on):
    testing.send(run, "pause")
    held = asyncio.create_task(claude.hook(gate))
    await until(lambda: waits(events) == ["pause"])
    assert await claude.having(session_id="other").step() == "ran"
    assert not held.done()
    testing.send(run, then)
    assert (await held).get("continue", True) is goes_on


async def test_a_pause_past_max_wait_stops_the_prompt(table, events, run):
    testing.send(run, "pause")
    hasty = claude_of(table, max_wait=0.01)
    assert "Paused" in (await hasty.hook("PreToolUse"))["stopReason"]
    assert await hasty.step() == "stopped"
    assert statuses(events) == ["cancelled"]


async def test_a_throttle_delays_and_past_max_wait_denies_calls_only(table, claude, events, run):
    began = time.monotonic()
    testing.send(run, "throttle", duration=0.05)
    assert await claude.step() == "ran"
    assert time.monotonic() - began >= 0.05
    testing.send(run, "throttle", duration=600)
    assert await claude_of(table, max_wait=0.01).step() == "denied"
    assert [event.refused for event in of(events, halfhalt.ToolFailed)] == ["throttled"]


async def test_an_interrupt_is_answered_as_unsupported(claude, run):
    await claude.hook("PreToolUse")
    assert testing.send(run, "interrupt") == "unsupported"


async def test_a_permission_prompt_is_waiting_until_its_own_call_ends(claude, events, run, monkeypatch):
    monkeypatch.setattr(hooked_run, "PERSON_AFTER", 0)
    await claude.hook("PreToolUse")
    await claude.hook("PreToolUse", tool_name="Read", tool_use_id="toolu_02")
    assert await claude.hook("PermissionRequest") == {}
    await until(lambda: waits(events))
    await claude.hook("PostToolUse", tool_name="Read", tool_use_id="toolu_02")
    assert waits(events) == ["person"]
    await claude.hook("PostToolUse")
    assert waits(events) == ["person", None]


async def test_a_call_that_is_denied_at_once_ends_with_its_batch_and_had_no_person(claude, events, run):
    for event in ("PreToolUse", "PermissionRequest", "PostToolBatch"):
        await claude.hook(event)
    assert [event.error_type for event in of(events, halfhalt.ToolFailed)] == ["Denied"]
    assert waits(events) == []


@pytest.mark.parametrize(
    ("event", "fields"),
    [("UserPromptSubmit", {"prompt_id": "next"}), ("PreToolUse", {"prompt_id": "next"}), ("Notification", {})],
)
async def test_an_interrupted_prompt_ends_at_the_next_sign(claude, events, run, event, fields):
    await claude.hook("PreToolUse")
    await claude.hook(event, **fields)
    await claude.hook("PostToolUse")  # late
    assert [(e.execution_id, e.status) for e in of(events, halfhalt.ExecutionEnded)] == [(run.id, "cancelled")]
    assert [event.refused for event in of(events, halfhalt.ToolFailed)] == ["cancelled"]
    assert of(events, halfhalt.ToolCompleted) == []


async def test_an_interrupted_sub_agent_ends_when_nothing_runs_in_the_background(claude, events, run):
    await claude.sub_agent().hook("SubagentStart")
    await claude.hook("Stop")
    assert statuses(events) == ["completed", "cancelled"]


async def test_silence_is_waiting_and_at_last_an_end(table, claude, events, run):
    await claude.hook("PreToolUse")
    table.sweep(time.monotonic() + sessions.QUIET_AFTER + 1)
    await claude.hook("PostToolUse")
    assert waits(events) == ["hook", None]
    table.sweep(time.monotonic() + sessions.ABANDONED_AFTER + 1)
    assert statuses(events) == ["cancelled"]
    assert await claude.step() == "ran"
    assert events[-1].execution_id != run.id


async def test_a_quiet_session_is_no_stall(table, claude):
    halfhalt.local('[stall]\nreport_after = "300ms"', heartbeat=0.05)
    found = []
    halfhalt.on(halfhalt.StallDetected, found.append)
    await claude.hook("PreToolUse")
    table.sweep(time.monotonic() + sessions.QUIET_AFTER + 1)
    await claude.having(session_id="later, and not yet waiting").hook("PreToolUse")
    assert {finding.session_id for finding in await until(lambda: found)} == {"later, and not yet waiting"}


async def test_a_message_in_mid_prompt_joins_its_execution(claude, events, run):
    await claude.hook("UserPromptSubmit", prompt="Look at the tax too.")
    assert (type(events[-1]), events[-1].execution_id) == (halfhalt.UserMessage, run.id)


async def test_without_prompt_ids_each_prompt_is_still_an_execution(claude, events):
    old = claude.having(prompt_id=None)
    for _ in range(2):
        await old.hook("UserPromptSubmit")
        await old.step()
    await old.hook("Stop")
    assert statuses(events) == ["cancelled", "completed"]


async def test_a_loop_of_invalid_calls_is_nudged_and_then_stopped(claude, findings):
    await claude.hook("UserPromptSubmit")
    answers = []
    while len(answers) < 40 and not (answers and "continue" in answers[-1]):
        answers.append(await claude.invalid_step())
    assert "`Edit`" in next(filter(None, answers))["hookSpecificOutput"]["additionalContext"]
    assert answers[-1]["continue"] is False


@pytest.mark.parametrize("between", ["UserPromptSubmit", None])
async def test_repeating_is_fine_after_a_message(claude, findings, between):
    outcomes = set()
    for _ in range(8):
        outcomes.add(await claude.step())
        if between:
            await claude.hook(between)
    assert (outcomes == {"ran"}) is bool(between)


async def test_memory_is_bounded(table, claude, events, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_EXECUTIONS", 10)
    monkeypatch.setattr(sessions, "MAX_OPEN_CALLS", 20)
    for number in range(50):
        await claude.having(session_id=f"closed-{number}").sub_agent().hook("PreToolUse")
    assert len(table._runs) == len(registry.runs) == 10
    for number in range(50):
        await claude.hook("PreToolUse", tool_use_id=f"open-{number}")
        assert sum(len(run.open_work) for run in registry.runs) <= 20 + len(registry.runs)


_hooks = st.tuples(
    st.sampled_from([*FIXTURES, "cancel"]),
    st.fixed_dictionaries(
        {
            "prompt_id": st.sampled_from(["one", "one", "two", None]),
            "agent_id": st.sampled_from([None, None, "child"]),
            "tool_use_id": st.sampled_from(["toolu_01", "toolu_02"]),
            "prompt": st.sampled_from([None, None, NOTICE.format(id="toolu_01")]),
            "tool_response": st.sampled_from(["done", {"status": "async_launched"}]),
            "stop_hook_active": st.booleans(),
        }
    ),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(_hooks, min_size=5, max_size=30))
def test_in_any_order_every_start_has_one_end(hooks):
    async def play():
        table = sessions.Sessions()
        for event, fields in hooks:
            if event != "cancel":
                await claude_of(table).hook(event, **fields)
            elif registry.runs:
                testing.send(next(iter(registry.runs)).id, "cancel")
        table.close()

    with testing.capture() as events:
        asyncio.run(play())
    open_now = collections.Counter()
    for event in events:
        for noun in ("Execution", "Step", "Tool"):
            if (name := type(event).__name__).startswith(noun):
                key = noun, event.execution_id, getattr(event, "tool_call_id", None)
                open_now[key] += 1 if name.endswith("Started") else -1
                assert open_now[key] in (0, 1)
    assert not any(open_now.values())
    assert not registry.runs


def test_results_are_what_the_model_reads():
    assert result_of({"type": "text", "file": {"filePath": "a.py", "content": "x = 1"}}) == "x = 1"
    assert result_of({"agentId": "a1", "content": ["done"], "totalDurationMs": 812}) == ["done"]
    assert result_of({"filenames": ["a.py"]}) == {"filenames": ["a.py"]}


def hooks_command(*arguments):
    return CliRunner().invoke(main, ["hooks", *arguments])


def test_the_settings_cover_every_hook_and_outlast_a_hold():
    hooks = json.loads(hooks_command("--max-wait", "2m", "--agent", "ci bot", "--url", "box:9000/").output)["hooks"]
    assert set(hooks) == set(EVENTS) == set(FIXTURES)
    url = "http://box:9000/hooks/claude-code?agent=ci+bot&max_wait=120"
    for event, groups in hooks.items():
        assert groups == [{"hooks": [{"type": "http", "url": url, "timeout": 125 if event in GATES else 5}]}]


def test_the_token_is_printed_by_reference_only(monkeypatch):
    monkeypatch.setenv("HALFHALT_HTTP_TOKEN", "s3cret")
    output = hooks_command("--auth").output
    hook = json.loads(output)["hooks"]["Stop"][0]["hooks"][0]
    assert hook["headers"] == {"Authorization": "Bearer $HALFHALT_HTTP_TOKEN"}
    assert hook["allowedEnvVars"] == ["HALFHALT_HTTP_TOKEN"]
    assert "s3cret" not in output


@pytest.mark.parametrize("bad", [("--url", "nats://box:4222"), ("--url", "http://box:port"), ("--max-wait", "2h")])
def test_bad_options_are_named(bad):
    result = hooks_command(*bad)
    assert result.exit_code == 2
    assert bad[0] in result.output
