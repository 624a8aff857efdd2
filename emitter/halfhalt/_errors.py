"""What a command, or a hook's refusal, raises in the agent."""

import asyncio
from typing import Any


class Refused(Exception):
    """A step or call was stopped, and the run may go on. The message is written for the model."""

    refused = ""


class ToolBlocked(Refused):
    """A call was refused before it ran. A `ToolStarted` or `Retry` hook may raise this too."""

    refused = "blocked"


class ToolInterrupted(Refused):
    """A call was stopped while it ran."""

    refused = "interrupted"


class ReplyInterrupted(Refused):
    """A reply was cut while it streamed, because it had fallen into repeating itself."""

    refused = "interrupted"


class Throttled(Refused):
    """A throttle would hold a step, call or retry for longer than the execution's `max_wait`."""

    refused = "throttled"

    def __init__(self, retry_after: float) -> None:
        super().__init__(retry_after)
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"Throttled: try again in {self.retry_after:.1f} s."


class Cancelled(asyncio.CancelledError):
    """A cancel on its way out of the execution's block. `except Exception` does not catch it."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class ExecutionCancelled(Exception):
    """Raised from the block of the outermost execution that was cancelled."""

    def __init__(
        self,
        reason: str = "",
        execution_id: str = "",
        cause: str = "",
        messages: list[Any] | None = None,
        where: str = "",
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.execution_id = execution_id
        self.cause = cause
        """The detector's name, "operator", "agent" (a run's own `cancel()`), or "parent" (told only by its headers)."""
        self.messages = messages
        """The conversation so far, if the run was given it with `keep`."""
        self._where = where

    def __str__(self) -> str:
        return f"{self.reason} ({self._where})" if self._where else super().__str__()


class CannotAttach(RuntimeError):
    """With `strict=True`: a framework cannot be gated, so its agents would run unguarded."""


TOLD_TO_THE_MODEL = (Refused, ExecutionCancelled)
"""What fails a call and no more. An `ExecutionCancelled` there is a sub-agent's, and its parent goes on."""
