"""What is particular to LangChain and LangGraph."""

import asyncio
import contextvars
import itertools
import runpy
from pathlib import Path
from typing import TypedDict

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
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, interrupt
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
from tests.adapters.harness import Call, Model
from tests.adapters.harnesses.langchain import THREAD, ChatModel, harness, question
from tests.adapters.rig import Rig, until

EXAMPLES = Path(__file__).parents[2] / "examples" / "adapters"
QUICKLY = {"initial_delay": 0, "jitter": False}


@pytest.fixture(params=["sync", "async"])
def rig(request, events):
    rig = Rig(harness, request.param, events)
    yield rig
    rig.check_pairs()


only_async = pytest.mark.parametrize("rig", ["async"], indirect=True)
only_sync = pytest.mark.parametrize("rig", ["sync"], indirect=True)


def agent_of(model, *tools, **options):
    agent = create_agent(ChatModel(script=model), tools, **options)
    attach(agent)
    return agent


def graph_of(*nodes, state=MessagesState, **options):
    graph = StateGraph(state).add_sequence(nodes)
    return graph.add_edge(START, next(iter(graph.nodes))).compile(**options)


def loop_of(think, tools):
    graph = StateGraph(MessagesState).add_node("think", think).add_node("tools", tools)
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    attach(graph := graph.compile())
    return graph


def thinker(model):
    return lambda state: {"messages": [ChatModel(script=model).invoke(state["messages"])]}


async def invoke(rig, graph, input, config=None):
    return await (graph.ainvoke(input, config) if rig.is_async else asyncio.to_thread(graph.invoke, input, config))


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


async def test_an_interrupt_in_a_subgraph_fails_neither_execution(rig):
    inner = agent_of(Model(Call("search", "c1"), "done"), rig.tool(body=lambda query: interrupt("ok?")), name="inner")
    attach(outer := graph_of(("inner", inner), checkpointer=InMemorySaver()), name="outer")
    await invoke(rig, outer, question(), THREAD)
    state = await invoke(rig, outer, Command(resume="yes"), THREAD)

    assert state["messages"][-1].text == "done"
    assert [event.status for event in rig.of(ExecutionEnded)] == ["completed"] * 4
    assert [event.agent for event in rig.of(Waiting, on="person")] == ["inner", "outer"]
    assert len(rig.of(ExecutionStarted, agent="inner", depth=1)) == 2


async def test_a_hand_off_to_the_parent_graph_is_no_failure(rig):
    hand_off = rig.tool("hand_off", lambda query: Command(goto="after", graph=Command.PARENT))
    inner = agent_of(Model(Call("hand_off", "c1")), hand_off, name="inner")
    graph = StateGraph(MessagesState).add_node("inner", inner).add_node("after", lambda state: question("taken over"))
    attach(outer := graph.add_edge(START, "inner").compile())

    assert await rig.run(outer) == "taken over"
    assert [event.status for event in rig.of(ExecutionEnded)] == ["completed"] * 2
    rig.one(ToolCompleted, tool_call_id="c1")


async def test_an_unattached_subgraph_is_part_of_the_run(rig):
    inner = create_agent(ChatModel(script=Model(Call("search", "c1"), "done")), [rig.tool()])
    attach(outer := graph_of(("inner", inner)), name="outer")
    await rig.run(outer)

    rig.one(ExecutionStarted)
    rig.one(ToolCompleted, agent="outer", tool_call_id="c1")


async def test_the_parent_outlives_a_cancelled_sub_agent(rig):
    helper = await rig.build(Model(Call("search", "c2")), rig.tool(body=lambda query: str(halfhalt.current().cancel())))
    model = Model(Call("delegate", "c1"), "done")

    assert await rig.play(model, rig.tool("delegate", lambda query: rig.run_in_tool(helper, query))) == "done"
    assert "cancelled" in model.requests[1][-1].text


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


@only_sync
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


async def test_a_tool_node_that_handles_errors_lets_a_block_and_a_cancel_through(rig):
    rig.send_at(ExecutionStarted, "block", tool_name="search", text="that was tried")
    halfhalt.on(ToolStarted, lambda event: event.tool_call_id == "c2" and rig.send("cancel"))
    model = Model(Call("search", "c1"), Call("search", "c2"), "done")
    tools = ToolNode([rig.tool()], handle_tool_errors=True).with_fallbacks([ToolNode([rig.tool()])])

    with pytest.raises(ExecutionCancelled):
        await rig.run(loop_of(thinker(model), tools))
    assert not rig.ran
    assert [request[-1].text for request in model.requests[1:]] == ["that was tried"]


@only_sync
async def test_a_node_that_passes_the_whole_call_gets_a_message_for_a_refusal(rig):
    rig.send_at(ExecutionStarted, "block", tool_name="search", text="that was tried")
    search = tool(rig.tool())
    graph = loop_of(
        thinker(Model(Call("search", "c1"), "done")),
        lambda state: {"messages": [search.invoke(call) for call in state["messages"][-1].tool_calls]},
    )

    refusal = (await invoke(rig, graph, question()))["messages"][2]
    assert isinstance(refusal, ToolMessage)
    assert (refusal.tool_call_id, refusal.status, refusal.text) == ("c1", "error", "that was tried")


@only_sync
async def test_a_tool_that_no_model_asked_for_is_never_refused(rig):
    rig.send_at(ExecutionStarted, "block", tool_name="search")
    attach(graph := graph_of(("look", lambda state: question(tool(rig.tool()).invoke({"query": "q"})))))

    assert await rig.run(graph) == "found q"
    assert not rig.of(ToolStarted)


@only_sync
async def test_a_nudge_passes_by_a_model_that_only_summarises(rig):
    rig.send_at(ToolStarted, "nudge", text="think again")
    model, summariser = Model(Call("search", "c1"), "done"), Model("short", "short")

    def think(state):
        ChatModel(script=summariser).invoke("Summarise.")
        return thinker(model)(state)

    await rig.run(loop_of(think, ToolNode([rig.tool()])))
    assert [request[-1].text for request in summariser.requests] == ["Summarise."] * 2
    assert model.requests[1][-1].text == "think again"


async def test_a_model_call_inside_a_tool_is_no_step(rig):
    ask = rig.tool(body=lambda query: ChatModel(script=Model("an idea")).invoke(query).text, sync=True)
    await rig.play(Model(Call("search", "c1"), "done"), ask)

    assert len(rig.of(StepStarted)) == 2


class Count(TypedDict):
    count: int


async def test_a_cancel_stops_a_graph_with_no_model_at_its_next_node(rig):
    def add(state):
        if state["count"] == 3:
            rig.send("cancel")
        rig.ran.append(state["count"])
        return {"count": state["count"] + 1}

    graph = StateGraph(Count).add_node("add", add, retry_policy=RetryPolicy(retry_on=Exception))
    attach(graph := graph.add_edge(START, "add").add_edge("add", "add").compile())

    with pytest.raises(ExecutionCancelled):
        await invoke(rig, graph, {"count": 1})
    await until(lambda: rig.ran == [1, 2, 3])
    assert rig.one(ExecutionStarted).prompt == {"count": 1}


@only_async
@pytest.mark.parametrize("width", [1, 2])
async def test_a_cancel_breaks_into_async_nodes_and_leaves_the_callers_task_usable(rig, width):
    async def hang(state):
        rig.ran.append("hang")
        await asyncio.Event().wait()

    graph = StateGraph(Count)
    for name in "ab"[:width]:
        graph.add_node(name, hang).add_edge(START, name)
    attach(graph := graph.compile())

    async def caller():
        with pytest.raises(ExecutionCancelled):
            await graph.ainvoke({"count": 0})
        await asyncio.sleep(0)
        return asyncio.current_task().cancelling()

    running = asyncio.create_task(caller())
    await until(lambda: len(rig.ran) == width)
    rig.send("cancel")
    assert await running == 0


@only_async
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


@only_async
async def test_events_batches_and_chains_are_watched(rig):
    agent = agent_of(Model(*[Call("search", "c1"), "done"] * 4), rig.tool())
    kinds = {event["event"] async for event in agent.astream_events(question())}
    await agent.abatch([question(), question()], {"max_concurrency": 1})
    await (question | agent).ainvoke("the question")

    assert {"on_chat_model_stream", "on_tool_end"} <= kinds
    assert len(rig.of(ExecutionEnded, response="done", parent_execution_id=None)) == len(rig.of(ToolCompleted)) == 4


@only_sync
async def test_each_token_shows_that_the_step_is_alive(rig, monkeypatch):
    chunks = []
    monkeypatch.setattr(halfhalt.Step, "chunk", lambda step: chunks.append(step._step))
    list(agent_of(Model("done")).stream(question(), stream_mode="messages"))

    assert len(chunks) >= 2


@only_sync
async def test_the_functional_api_is_watched(rig):
    @task
    def think(prompt):
        return ChatModel(script=Model("done")).invoke(prompt).text

    @entrypoint()
    def flow(prompt):
        return think(prompt).result()

    attach(flow, name="flow")
    assert await invoke(rig, flow, "the question") == "done"
    rig.one(StepCompleted, agent="flow")
    rig.one(ExecutionEnded, response="done")


async def test_other_graphs_and_models_are_left_alone(rig):
    agent_of(Model())
    plain = create_agent(ChatModel(script=Model(Call("search", "c1"), "done")), [rig.tool()])

    assert await rig.run(plain) == "done"
    assert not rig.events


@only_sync
async def test_attaching_again_changes_the_options(rig):
    agent = agent_of(Model("done"))
    assert attach(agent, name="renamed") is attach(agent)
    await rig.run(agent)

    rig.one(ExecutionStarted, agent="renamed")


def test_a_graph_must_be_compiled():
    with pytest.raises(TypeError, match=r"compile\(\) returns, not StateGraph"):
        attach(StateGraph(MessagesState))


async def test_a_decorated_tool_keeps_its_kind(rig):
    await rig.play(Model(Call("search", "c1"), "done"), halfhalt.tool(kind="write", deadline=9)(rig.tool()))

    rig.one(ToolStarted, kind="write", deadline=9)


def test_the_example(capsys):
    runpy.run_path(str(EXAMPLES / "langchain_loop.py"), run_name="__main__")

    *_, told, answer = capsys.readouterr().out.splitlines()
    assert told.startswith("the model is told:")
    assert answer == "answer: There is no forecast for Atlantis."


def test_the_example_of_a_plain_graph(capsys):
    runpy.run_path(str(EXAMPLES / "langgraph_loop.py"), run_name="__main__")

    lines = capsys.readouterr().out.splitlines()
    assert any(line.endswith(": blocked") for line in lines)
    assert lines[-1].startswith("cancelled:")
