"""One run of a graph."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from halfhalt import ToolCall
from halfhalt.adapters import AgentRun


class GraphRun(AgentRun):
    def __init__(self, agent: str, **options: Any) -> None:
        super().__init__(agent, **options)
        self.uses_tools = False
        self.garbled: dict[str, object] = {}
        """Calls whose arguments are not JSON, and so reach no tool, each with the parser's complaint."""
        self.tried: dict[ToolCall, Exception | None] = {}
        """The open calls whose tool has run, each with what it raised last."""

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
            self.answered(answer.tool_call_id, answer.content, error=answer.status == "error")
