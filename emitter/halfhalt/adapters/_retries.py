"""What the hooks for retry libraries share. Each reports a retry before the back-off, and passes the gate after it."""

from halfhalt import Cancelled, ExecutionCancelled, Throttled, ToolBlocked, current
from halfhalt.driver import Attempt, Refuse

_FINAL = (Cancelled, ExecutionCancelled, Throttled, ToolBlocked)


def let_out(error: object) -> None:
    """Raise a refusal of ours, which an outer retry loop would take for one more failure."""
    if isinstance(error, _FINAL):
        raise error


def attempt_after(
    error: object, number: int, layer: str, delay: float | None, dependency: str | None = None
) -> Attempt | None:
    """None outside an execution."""
    if (run := current()) is None or run.ended:
        return None
    return run.attempt(error, number=number, dependency=dependency, layer=layer, delay=delay)


def announce(attempt: Attempt) -> None:
    """Report it. A run that is cancelled, or whose hook refuses, does not sit out its back-off."""
    if isinstance(answer := attempt.begin(ask=False), Refuse):
        raise answer.error
    attempt.check_cancel()


async def aannounce(attempt: Attempt) -> None:
    if isinstance(answer := await attempt.abegin(ask=False), Refuse):
        raise answer.error
    attempt.check_cancel()
