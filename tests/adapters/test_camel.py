"""What is particular to CAMEL."""

import asyncio
import contextlib
import contextvars
import inspect
import json
import runpy
import threading
from pathlib import Path

import httpx2
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from camel.agents import ChatAgent
from camel.messages import BaseMessage
from camel.models import OpenAIModel
from camel.models.stub_model import StubTokenCounter
from camel.societies.workforce.single_agent_worker import AgentPool
from camel.terminators import ResponseWordsTerminator
from camel.toolkits import BaseToolkit, FunctionTool, HumanToolkit
from pydantic import BaseModel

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
from tests.adapters.harness import MODES, Call, Model, Reply
from tests.adapters.harnesses.camel import Scripted, chunk, chunks, harness, make_agent
from tests.adapters.rig import Rig, until

tenant = contextvars.ContextVar("tenant", default=None)


def only(*modes):
    return pytest.mark.parametrize("rig", modes, indirect=True)


@pytest.fixture(params=MODES)
def rig(request, events):
    rig = Rig(harness, request.param, events)
    yield rig
    rig.check_pairs()


def attached(model, *tools, **settings):
    agent = make_agent(model, tools, **settings)
    attach(agent)
    return agent


class Notebook(BaseToolkit):
    def __init__(self, timeout=None):
        super().__init__(timeout)
        self.lines = []

    def write(self, query: str) -> str:
        """Write a line.

        Args:
            query (str): The line.
        """
        self.lines.append((query, tenant.get(), halfhalt.current()))
        return str(len(self.lines))

    def get_tools(self):
        return [FunctionTool(self.write)]

    def clone_for_new_session(self, session_id):
        return Notebook(self.timeout)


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
    assert [step.response for step in rig.of(StepCompleted)] == ["", "done"]


@only("sync", "async")
@pytest.mark.filterwarnings("ignore:summarize")
async def test_a_summary_is_no_step_and_takes_no_nudge(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("CAMEL_WORKDIR", str(tmp_path))
    rig.send_at(ExecutionStarted, "nudge", text="try another way")
    model = Model("a summary", "done")

    assert await rig.run(attached(model, token_limit=100, summarize_threshold=1)) == "done"
    assert "try another way" in model.requests[1][-1].text
    rig.one(StepCompleted)


@only("stream")
@pytest.mark.parametrize(("parts", "status"), [(1, "cancelled"), (3, "completed")])
def test_a_stream_that_the_caller_leaves(rig, parts, status):
    agent = attached(Model("the answer"))
    agent.model_backend.model_config_dict["stream"] = True
    stream = iter(agent.step("go"))
    for _ in range(parts):
        next(stream)
        assert halfhalt.current() is None
    stream.close()

    rig.one(ExecutionEnded, status=status)


@only("stream")
def test_a_stream_that_breaks_off_fails_its_step(rig):
    def broken(*request):
        yield chunk({"content": "the"})
        raise ConnectionError("reset")

    agent = attached(Model())
    agent.model_backend.models[0]._run = broken

    with pytest.raises(ConnectionError):
        harness.run(agent, "go", stream=True)
    rig.one(StepFailed, error_type="ConnectionError")
    rig.one(ExecutionEnded, status="error")


@contextlib.asynccontextmanager
async def openai_model(*replies, hang=False):
    """CAMEL's real OpenAI backend, on a loopback server that streams these replies."""
    script, requests, leave = iter(replies), [], asyncio.Event()

    async def complete(request):
        requests.append(await request.json())
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for one in (chunk({"role": "assistant"}), *chunks(next(script))):
            await response.write(f"data: {one.model_dump_json(exclude_none=True)}\n\n".encode())
            if hang:
                await leave.wait()
                return response
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    async with Server(app) as server:
        model = OpenAIModel(
            "gpt-4o", {"stream": True}, api_key="none", url=str(server.make_url("")), token_counter=StubTokenCounter()
        )
        yield model, requests
        leave.set()


@only("stream", "astream")
async def test_a_real_client_streams_and_sends_the_nudge_last(rig):
    replies = [Reply(calls=[Call("search", id)]) for id in ("c1", "c2")]
    halfhalt.on(ToolCompleted, lambda event: rig.send("nudge", text=f"after {event.tool_call_id}"))
    async with openai_model(*replies, Reply("done")) as (model, requests):
        agent = ChatAgent(model=model, tools=[rig.tool()], stream_accumulate=False)
        attach(agent)
        await rig.run(agent)

    assert requests[2]["messages"][-1] == {"role": "user", "content": "after c2"}
    assert len(rig.of(StepCompleted, model="gpt-4o", input_tokens=11)) == 3
    rig.one(ExecutionEnded, response="done")


@only("astream")
async def test_a_cancel_breaks_into_a_silent_stream(rig):
    async with openai_model(Reply("never"), hang=True) as (model, requests):
        agent = ChatAgent(model=model, stream_accumulate=False)
        attachment, task = attach(agent), asyncio.create_task(rig.run(agent))
        await until(lambda: requests)
        attachment.cancel()

        with pytest.raises(ExecutionCancelled):
            await task
    rig.one(StepFailed, refused="cancelled")


@only("stream", "astream")
async def test_a_structured_stream_is_one_step(rig):
    class Answer(BaseModel):
        birds: int

    text = json.dumps({"birds": 2})
    async with openai_model(Reply(text)) as (model, _):
        agent = ChatAgent(model=model, stream_accumulate=True)
        attach(agent)
        if rig.is_async:
            message = (await (await agent.astep("count", Answer))).msg
        else:
            message = await asyncio.to_thread(lambda: agent.step("count", Answer).msg)

    assert message.parsed == Answer(birds=2)
    rig.one(StepCompleted, response=text, output_tokens=7)
    rig.one(ExecutionEnded, status="completed", response=text)


async def test_a_clone_stays_attached_with_its_own_toolkit_and_cancel_state(rig):
    notebook, ends = Notebook(), []
    agent = make_agent(Model(Call("write", "c1"), "done"), notebook.get_tools(), stop_event=threading.Event())
    attachment = attach(agent, name="scout", labels={"team": "a"}, kinds={"write": "write"}, session_id="chat-1")
    attachment.on(ExecutionEnded, ends.append)
    twin = agent.clone().clone()
    agent.stop_event.set()
    halfhalt.on(ToolStarted, lambda event: attachment.cancel())

    assert await rig.run(twin) == "done"
    rig.one(ToolCompleted, agent="scout", labels={"team": "a"}, kind="write", tool_call_id="c1", session_id=None)
    assert [end.status for end in ends] == ["completed"]
    assert (len(notebook.lines), len(twin.tool_dict["write"].func.__self__.lines)) == (0, 1)


@only("async")
async def test_a_workforces_pool_hands_out_attached_agents(rig):
    agent = make_agent(Model("done"))
    attach(agent, name="worker")
    await rig.run(await AgentPool(agent).get_agent())

    rig.one(ExecutionEnded, agent="worker", response="done")


@only("sync")
async def test_a_clone_can_keep_the_context(rig):
    agent = make_agent(Model("one", "two"))
    attach(agent, session_id="chat-1", correlation_id="req-1")
    with halfhalt.execution("outer") as outer:
        kept, fresh = clone(agent, keep_context=True), agent.clone()
    await rig.run(kept, "kept")
    await rig.run(fresh, "fresh")

    rig.one(ExecutionStarted, prompt="kept", parent_execution_id=outer.id, session_id="chat-1", correlation_id="req-1")
    rig.one(ExecutionStarted, prompt="fresh", parent_execution_id=None, session_id=None, correlation_id=None)


@pytest.mark.parametrize("with_memory", [False, True])
def test_a_clone_keeps_the_whole_configuration(with_memory):
    plain = {
        "summarize_threshold": 70,
        "token_limit": 5000,
        "output_language": "French",
        "max_iteration": 9,
        "tool_execution_timeout": 12.0,
        "mask_tool_output": True,
        "pause_event": threading.Event(),
        "prune_tool_calls_from_memory": True,
        "enable_snapshot_clean": True,
        "retry_attempts": 7,
        "retry_delay": 0.25,
        "step_timeout": 33.0,
        "on_request_usage": print,
        "stream_accumulate": True,
        "summary_window_ratio": 0.3,
    }
    other = {
        "system_message": BaseMessage.make_assistant_message("Scout", "Be brief."),
        "model": Scripted(Model()),
        "message_window_size": 4,
        "response_terminators": [ResponseWordsTerminator({"bye": 1})],
        "stop_event": threading.Event(),
    }
    camels_own = {"self", "agent_id", "memory", "tools", "external_tools", "toolkits_to_register_agent"}
    assert {*plain, *other, *camels_own, "scheduling_strategy"} == set(inspect.signature(ChatAgent.__init__).parameters)
    agent = ChatAgent(**plain, **other)

    def last(manager):
        return manager.models[-1]

    agent.add_model_scheduling_strategy("last", last)
    attach(agent)
    twin = agent.clone(with_memory)

    assert {name: getattr(twin, name if hasattr(twin, name) else f"_{name}") for name in plain} == plain
    assert (twin.role_name, attach(twin).agent, twin.memory._window_size) == ("Scout", "Scout", 4)
    assert twin.system_message.content.startswith("Be brief.")
    assert twin.model_backend.scheduling_strategy.__func__ is last
    assert twin.stop_event not in (None, agent.stop_event)
    assert twin.response_terminators[0] is not agent.response_terminators[0]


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


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/adapters/camel_loop.py"), run_name="__main__")

    lines = capsys.readouterr().out.splitlines()
    assert lines[-2].startswith("the model is told:")
    assert lines[-1] == "answer: There is no forecast for Atlantis."
