"""What is particular to graphs that are written by hand."""

import asyncio
import time
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.messages.content import create_image_block, create_text_block
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, interrupt

import halfhalt
from halfhalt import (
    ExecutionCancelled,
    ExecutionEnded,
    ExecutionStarted,
    StepCompleted,
    ToolCompleted,
    ToolStarted,
    Waiting,
)
from halfhalt.adapters import _approvals
from halfhalt.adapters.langchain import attach
from halfhalt.testing.conformance import Call, Conformance, Model, until
from tests.adapters.harnesses.langchain import THREAD, ChatModel, agent_of, harness, invoke, question
from tests.adapters.harnesses.langgraph import LangGraph
from tests.adapters.rig import only, rig_in

rig = rig_in(harness, "sync", "async")


class TestConformance(Conformance):
    harness = LangGraph()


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


async def test_a_tool_node_that_handles_errors_lets_a_block_and_a_cancel_through(rig):
    rig.send_at(ExecutionStarted, "block", tool_name="search", text="that was tried")
    halfhalt.on(ToolStarted, lambda event: event.tool_call_id == "c2" and rig.send("cancel"))
    model = Model(Call("search", "c1"), Call("search", "c2"), "done")
    tools = ToolNode([rig.tool()], handle_tool_errors=True).with_fallbacks([ToolNode([rig.tool()])])

    with pytest.raises(ExecutionCancelled):
        await rig.run(loop_of(thinker(model), tools))
    assert not rig.ran
    assert [request[-1].text for request in model.requests[1:]] == ["that was tried"]


@only("sync")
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


@only("sync")
async def test_a_tool_that_no_model_asked_for_is_never_refused(rig):
    rig.send_at(ExecutionStarted, "block", tool_name="search")
    attach(graph := graph_of(("look", lambda state: question(tool(rig.tool()).invoke({"query": "q"})))))

    assert await rig.run(graph) == "found q"
    assert not rig.of(ToolStarted)


@only("sync")
async def test_a_nudge_passes_by_a_model_that_only_summarises(rig):
    rig.send_at(ToolStarted, "nudge", text="think again")
    model, summariser = Model(Call("search", "c1"), "done"), Model("short", "short")

    def think(state):
        ChatModel(script=summariser).invoke("Summarise.")
        return thinker(model)(state)

    await rig.run(loop_of(think, ToolNode([rig.tool()])))
    assert [request[-1].text for request in summariser.requests] == ["Summarise."] * 2
    assert model.requests[1][-1].text == "think again"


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


@only("async")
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


@only("sync")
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


def cancelling(rig):
    """A tool that finishes for one query, and is cancelled for the others once it has."""

    def body(query):
        if query == "first":
            return "found first"
        while not rig.of(ToolCompleted):
            time.sleep(0.005)
        rig.send("cancel")
        return halfhalt.current().check_cancel()

    return rig.tool(body=body, sync=True)


BATCH = [Call("search", "c1", {"query": "first"}), Call("search", "c2")]


class Replaced(TypedDict):
    log: list


@pytest.mark.parametrize("shape", ["agent", "tool node", "no reducer", "subgraph"])
async def test_after_a_cancel_the_checkpoint_keeps_finished_results_and_the_thread_goes_on(rig, shape):
    model, saver, key = Model(BATCH, "done"), InMemorySaver(), "log" if shape == "no reducer" else "messages"
    if shape in ("agent", "subgraph"):
        graph = create_agent(ChatModel(script=model), [cancelling(rig)], checkpointer=shape == "subgraph" or saver)
        graph = graph_of(("inner", graph), checkpointer=saver) if shape == "subgraph" else graph
    else:
        kept = (lambda state: state[key]) if shape == "no reducer" else (lambda state: [])
        graph = StateGraph(Replaced if shape == "no reducer" else MessagesState)
        graph.add_node("think", lambda state: {key: [*kept(state), ChatModel(script=model).invoke(state[key])]})
        graph.add_node("tools", ToolNode([cancelling(rig)], messages_key=key)).add_edge("tools", "think")
        graph.add_conditional_edges("think", lambda state: "tools" if state[key][-1].tool_calls else END)
        graph = graph.add_edge(START, "think").compile(saver)
    attach(graph)
    with pytest.raises(ExecutionCancelled):
        await invoke(rig, graph, {key: [HumanMessage("the question")]}, THREAD)
    state = await invoke(rig, graph, None, THREAD)

    texts = [message.text for message in state[key]]
    assert texts == ["the question", "", "found first", "This call was cancelled.", "done"]
    assert len(rig.ran) == 2


@pytest.mark.parametrize("way", ["in the tool", "at a breakpoint", "leaving the stream", "in a subgraph"])
@only("sync")
async def test_every_kind_of_automatic_resume_keeps_the_count(rig, way, monkeypatch):
    monkeypatch.setattr(_approvals, "QUICKEST_PERSON", 60)
    halfhalt.local()
    model, stops = Model(Call("search", f"c{number}") for number in range(25)), way == "at a breakpoint"
    search = rig.tool(body=lambda query: "yes" if stops else interrupt("ok?"))
    if way == "in a subgraph":
        graph = graph_of(("inner", agent_of(model, search)), checkpointer=InMemorySaver())
    else:
        graph = agent_of(model, search, checkpointer=InMemorySaver(), interrupt_before=["tools"] if stops else None)

    given = question()
    with pytest.raises(ExecutionCancelled):
        for _ in range(25):
            for chunk in graph.stream(given, THREAD):
                if "__interrupt__" in chunk and way == "leaving the stream":
                    break
            given = None if stops else Command(resume="yes")
    assert len(rig.of(ExecutionStarted)) == 2


OUTPUTS = {
    "a lone block": lambda id: create_text_block("found"),
    "an image": lambda id: [create_text_block("found"), create_image_block(url="http://127.0.0.1/owl.png")],
    "an artifact": lambda id: ToolMessage("found", tool_call_id=id, id=id, artifact=id),
    "a command": lambda id: Command(update={"messages": [ToolMessage([create_text_block("found")], tool_call_id=id)]}),
    "a command with a dict": lambda id: Command(
        update={"messages": [{"role": "tool", "content": "found", "tool_call_id": id}]}
    ),
}


@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
@only("sync")
async def test_no_kind_of_output_looks_new_each_time(rig, output):
    search = rig.tool(body=lambda query: output(rig.of(ToolStarted)[-1].tool_call_id))
    await rig.play(Model(Call("search", "c1"), Call("search", "c2"), "done"), search)

    first, second = (event.result for event in rig.of(ToolCompleted))
    assert first == second
    assert "found" in str(first)


def test_a_graph_must_be_compiled():
    with pytest.raises(TypeError, match=r"compile\(\) returns, not StateGraph"):
        attach(StateGraph(MessagesState))
