"""One `step` or `astep` of an agent."""

from typing import Any, Self

from camel.agents import ChatAgent

from halfhalt.adapters import AgentRun


class ChatRun(AgentRun):
    chat: ChatAgent
    model_error: Exception | None = None
    """Of the latest model call. When streaming, CAMEL keeps only its text."""
    has_answer = False
    """The latest reply is complete, and asks for no tool."""
    reply: Any = None
    """The step of the latest model call."""

    @classmethod
    def of(cls, agent: ChatAgent) -> Self | None:
        """The agent's run, if its own loop is calling: not one of its tools, where another agent may be at work."""
        run = cls.here()
        return run if run and run.chat is agent else None
