"""What is particular to the OpenAI Agents SDK."""

import asyncio
import gc
import sys
import weakref
from types import SimpleNamespace

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    MaxTurnsExceeded,
    ModelBehaviorError,
    ModelRetrySettings,
    ModelSettings,
    RunConfig,
    RunHooks,
    Runner,
    ShellTool,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    function_tool,
    input_guardrail,
    tool_input_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.handoffs import handoff
from agents.mcp import MCPServerStdio
from agents.run_config import ModelInputData
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseErrorEvent, ResponseFunctionShellToolCall

import halfhalt
from halfhalt import (
    ExecutionCancelled,
    ExecutionEnded,
    ExecutionStarted,
    Retry,
    StepCompleted,
    StepFailed,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
    Waiting,
)
from halfhalt.adapters import openai_agents
from halfhalt.adapters.openai_agents import attach
from halfhalt.testing.conformance import Call, Conformance, Model, until
from tests.adapters.harnesses.openai_agents import finish, harness, scripted
from tests.adapters.rig import only, rig_in

MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("library")
@server.tool()
def lookup(query: str) -> str:
    return f"found {query}"
server.run()
"""


rig = rig_in(harness, "async", "astream")


class TestConformance(Conformance):
    harness = harness


def result_of(rig, agent, prompt="the question", **options):
    return finish(agent, prompt, rig.streams, **options)


def agent_of(model, *tools, name="assistant", **options):
    agent = Agent(name, model=scripted(model) if isinstance(model, Model) else model, tools=list(tools), **options)
    attach(agent)
    return agent


@pytest.mark.parametrize("input_filter", [None, remove_all_tools])
async def test_a_hand_off_is_a_call_and_its_target_needs_no_attaching(rig, input_filter):
    rig.send_at(ExecutionStarted, "block", tool_name="search")
    expert = Agent("expert", model=scripted(Model(Call("search", "c2"), "done")), tools=[function_tool(rig.tool())])
    lead = agent_of(Model(Call("transfer_to_expert", "c1", {})), handoffs=[handoff(expert, input_filter=input_filter)])

    assert await rig.run(lead) == "done"
    rig.one(ExecutionStarted)
    rig.one(ToolCompleted, tool_name="transfer_to_expert", tool_call_id="c1", step=1)
    rig.one(ToolFailed, tool_call_id="c2", refused="blocked", step=2)


async def test_agents_that_hand_off_to_each_other_for_ever_are_cancelled(rig):
    halfhalt.local()
    a = agent_of(Model(Call("transfer_to_b", f"a{n}", {}) for n in range(99)), name="a")
    b = Agent("b", model=scripted(Model(Call("transfer_to_a", f"b{n}", {}) for n in range(99))), handoffs=[a])
    a.handoffs.append(b)
    halfhalt.on(StepStarted, lambda event: asyncio.to_thread(halfhalt.flush, 30))

    with pytest.raises(ExecutionCancelled):
        await rig.run(a)


async def test_an_agent_as_a_tool_is_a_child_without_attaching(rig):
    helper = Agent("helper", model=scripted(Model(Call("search", "c2"), "helped")), tools=[function_tool(rig.tool())])
    delegate = helper.as_tool("delegate", "Ask for help.", on_stream=(lambda event: None) if rig.streams else None)
    await rig.run(agent_of(Model(Call("delegate", "c1", {"input": "q"}), "done"), delegate))

    rig.one(ExecutionStarted, agent="helper", parent_execution_id=rig.events[0].execution_id)
    rig.one(ToolCompleted, agent="helper", tool_call_id="c2")
    rig.one(ToolCompleted, agent="assistant", tool_call_id="c1", result="helped")


async def test_a_guardrails_agent_does_not_take_the_nudge(rig):
    rig.send_at(ExecutionStarted, "nudge", text="think again")
    model, judge = Model("done"), Model("fine")

    @input_guardrail(run_in_parallel=False)
    async def check(context, agent, input):
        await Runner.run(Agent("judge", model=scripted(judge)), input)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    await rig.run(agent_of(model, input_guardrails=[check]))
    assert (judge.requests[0][-1].text, model.requests[0][-1].text) == ("the question", "think again")


@only("astream")
async def test_mcp_tools_are_reported_and_blocked(rig):
    rig.send_at(ToolCompleted, "block", tool_name="lookup", text="that was tried")
    model = Model(Call("lookup", "c1"), Call("lookup", "c2"), "done")
    command = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
        await rig.run(agent_of(model, mcp_servers=[server]))

    assert "found q" in str(rig.one(ToolCompleted, tool_call_id="c1").result)
    rig.one(ToolFailed, tool_call_id="c2", refused="blocked")
    assert model.requests[2][-1].text == "that was tried"


async def test_the_users_hooks_filter_and_error_function_are_kept(rig):
    rig.send_at(ToolStarted, "nudge", text="think again")
    seen = []

    class Theirs(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            seen.append(result)

    def last_two(data):
        return ModelInputData(data.model_data.input[-2:], data.model_data.instructions)

    broken = function_tool(rig.tool(body=lambda query: 1 / 0), failure_error_function=lambda context, error: "sorry")
    model, config = Model(Call("search", "c1"), "done"), RunConfig(call_model_input_filter=last_two)
    result = await result_of(rig, agent_of(model, broken), hooks=Theirs(), run_config=config)

    assert seen == ["sorry"]
    assert [message.text for message in model.requests[1]] == ["", "sorry", "think again"]
    assert "think again" not in str(result.to_input_list())
    rig.one(ToolFailed, error_type="ZeroDivisionError")


async def test_a_call_that_a_guardrail_rejects_has_failed(rig):
    guardrail = tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("no secrets"))
    await rig.run(
        agent_of(Model(Call("search", "c1"), "done"), function_tool(rig.tool(), tool_input_guardrails=[guardrail]))
    )

    rig.one(ToolFailed, tool_call_id="c1", error="no secrets")


@pytest.mark.parametrize("approved", [True, False])
async def test_a_run_resumes_after_an_approval(rig, approved):
    agent = agent_of(Model(Call("search", "c1"), "done"), function_tool(rig.tool(), needs_approval=True))
    result = await result_of(rig, agent)
    state = result.to_state()
    (state.approve if approved else state.reject)(result.interruptions[0])

    assert (await result_of(rig, agent, state)).final_output == "done"
    assert [event.status for event in rig.of(ExecutionEnded)] == ["completed"] * 2
    rig.one(Waiting, on="person")
    assert [event.refused for event in rig.of(ToolFailed)] == ["deferred"]
    assert len(rig.of(ToolCompleted, tool_call_id="c1")) == approved


@pytest.mark.parametrize("args", ['{"qery": 1}', "{oops"])
async def test_invalid_arguments_fail_the_call(rig, args):
    await rig.play(Model(Call("search", "c1", args), "done"), rig.tool())

    rig.one(ToolFailed, tool_call_id="c1", refused=None, error_type="ModelBehaviorError")


async def test_an_unknown_tool_that_the_model_is_told_of_fails_its_call(rig):
    agent = await rig.build(Model([Call("serch", "c1"), Call("search", "c2")], "done"), rig.tool())
    await result_of(rig, agent, run_config=RunConfig(tool_not_found_behavior="return_error_to_model"))

    assert "not found" in rig.one(ToolFailed, tool_call_id="c1", step=1).error
    rig.one(ToolCompleted, tool_call_id="c2")


async def test_a_tools_timeout_fails_the_call_and_does_not_count_the_gate(rig):
    rig.send_at(ToolStarted, "throttle", dependency="search", duration=0.1)
    tool = function_tool(rig.tool(body=lambda query: asyncio.Event().wait()), timeout=0.05)

    assert await rig.run(agent_of(Model(Call("search", "c1"), "done"), tool)) == "done"
    assert rig.ran
    assert "timed out" in rig.one(ToolFailed, refused=None).error


async def test_the_sdks_retries_are_reported_and_keep_the_nudge(rig):
    rig.send_at(ExecutionStarted, "nudge", text="think again")
    retry = ModelRetrySettings(max_retries=2, backoff={"initial_delay": 0}, policy=lambda context: True)
    model = Model(ConnectionError("reset"), "done")
    await rig.run(agent_of(model, model_settings=ModelSettings(retry=retry)))

    rig.one(Retry, attempt=2, error_type="ConnectionError", layer="openai-agents")
    rig.one(StepCompleted, attempt=2)
    assert [[message.text for message in request[1:]] for request in model.requests] == [["think again"]] * 2


async def test_a_shell_call_is_reported(rig):
    action = {"commands": ["ls"]}
    ask = ResponseFunctionShellToolCall(id="s", call_id="c1", type="shell_call", status="completed", action=action)
    steps = [[ask], [assistant_message("done")]]
    await finish(agent_of(ScriptedModel(steps), ShellTool(executor=lambda request: "a.txt")))

    call = rig.one(ToolCompleted, tool_name="shell_call", tool_call_id="c1", result="a.txt")
    assert call.args.commands == ["ls"]


async def test_too_many_turns_end_the_run_as_an_error(rig):
    agent = await rig.build(Model(Call("search", f"c{n}") for n in range(99)), rig.tool())
    with pytest.raises(MaxTurnsExceeded):
        if rig.streams:
            [event async for event in Runner.run_streamed(agent, "go", max_turns=2).stream_events()]
        else:
            await Runner.run(agent, "go", max_turns=2)

    rig.one(ExecutionEnded, status="error", error_type="MaxTurnsExceeded")


@only("astream")
async def test_an_error_event_fails_the_step(rig):
    event = ResponseErrorEvent(type="error", message="overloaded", sequence_number=0)
    with pytest.raises(ModelBehaviorError):
        await rig.run(agent_of(ScriptedModel([ModelStep.stream([event])])))

    assert "overloaded" in str(rig.one(StepFailed, refused=None).error)


@only("astream")
async def test_the_sdks_own_cancel_stays_silent(rig):
    agent = await rig.build(Model(Call("search", "c1")), rig.tool(body=lambda query: asyncio.Event().wait()))
    result = Runner.run_streamed(agent, "go")
    await until(lambda: rig.ran)
    result.cancel()
    [event async for event in result.stream_events()]

    await until(lambda: rig.of(ExecutionEnded, status="cancelled", cancelled_by=None))


@only("astream")
async def test_a_stream_under_a_cancelled_parent_does_not_hang(rig):
    agent = agent_of(model := Model("done"))
    with pytest.raises(ExecutionCancelled), halfhalt.execution("outer") as outer:
        outer.cancel()
        await rig.run(agent)
    assert not model.requests


async def test_the_session_gives_its_id(rig):
    await result_of(rig, agent_of(Model("done")), session=(session := SQLiteSession("chat-7")))
    session.close()

    rig.one(ExecutionEnded, session_id="chat-7")


async def test_a_cancel_in_an_approved_call_leaves_its_result_in_the_session(rig):
    search = rig.tool(body=lambda query: rig.send("cancel", halfhalt.current().id) and asyncio.Event().wait())
    agent = await rig.build(Model(Call("search", "c1")), search, approve=("search",), remember=True)
    with pytest.raises(ExecutionCancelled):
        await harness.arun_approved(agent, "go", rig.streams, lambda: asyncio.sleep(0))

    assert await harness.stored(agent) == (["c1"], ["c1"])


async def test_a_clone_keeps_the_hooks_and_has_its_own_cancel(rig):
    agent = agent_of(Model(Call("search", "c1"), "done"), function_tool(rig.tool()))
    attach(agent).on(ToolStarted, lambda event: rig.ran.append(attach(agent).cancel()))

    assert await rig.run(agent.clone(name="twin")) == "done"
    assert len(rig.ran) == 2
    rig.one(ExecutionEnded, agent="twin")


async def test_other_agents_are_left_alone_and_nothing_is_kept(rig):
    dropped = weakref.ref(agent_of(Model()))
    gc.collect()
    model = ScriptedModel([[function_call("search", {"query": "q"}, call_id="c1")], [assistant_message("done")]])

    assert await rig.run(Agent("plain", model=model, tools=[function_tool(rig.tool())])) == "done"
    assert not rig.events
    assert dropped() is None


async def test_an_sdk_that_lacks_a_seam_is_logged_and_runs_unwatched(rig, monkeypatch, swallowed):
    monkeypatch.setitem(openai_agents.SEAMS, "agents.run.renamed_since", lambda original: original)

    assert await rig.play(Model("done")) == "done"
    assert not rig.events
    assert "renamed_since" in str(swallowed.pop())


def test_only_an_agent_can_be_attached():
    with pytest.raises(TypeError, match="not SimpleNamespace"):
        attach(SimpleNamespace(name="x"))
