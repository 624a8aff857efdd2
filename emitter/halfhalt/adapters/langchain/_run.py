"""One run of a graph."""

import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from halfhalt import ToolCall
from halfhalt.adapters import CANCELLED_TEXT, AgentRun, field

_BLOCK_ID = re.compile(r'"id": "lc_[0-9a-f-]{36}"(, )?')


class GraphRun(AgentRun):
    def __init__(self, agent: str, **options: Any) -> None:
        super().__init__(agent, **options)
        self.uses_tools = False
        self.garbled: dict[str, object] = {}
        """Calls whose arguments are not JSON, and so reach no tool, each with the parser's complaint."""
        self.tried: dict[ToolCall, Exception | None] = {}
        """The open calls whose tool has run, each with what it raised last."""
        self.tool_names: set[str] = set()
        """The tools that are known to run, as against those whose calls are a structured answer."""
        self.has_tool_node = self.has_structured_response = False
        self._state_messages: list[Any] | None = None
        self._request: list[Any] = []
        self._reply: list[Any] = []
        """The model's last, until a node is given a state that has it."""
        self.keep(self._history)

    def note_graph(self, graph: Any) -> None:
        self.has_structured_response |= "structured_response" in graph.channels
        for node in graph.nodes.values():
            if isinstance(node.bound, ToolNode):
                self.has_tool_node = True
                self.tool_names.update(node.bound.tools_by_name)

    def note_state(self, messages: object) -> None:
        if isinstance(messages, list) and messages and isinstance(messages[-1], BaseMessage):
            self._state_messages, self._reply = messages, []

    def note_request(self, messages: list[Any]) -> None:
        self._request = messages
        if self._state_messages is None:
            self._reply = []

    def note_reply(self, reply: Any) -> None:
        self._reply, self.results = [reply], {}

    def _history(self) -> list[Any]:
        """The state's messages, or in a graph that has none, the last request's."""
        messages = [*(self._state_messages or self._request), *self._reply]
        return [*messages, *self.missing_results(messages)]

    def missing_results(self, messages: object) -> list[ToolMessage]:
        return [
            self.results.get(call["id"])
            or ToolMessage(CANCELLED_TEXT, tool_call_id=call["id"], name=call["name"], status="error")
            for call in open_calls(messages)
        ]

    def settle(self, messages: Sequence[Any]) -> None:
        """Report the calls that a node or middleware has answered by itself since the model's last reply."""
        garbled, self.garbled = self.garbled, {}
        for id, complaint in garbled.items():
            self.answered(id, complaint, error=True)
        answers = []
        for message in reversed(messages if self.asked else ()):
            if isinstance(message, AIMessage):
                break
            if isinstance(message, ToolMessage):
                answers.append(message)
        for answer in reversed(answers):
            self.answered(answer.tool_call_id, seen(answer), error=answer.status == "error")


def open_calls(value: object) -> list[Any]:
    messages: list[Any] = value if isinstance(value, list) else []
    answered = set[str]()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return [call for call in message.tool_calls if call["id"] not in answered]
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return []


def seen(output: Any, call_id: str = "") -> Any:
    """What the model sees of a tool's output: no artifact, and none of the ids that LangChain makes up each time."""
    if isinstance(output, ToolMessage):
        return seen(output.content)
    if isinstance(output, str):  # a lone block is sent as its JSON
        return _BLOCK_ID.sub("", output)
    if isinstance(output, Command):  # what else it changes may be the progress
        update = dict(output.update) if isinstance(output.update, dict) else {"update": output.update}
        messages = update.pop("messages", [])
        listed = messages if isinstance(messages, list) else [messages]
        answers = [seen(message) for message in listed if field(message, "tool_call_id") == call_id] or messages
        return [answers, update, output.goto]
    if isinstance(output, list):
        parts = [seen(part, call_id) for part in output]
        is_text = any(field(part, "type") == "text" for part in output) and all(type(part) is str for part in parts)
        return "\n".join(parts) if is_text else parts
    if isinstance(output, dict) and "type" in output:
        block = {key: value for key, value in output.items() if not (key == "id" and str(value).startswith("lc_"))}
        return block["text"] if block.keys() == {"type", "text"} and block["type"] == "text" else block
    if isinstance(output, dict) and "tool_call_id" in output:
        return seen(output.get("content"))
    return output
