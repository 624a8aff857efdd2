"""What is particular to Pydantic AI."""

import asyncio
import copy

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext, Tool
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    RetryModelRequest,
    RunCancelled,
    SkipToolExecution,
    UnexpectedModelBehavior,
    UserError,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import FunctionToolset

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
    Waiting,
)
from halfhalt.adapters.pydantic_ai import attach
from halfhalt.testing.conformance import Call, Conformance, Model, until
from tests.adapters.harnesses.pydantic_ai import Scripted, harness
from tests.adapters.harnesses.pydantic_ai_events import PydanticAIEvents
from tests.adapters.rig import only, rig_in

DEFERS = {"output_type": [str, DeferredToolRequests]}

rig = rig_in(harness, "async", "astream")


class TestConformance(Conformance):
    harness = harness


class TestConformanceOfEvents(Conformance):
    harness = PydanticAIEvents()


def agent_of(model, *tools, **options):
    agent = Agent(Scripted(model) if isinstance(model, Model) else model, tools=tools, **options)
    attach(agent)
    return agent


def raising(error):
    def body(query):
        raise error

    return body


@only("async")
async def test_attaching_streams_nothing_and_stores_no_nudge(rig):
    rig.send_at(ToolStarted, "nudge", text="think again")
    agent = agent_of(model := Model(Call("search", "c1"), "done"), rig.tool())
    result = await agent.run("go")

    assert model.requests[1][-1].text == "think again"
    assert b"think again" not in result.all_messages_json()
    assert agent.model.streamed == 0


async def test_invalid_arguments_fail_each_call_until_the_retries_are_spent(rig):
    with pytest.raises(UnexpectedModelBehavior):
        await rig.play(Model(Call("search", "c1", {"qery": 1}), Call("search", "c2", {"qery": 1})), rig.tool())

    assert [event.tool_call_id for event in rig.of(ToolFailed, error_type="ValidationError")] == ["c1", "c2"]


async def test_an_unknown_tool_fails_each_call_until_the_retries_are_spent(rig):
    with pytest.raises(UnexpectedModelBehavior):
        await rig.play(Model(Call("serch", "c1"), Call("serch", "c2")), rig.tool())

    assert [(event.tool_call_id, event.step) for event in rig.of(ToolFailed)] == [("c1", 1), ("c2", 2)]


async def test_a_model_retry_fails_the_call(rig):
    model = Model(Call("search", "c1"), "done")
    await rig.play(model, rig.tool(body=raising(ModelRetry("be specific"))))

    assert "be specific" in str(rig.one(ToolFailed, refused=None).error)
    assert "be specific" in model.requests[1][-1].text


@pytest.mark.parametrize("signal", [ApprovalRequired, CallDeferred])
async def test_a_tool_that_defers_is_waiting(rig, signal):
    assert isinstance(
        await rig.play(Model(Call("search", "c1")), rig.tool(body=raising(signal()))), DeferredToolRequests
    )

    rig.one(Waiting, on="person")
    assert [event.refused for event in rig.of(ToolFailed)] == ["deferred"]


@only("async")
async def test_a_run_resumes_after_an_approval(rig):
    agent = agent_of(Model(Call("search", "c1"), "done"), Tool(rig.tool(), requires_approval=True), **DEFERS)
    history = (await agent.run("go", conversation_id="chat-7")).all_messages()
    await agent.run(message_history=history, deferred_tool_results=DeferredToolResults(approvals={"c1": True}))

    first, second = (event.execution_id for event in rig.of(ExecutionEnded, status="completed"))
    rig.one(ToolFailed, execution_id=first, tool_call_id="c1", refused="deferred", session_id="chat-7")
    rig.one(ToolCompleted, execution_id=second, tool_call_id="c1")


async def test_a_handler_that_asks_a_person_is_waiting_until_it_answers(rig):
    async def ask(ctx, requests):
        assert rig.of(Waiting)[-1].on == "person"
        return DeferredToolResults(approvals={"c1": True})

    tool = Tool(rig.tool(), requires_approval=True)
    agent = agent_of(Model(Call("search", "c1"), "done"), tool, capabilities=[HandleDeferredToolCalls(ask)])

    assert await rig.run(agent) == "done"
    assert [event.on for event in rig.of(Waiting)] == ["person", None]
    rig.one(ToolCompleted, tool_call_id="c1")


async def test_an_approval_that_nothing_can_give_is_still_the_frameworks_error(rig):
    with pytest.raises(UserError, match="DeferredToolRequests"):
        await rig.run(agent_of(Model(Call("search", "c1")), Tool(rig.tool(), requires_approval=True)))


@only("async")
async def test_the_users_capabilities_are_kept(rig):
    seen, own, for_one_run = [], Hooks(), Hooks()

    @own.on.before_tool_execute
    async def cached(ctx, *, call, tool_def, args):
        raise SkipToolExecution("from the cache")

    @for_one_run.on.before_model_request
    async def count(ctx, request_context):
        seen.append(ctx.run_step)
        return request_context

    agent = agent_of(Model(Call("search", "c1"), "done"), rig.tool(), capabilities=[own])
    await agent.run("go", capabilities=[for_one_run])

    assert (seen, rig.ran) == ([1, 2], [])
    rig.one(ToolCompleted, result="from the cache")


@only("async")
async def test_a_capability_that_retries_the_model_is_reported(rig):
    rig.send_at(ExecutionStarted, "nudge", text="think again")
    hooks = Hooks()

    @hooks.on.model_request_error
    async def again(ctx, *, request_context, error):
        raise RetryModelRequest

    await rig.run(agent_of(model := Model(ConnectionError("reset"), "done"), capabilities=[hooks]))

    rig.one(Retry, attempt=2, layer="pydantic-ai", dependency="scripted")
    rig.one(StepCompleted, attempt=2)
    assert [[message.text for message in request[1:]] for request in model.requests] == [["think again"]] * 2


async def test_a_toolsets_tools_are_blocked(rig):
    rig.send_at(ExecutionStarted, "block", tool_name="kb_search")
    toolset = FunctionToolset([rig.tool()]).prefixed("kb")

    assert await rig.run(agent_of(Model(Call("kb_search", "c1"), "done"), toolsets=[toolset])) == "done"
    rig.one(ToolFailed, refused="blocked")


async def test_an_output_tool_is_a_call_and_its_value_the_answer(rig):
    class Verdict(BaseModel):
        query: str

    assert await rig.run(agent_of(Model(Call("final_result", "c1")), output_type=Verdict)) == Verdict(query="q")
    assert rig.one(ExecutionEnded).response == Verdict(query="q")
    rig.one(ToolCompleted, tool_call_id="c1")


@pytest.mark.parametrize("way", ["text", "events"])
@only("async")
async def test_each_chunk_shows_that_the_step_is_alive(rig, way, monkeypatch):
    chunks = []
    monkeypatch.setattr(halfhalt.Step, "chunk", lambda step: chunks.append(step))
    agent = agent_of(Model("a long answer"))
    if way == "text":
        async with agent.run_stream("go") as result:
            [text async for text in result.stream_text(debounce_by=None)]
    else:
        async with agent.run_stream_events("go") as stream:
            [event async for event in stream]

    assert len(chunks) >= len("a long answer")
    rig.one(ExecutionEnded, status="completed", response="a long answer")


@only("async")
async def test_a_stream_that_breaks_fails_the_step(rig):
    async def breaks(messages, info):
        yield "so far"
        raise ConnectionError("reset")

    with pytest.raises(ConnectionError):
        async with agent_of(FunctionModel(stream_function=breaks)).run_stream("go") as result:
            await result.get_output()
    rig.one(StepFailed, refused=None, error_type="ConnectionError")


@only("async")
@pytest.mark.parametrize("hangs", ["tool", "model"])
async def test_a_cancel_reaches_a_run_that_a_generator_streams(rig, hangs):
    async def never_ends(messages, info):
        yield "so far"
        rig.ran.append("model")
        await asyncio.Event().wait()

    model = Model(Call("search", "c1")) if hangs == "tool" else FunctionModel(stream_function=never_ends)
    agent = agent_of(model, rig.tool(body=lambda query: asyncio.Event().wait()))

    async def response():
        async with agent.run_stream("go") as result:
            async for text in result.stream_text():
                yield text

    async def serve():
        return [text async for text in response()]

    task = asyncio.create_task(serve())
    await until(lambda: rig.ran)
    rig.send("cancel")
    with pytest.raises(ExecutionCancelled):
        await task


@only("async")
async def test_a_cancel_reaches_the_reader_of_events(rig):
    rig.send_at(ToolStarted, "cancel")
    with pytest.raises(ExecutionCancelled):
        async with agent_of(Model(Call("search", "c1")), rig.tool()).run_stream_events("go") as stream:
            [event async for event in stream]


async def test_the_frameworks_own_cancel_ends_the_run_as_cancelled(rig):
    agent = agent_of(Model(Call("stop", "c1"), "done"))

    @agent.tool
    async def stop(ctx: RunContext, query: str) -> str:
        ctx.cancel()
        return await asyncio.Event().wait()

    with pytest.raises(RunCancelled):
        await rig.run(agent)
    rig.one(ExecutionEnded, status="cancelled", cancelled_by=None)


@only("async")
async def test_the_inferred_name_is_kept(rig):
    forecaster, walker = agent_of(Model("done")), agent_of(Model("done"))
    await forecaster.run("go")
    async with walker.iter("go") as run:
        [node async for node in run]

    assert (forecaster.name, walker.name) == ("forecaster", "walker")
    rig.one(ExecutionEnded, agent="forecaster")
    assert len(rig.of(ExecutionEnded, response="done")) == 2


@only("async")
async def test_copies_wrappers_and_overrides_stay_attached(rig):
    agent = agent_of(Model("one", "two"))
    await copy.copy(agent).run("go")
    await WrapperAgent(agent).run("go")
    with agent.override(model=Scripted(Model("three")), capabilities=[]):
        await agent.run("go")

    assert [event.response for event in rig.of(StepCompleted)] == ["one", "two", "three"]


def test_a_wrapper_cannot_be_attached():
    with pytest.raises(TypeError, match="not WrapperAgent"):
        attach(WrapperAgent(Agent()))
