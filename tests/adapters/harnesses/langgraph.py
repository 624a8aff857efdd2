"""A graph written by hand, whose nodes call the model and the tools themselves and pass no `tool_call_id`."""

import asyncio

from langchain_core.messages import ToolMessage, message_chunk_to_message
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import interrupt

from tests.adapters.harnesses.langchain import THREAD, ChatModel, LangChain


class LangGraph(LangChain):
    def build(self, model, tools, approve=(), remember=False):
        tools = {fn.__name__: tool(fn) for fn in tools}
        chat = ChatModel(script=model).bind_tools(tools.values())

        def think(state):
            first, *rest = chat.stream(state["messages"])
            return {"messages": [message_chunk_to_message(first + rest)]}

        async def athink(state):
            first, *rest = [chunk async for chunk in chat.astream(state["messages"])]
            return {"messages": [message_chunk_to_message(first + rest)]}

        def approved(state):
            calls = state["messages"][-1].tool_calls
            if any(call["name"] in approve for call in calls):
                interrupt("may I?")
            return calls

        def unknown(call):
            return ToolMessage("no such tool", tool_call_id=call["id"], status="error")

        def answer(call):
            if call["name"] not in tools:
                return unknown(call)
            return ToolMessage(tools[call["name"]].invoke(call["args"]), tool_call_id=call["id"])

        async def aanswer(call):
            if call["name"] not in tools:
                return unknown(call)
            return ToolMessage(await tools[call["name"]].ainvoke(call["args"]), tool_call_id=call["id"])

        def act(state):
            return {"messages": [answer(call) for call in approved(state)]}

        async def aact(state):
            return {"messages": await asyncio.gather(*map(aanswer, approved(state)))}

        graph = StateGraph(MessagesState)
        graph.add_node("think", RunnableLambda(think, athink)).add_node("tools", RunnableLambda(act, aact))
        graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
        return graph.compile(InMemorySaver()).with_config(THREAD) if approve or remember else graph.compile()


harness = LangGraph()
