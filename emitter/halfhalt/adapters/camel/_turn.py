"""One `step` or `astep` of an agent, and how the code that it runs finds it again."""

from typing import Any

from camel.agents import ChatAgent

from halfhalt._block import innermost
from halfhalt._work import Step
from halfhalt.adapters._attachment import Attachment
from halfhalt.adapters._watch import Watch

_TURN = "_camel_turn"


class Turn(Watch):
    def __init__(self, agent: ChatAgent, attachment: Attachment, **options: Any) -> None:
        super().__init__(attachment, **options)
        self.agent = agent
        self.model_error: Exception | None = None
        """Of the latest model call. When streaming, CAMEL keeps only its text."""
        self.has_answer = False
        """The latest reply is complete, and asks for no tool."""
        self.structured_step: Step | None = None
        """A streamed step whose chunks only CAMEL sees."""
        setattr(self.run, _TURN, self)


def current_turn() -> Turn | None:
    """The turn whose own loop is running: not in one of its tools, where another agent may be at work."""
    turn: Turn | None = getattr(innermost(), _TURN, None)
    return turn
