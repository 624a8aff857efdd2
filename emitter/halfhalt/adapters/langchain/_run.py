"""One run of a graph."""

import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.types import Command

from halfhalt import ToolCall
from halfhalt.adapters import AgentRun, field

_BLOCK_ID = re.compile(r'"id": "lc_[0-9a-f-]{36}"(, )?')


class GraphRun(AgentRun):
    def __init__(self, agent: str, **options: Any) -> None:
        super().__init__(agent, **options)
        self.uses_tools = False
        self.garbled: dict[str, object] = {}
        """Calls whose arguments are not JSON, and so reach no tool, each with the parser's complaint."""
        self.tried: dict[ToolCall, Exception | None] = {}
        """The open calls whose tool has run, each with what it raised last."""
        self.results: dict[str, ToolMessage] = {}
        """Since the model's last reply. A node that is cancelled loses those of its finished calls."""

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
