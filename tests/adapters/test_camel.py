"""What is particular to CAMEL."""

import asyncio
import threading

import httpx2
import openai
import pytest
from camel.agents import ChatAgent
from camel.toolkits import FunctionTool, HumanToolkit

import halfhalt
from halfhalt import (
    ExecutionCancelled,
    ExecutionEnded,
    ExecutionStarted,
    Retry,
    StepCompleted,
    StepFailed,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
)
from halfhalt.adapters.camel import attach, clone
from halfhalt.testing.conformance import MODES, Call, Conformance, Model, until
from tests.adapters.harnesses.camel import Notebook, attached, harness, make_agent, tenant
from tests.adapters.rig import only, rig_in

rig = rig_in(harness, *MODES)


class TestConformance(Conformance):
    harness = harness


async def test_callbacks_see_both_levels_of_this_agent_alone(rig):
    agent, seen = make_agent(Model(Call("search", "c1"), "done"), [rig.tool()]), []
    attach(agent).on(halfhalt.ExecutionEvent, lambda event: seen.append(type(event)))
    await rig.run(agent)
    expected = rig.lifecycle()
    await rig.play(Model("another agent's answer"))

    assert seen == expected
    assert {ExecutionStarted, StepCompleted, ToolStarted} <= set(seen)


async def test_context_reaches_a_toolkit_through_every_timeouts_thread(rig):
    notebook = Notebook(timeout=60)
    model = Model(Call("write", "c1"), "done")
    agent = attached(model, *notebook.get_tools(), step_timeout=60, tool_execution_timeout=60)
    tenant.set("acme")
    await rig.run(agent)

    ((_, seen, run),) = notebook.lines
    assert (seen, run.id) == ("acme", rig.one(ToolCompleted, tool_call_id="c1").execution_id)


async def test_a_cancel_passes_through_the_timeouts(rig):
    rig.send_at(ToolStarted, "cancel")
    agent = attached(Model(Call("search", "c1"), "done"), rig.tool(), step_timeout=60, tool_execution_timeout=60)

    with pytest.raises(ExecutionCancelled):
        await rig.run(agent)
    assert await rig.run(agent) == "done"


@only("async")
async def test_a_step_timeout_is_an_error(rig):
    with pytest.raises(TimeoutError):
        await rig.run(attached(Model(lambda: asyncio.Event().wait()), step_timeout=0.01))
    rig.one(ExecutionEnded, status="error", error_type="TimeoutError")


@only("sync", "stream")
async def test_an_interrupt_unblocks_a_sync_tool_that_says_how(rig):
    def hang(query):
        killed = threading.Event()
        with halfhalt.current().tool_call("search") as call:
            call.on_cancel(killed.set)
            ready.set()
            killed.wait(30)
            raise OSError("killed")

    ready, model = threading.Event(), Model(Call("search", "c1"), "done")
    task = asyncio.create_task(rig.play(model, rig.tool(body=hang)))
    await until(ready.is_set)
    rig.send("interrupt", text="too slow")

    assert await task == "done"
    assert "too slow" in model.requests[1][-1].text
    rig.one(ToolFailed, refused="interrupted")


async def test_a_tool_added_later_is_watched_and_tools_stay_as_they_are(rig):
    agent, tool = attached(Model(Call("search", "c1"), "done")), FunctionTool(rig.tool())
    func = tool.func
    agent.add_tool(tool)
    await rig.run(agent)

    rig.one(ToolCompleted, tool_call_id="c1")
    assert agent.tool_dict["search"] is tool
    assert tool.func is func


@only("async", "astream")
async def test_an_mcp_tool_is_called_by_its_async_twin(rig):
    tool = rig.tool(sync=True)
    tool.async_call = rig.tool(body=lambda query: "from the twin")
    await rig.play(Model(Call("search", "c1"), "done"), tool)

    rig.one(ToolCompleted, result="from the twin")


async def test_arguments_that_do_not_fit_fail_the_call(rig):
    await rig.play(Model(Call("search", "c1", {"qeury": "q"}), "done"), rig.tool())

    rig.one(ToolFailed, tool_call_id="c1", error_type="TypeError")


@only("sync")
async def test_a_refusal_is_not_masked(rig):
    rig.send_at(ExecutionStarted, "block", tool_name="search", text="that was tried")
    model = Model(Call("search", "c1"), "done")
    await rig.run(attached(model, rig.tool(), mask_tool_output=True))

    assert "that was tried" in model.requests[1][-1].text


@only("sync")
async def test_asking_at_the_console_is_a_human_call(rig, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "yes")
    model = Model(Call("ask_human_via_console", "c1", {"question": "May I?"}), "done")
    await rig.run(attached(model, *HumanToolkit().get_tools()))

    rig.one(ToolCompleted, kind="human", result="yes")


@only("sync", "async")
async def test_camels_own_retries_are_reported(rig):
    response = httpx2.Response(429, headers={"retry-after": "3"}, request=httpx2.Request("POST", "http://127.0.0.1"))
    busy = openai.RateLimitError("slow down", response=response, body=None)

    assert await rig.run(attached(Model(busy, busy, "done"), retry_delay=0)) == "done"
    assert len(rig.of(StepFailed, status_code=429, retry_after=3)) == 2
    assert [event.attempt for event in rig.of(Retry, layer="camel", dependency="stub")] == [2, 3]


async def test_the_stop_event_is_a_cancel_by_the_host(rig):
    agent = attached(Model("done"), stop_event=threading.Event())
    agent.stop_event.set()
    await rig.run(agent)

    rig.one(ExecutionEnded, status="cancelled", cancelled_by=None)


@only("sync")
async def test_agents_that_share_a_model_manager_do_not_mix(rig):
    model = Model(Call("delegate", "c1"), "helped", "done")
    lead = attached(model, rig.tool("delegate", lambda query: unwatched.step(query).msg.content))
    unwatched = ChatAgent(model=lead.model_backend)

    assert await rig.run(lead) == "done"
    steps = [(step.response, step.parent_execution_id is not None) for step in rig.of(StepCompleted)]
    assert steps == [("", False), ("helped", True), ("done", False)]


@only("sync", "async")
@pytest.mark.filterwarnings("ignore:summarize")
async def test_a_summary_is_no_step_and_takes_no_nudge(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("CAMEL_WORKDIR", str(tmp_path))
    rig.send_at(ExecutionStarted, "nudge", text="try another way")
    model = Model("a summary", "done")

    assert await rig.run(attached(model, token_limit=100, summarize_threshold=1)) == "done"
    assert "try another way" in model.requests[1][-1].text
    rig.one(StepCompleted)


@only("sync")
async def test_attaching_again_changes_options_and_doubles_nothing(rig):
    agent = make_agent(Model("done"))

    assert attach(agent, session_id="chat-1") is attach(agent, name="scout")
    await rig.run(agent)
    rig.one(ExecutionStarted, agent="scout", session_id="chat-1")


def test_misuse_names_the_fix():
    with pytest.raises(TypeError, match="ChatAgent, not str"):
        attach("agent")
    with pytest.raises(ValueError, match=r"attach\(agent\) first"):
        clone(make_agent(Model()))


@only("sync")
async def test_a_camel_that_lacks_a_seam_is_logged_and_runs_unwatched(rig, monkeypatch, swallowed):
    monkeypatch.delattr(ChatAgent, "_aexecute_tool_from_stream_data")

    assert await rig.play(Model(Call("search", "c1"), "done"), rig.tool()) == "done"
    assert not rig.events
    assert "_aexecute_tool_from_stream_data" in str(swallowed.pop())
