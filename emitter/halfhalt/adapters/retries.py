"""The parts of an adapter for a retry library. It reports a retry before the back-off, and passes the gate after it."""

from halfhalt import Cancelled, ExecutionCancelled, Throttled, ToolBlocked, current
from halfhalt._failures import failure_in
from halfhalt._host.loops import running_loop
from halfhalt.driver import Attempt, Refuse

__all__ = ["aannounce", "announce", "attempt_after", "let_out", "on_event_loop"]

_FINAL = (Cancelled, ExecutionCancelled, Throttled, ToolBlocked)


def on_event_loop() -> bool:
    """Whether asyncio or trio is running this thread. A library may call the same sync hook from async code."""
    return running_loop() is not None


def let_out(error: object) -> None:
    """Raise a refusal of ours, which an outer retry loop would take for one more failure."""
    if isinstance(error, _FINAL):
        raise error


def attempt_after(
    outcome: object, number: int, layer: str, delay: float | None, dependency: str | None = None
) -> Attempt | None:
    """The attempt that follows `outcome`, or None outside an execution.

    The outcome is an exception or a result. Of results, only an HTTP response with an error status is a failure.
    """
    if (run := current()) is None or run.ended:
        return None
    error = outcome if issubclass(type(outcome), BaseException) else failure_in(outcome)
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
