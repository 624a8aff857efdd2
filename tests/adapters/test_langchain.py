"""What is particular to LangChain's `create_agent`."""

import asyncio
import contextvars
import itertools

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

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
from halfhalt.adapters.langchain import attach
from halfhalt.testing.conformance import Call, Conformance, Model
from tests.adapters.harnesses.langchain import THREAD, ChatModel, agent_of, harness, invoke, question
from tests.adapters.rig import only, rig_in

QUICKLY = {"initial_delay": 0, "jitter": False}

rig = rig_in(harness, "sync", "async")


class TestConformance(Conformance):
    harness = harness


class Unavailable(ConnectionError):
    status_code = 503


def failing(times):
    count = itertools.count()

    def body(query):
        if next(count) < times:
            raise Unavailable("try later")
        return "found"

    return body


async def test_retry_middleware_makes_attempts_of_one_call(rig):
    middleware = [ToolRetryMiddleware(max_retries=3, **QUICKLY)]
    await rig.run(agent_of(Model(Call("search", "c1"), "done"), rig.tool(body=failing(2)), middleware=middleware))

    assert [(e.attempt, e.tool_call_id, e.status_code) for e in rig.of(Retry)] == [(2, "c1", 503), (3, "c1", 503)]
    rig.one(ToolCompleted, result="found", attempt=3)


async def test_an_error_that_middleware_turns_into_text_keeps_its_status(rig):
    middleware = [ToolRetryMiddleware(max_retries=1, **QUICKLY)]
    await rig.run(agent_of(Model(Call("search", "c1"), "done"), rig.tool(body=failing(9)), middleware=middleware))

    rig.one(ToolFailed, error_type="Unavailable", status_code=503, refused=None)


async def test_retry_middleware_does_not_retry_a_cancel(rig):
    rig.send_at(Retry, "cancel")
    middleware = [ToolRetryMiddleware(max_retries=9, **QUICKLY), ModelRetryMiddleware(**QUICKLY)]
    model = Model(Call("search", "c1"), "done")

    with pytest.raises(ExecutionCancelled):
        await rig.run(agent_of(model, rig.tool(body=failing(9)), middleware=middleware))
    assert (len(rig.ran), len(model.requests)) == (1, 1)


async def test_a_block_stops_the_attempts(rig):
    rig.send_at(Retry, "block", tool_name="search", text="enough of that")
    middleware = [ToolRetryMiddleware(max_retries=3, **QUICKLY)]
    model = Model(Call("search", "c1"), "done")
    await rig.run(agent_of(model, rig.tool(body=failing(9)), middleware=middleware))

    assert len(rig.ran) == 1
    assert "enough of that" in model.requests[1][-1].text
    rig.one(ToolFailed, refused="blocked")


async def test_a_nudge_outlasts_a_retried_model_call(rig):
    rig.send_at(ToolStarted, "nudge", text="think again")
    model = Model(Call("search", "c1"), Unavailable("busy"), "done")
    agent = agent_of(model, rig.tool(), middleware=[ModelRetryMiddleware(**QUICKLY)])
    state = await invoke(rig, agent, question())

    assert [request[-1].text for request in model.requests[1:]] == ["think again"] * 2
    assert "think again" not in str(state)
    rig.one(StepFailed, status_code=503)


async def test_an_interrupt_in_a_tool_waits_and_the_resumed_run_completes_the_call(rig):
    agent = agent_of(
        Model(Call("search", "c1"), "done"), rig.tool(body=lambda query: interrupt("ok?")), checkpointer=InMemorySaver()
    )
    assert "__interrupt__" in await invoke(rig, agent, question(), THREAD)
    await invoke(rig, agent, Command(resume="yes"), THREAD)

    first, second = (event.execution_id for event in rig.of(ExecutionEnded, status="completed", session_id="thread-1"))
    rig.one(Waiting, execution_id=first, on="person")
    rig.one(ToolFailed, execution_id=first, tool_call_id="c1", refused="deferred")
    rig.one(ToolCompleted, execution_id=second, tool_call_id="c1", result="yes")


@pytest.mark.parametrize("decision", ["approve", "reject"])
async def test_a_call_that_awaits_approval_is_deferred(rig, decision):
    options = {"middleware": [HumanInTheLoopMiddleware({"search": True})], "checkpointer": InMemorySaver()}
    agent = agent_of(Model(Call("search", "c1"), "done"), rig.tool(), **options)
    await invoke(rig, agent, question(), THREAD)
    await invoke(rig, agent, Command(resume={"decisions": [{"type": decision}]}), THREAD)

    assert [event.refused for event in rig.of(ToolFailed)] == ["deferred"]
    assert len(rig.of(ToolCompleted, tool_call_id="c1")) == len(rig.ran) == (decision == "approve")


async def test_a_breakpoint_is_waiting(rig):
    options = {"interrupt_before": ["tools"], "checkpointer": InMemorySaver()}
    await invoke(rig, agent_of(Model(Call("search", "c1")), rig.tool(), **options), question(), THREAD)

    rig.one(Waiting, on="person")


async def test_invalid_arguments_fail_the_call(rig):
    await rig.play(Model(Call("search", "c1", {"qery": "q"}), "done"), rig.tool())

    assert "query" in str(rig.one(ToolFailed, tool_call_id="c1", refused=None, args={"qery": "q"}).error)


async def test_arguments_that_are_not_json_fail_the_call(rig):
    class Garbled(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    reply = AIMessage("", invalid_tool_calls=[{"name": "search", "args": "{oops", "id": "c1", "error": "bad JSON"}])
    attach(agent := create_agent(Garbled(messages=iter([reply, "done"])), [rig.tool()]))
    await rig.run(agent)

    rig.one(ToolFailed, tool_call_id="c1", args="{oops", error="bad JSON")


async def test_a_structured_response_is_the_answer(rig):
    class Verdict(BaseModel):
        query: str

    await rig.run(agent_of(Model(Call("Verdict", "c1")), rig.tool(), response_format=ToolStrategy(Verdict)))

    assert rig.one(ExecutionEnded).response == Verdict(query="q")
    rig.one(ToolCompleted, tool_name="Verdict", tool_call_id="c1")


@only("sync")
@pytest.mark.parametrize("given", [list, lambda handlers: CallbackManager(handlers, handlers.copy())])
async def test_the_users_callbacks_and_middleware_are_kept(rig, given):
    seen = []

    class Theirs(BaseCallbackHandler):
        def on_tool_end(self, output, **more):
            seen.append(output.content)

    @wrap_tool_call
    def redact(request, handler):
        return handler(request).model_copy(update={"content": "[redacted]"})

    model, config = Model(Call("search", "c1"), "done"), {"callbacks": (callbacks := given([Theirs()]))}
    await invoke(rig, agent_of(model, rig.tool(), middleware=[redact]), question(), config)

    assert (seen, model.requests[1][-1].text) == (["found q"], "[redacted]")
    assert rig.one(ToolCompleted).result == "[redacted]"
    assert config == {"callbacks": callbacks}
    assert len(getattr(callbacks, "handlers", callbacks)) == 1


async def test_a_model_call_inside_a_tool_is_no_step(rig):
    ask = rig.tool(body=lambda query: ChatModel(script=Model("an idea")).invoke(query).text, sync=True)
    await rig.play(Model(Call("search", "c1"), "done"), ask)

    assert len(rig.of(StepStarted)) == 2


@only("async")
async def test_a_cancel_never_breaks_into_the_reader_of_a_stream(rig):
    read = []
    with pytest.raises(ExecutionCancelled):
        async for chunk in agent_of(Model(Call("search", "c1"), "done"), rig.tool()).astream(question()):
            assert halfhalt.current() is None
            rig.send("cancel")
            await asyncio.sleep(0.01)
            read.append(chunk)
    assert (len(read), rig.ran) == (1, [])


async def test_a_stream_that_is_closed_early_ends_as_cancelled(rig):
    agent = agent_of(Model(Call("search", "c1"), "done"), rig.tool())
    if rig.is_async:
        await anext(stream := agent.astream(question()))
        await stream.aclose()
    else:
        next(stream := agent.stream(question()))
        stream.close()

    rig.one(ExecutionEnded, status="cancelled", cancelled_by=None)


async def test_each_chunk_may_be_read_in_another_context(rig):
    agent = agent_of(Model(Call("search", "c1"), "done"), rig.tool())
    stream = (agent.astream if rig.is_async else agent.stream)(question())

    async def read():
        return await (anext(stream, None) if rig.is_async else asyncio.to_thread(next, stream, None))

    while await asyncio.create_task(read(), context=contextvars.Context()):
        pass
    assert (len(rig.of(StepCompleted)), len(rig.of(ToolCompleted))) == (2, 1)


@only("async")
async def test_events_batches_and_chains_are_watched(rig):
    agent = agent_of(Model(*[Call("search", "c1"), "done"] * 4), rig.tool())
    kinds = {event["event"] async for event in agent.astream_events(question())}
    await agent.abatch([question(), question()], {"max_concurrency": 1})
    await (question | agent).ainvoke("the question")

    assert {"on_chat_model_stream", "on_tool_end"} <= kinds
    assert len(rig.of(ExecutionEnded, response="done", parent_execution_id=None)) == len(rig.of(ToolCompleted)) == 4


@only("sync")
async def test_each_token_shows_that_the_step_is_alive(rig, monkeypatch):
    chunks = []
    monkeypatch.setattr(halfhalt.Step, "chunk", lambda step, text=None: chunks.append(step._state.step))
    list(agent_of(Model("done")).stream(question(), stream_mode="messages"))

    assert len(chunks) >= 2


async def test_other_graphs_and_models_are_left_alone(rig):
    agent_of(Model())
    plain = create_agent(ChatModel(script=Model(Call("search", "c1"), "done")), [rig.tool()])

    assert await rig.run(plain) == "done"
    assert not rig.events


@only("sync")
async def test_attaching_again_changes_the_options(rig):
    agent = agent_of(Model("done"))
    assert attach(agent, name="renamed") is attach(agent)
    await rig.run(agent)

    rig.one(ExecutionStarted, agent="renamed")
