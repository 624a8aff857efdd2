"""A LangGraph graph has no way out of its loop, so halfhalt nudges, blocks and then cancels it. No API key is needed.

pip install 'halfhalt[langchain]'
python examples/adapters/langgraph_loop.py
"""

import itertools

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import halfhalt
from halfhalt.adapters.langchain import attach


def forecast(city: str) -> str:
    """Look up the weather."""
    return f"No station matches {city!r}."


calls = ({"name": "forecast", "args": {"city": "Atlantis"}, "id": f"call-{number}"} for number in itertools.count(1))
model = GenericFakeChatModel(messages=(AIMessage("", tool_calls=[call]) for call in calls))

builder = StateGraph(MessagesState)
builder.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", ToolNode([forecast]))
builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
graph = builder.compile()

halfhalt.local()  # or halfhalt.connect(), with a daemon

attachment = attach(graph, name="forecaster")
attachment.on(halfhalt.ToolCompleted, lambda event: print(f"{event.tool_call_id}: {event.result}"))
attachment.on(halfhalt.ToolFailed, lambda event: print(f"{event.tool_call_id}: {event.refused}"))

try:
    graph.invoke({"messages": "Will it rain in Atlantis?"})
except halfhalt.ExecutionCancelled as cancelled:
    print("cancelled:", cancelled.reason)
