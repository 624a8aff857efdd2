"""What a gate says to an execution, step, call or retry that wants to begin."""

from dataclasses import dataclass

from halfhalt._errors import ExecutionCancelled, Refused


@dataclass(frozen=True)
class GoOn:
    """Do the work."""


@dataclass(frozen=True)
class Wait:
    """Ask again in `seconds`, or sooner: a command may end the wait early."""

    on: str
    """pause, throttle, or verdict (half a second at most, to hear whether a command is coming)."""
    seconds: float


@dataclass(frozen=True)
class Refuse:
    """Do not do the work. Give the model `text` as its result, and end it with `error`. The run goes on."""

    error: Refused

    @property
    def text(self) -> str:
        return refusal_text(self.error)


@dataclass(frozen=True, eq=False)
class Stop:
    """The run is cancelled. An interrupt is the same thing for one call."""

    by: str
    """The command's id, or "agent"."""
    reason: str
    cause: str = "agent"
    """As on `ExecutionCancelled`."""


Answer = GoOn | Wait | Refuse | Stop
GO_ON = GoOn()


def refusal_text(refusal: BaseException) -> str:
    """What the model should read in place of a result."""
    return (refusal.reason if isinstance(refusal, ExecutionCancelled) else str(refusal)) or "This call was refused."
