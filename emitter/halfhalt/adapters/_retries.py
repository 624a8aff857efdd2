"""What the hooks for retry libraries share. Each reports a retry before the back-off, and passes the gate after it."""

from halfhalt import _hooks
from halfhalt._context import current
from halfhalt._errors import Cancelled, ExecutionCancelled, Throttled, ToolBlocked
from halfhalt._execution import Execution

_FINAL = (Cancelled, ExecutionCancelled, Throttled, ToolBlocked)


def let_out(error: object) -> None:
    """Raise a refusal of ours, which an outer retry loop would take for one more failure."""
    if isinstance(error, _FINAL):
        raise error


class Attempt:
    """An attempt to come, which has been reported."""

    def __init__(self, run: Execution, *details: object) -> None:
        self._run = run
        self._due, self.gate = run._retry(run._current_work(), *details)

    def announce(self) -> None:
        """Run the user's `Retry` hooks, once. A cancelled run does not sit out its back-off."""
        due, self._due = self._due, None
        _hooks.run(due)
        self._run._check_cancel()

    async def aannounce(self) -> None:
        due, self._due = self._due, None
        await _hooks.arun(due)
        self._run._check_cancel()


def report(
    error: object, number: int, layer: str, delay: float | None, dependency: str | None = None
) -> Attempt | None:
    """None outside an execution."""
    run = current()
    return None if run is None or run._ended else Attempt(run, error, number, dependency, layer, delay)
