"""Reports stamina's retries, and has them pass the gate.

stamina's hooks are sync, also in async code. So the gate is awaited in its async sleep, which has no public seam.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from stamina.instrumentation import RetryDetails, get_on_retry_hooks, set_on_retry_hooks

from halfhalt import Cancelled
from halfhalt.adapters import install
from halfhalt.adapters.retries import aannounce, announce, attempt_after, let_out, on_event_loop
from halfhalt.driver import Attempt, Refused

__all__ = ["attach"]


def attach(*, strict: bool = False) -> None:
    """Attach to every stamina retry in this process. Call it after any `set_on_retry_hooks` of your own."""
    if not install({"stamina._core._smart_sleep": _sleep}, strict):
        return  # without it, a gate in async code would block the event loop
    # First, so that a refusal comes before any other hook's context manager is entered, or after each has exited.
    set_on_retry_hooks([_on_retry, *(hook for hook in get_on_retry_hooks() if hook is not _on_retry)])


class _BackOff:
    """stamina enters this before it sleeps, and exits it just before the next attempt."""

    def __init__(self, attempt: Attempt, announced: bool) -> None:
        self.attempt, self._announced = attempt, announced
        self.passed = False
        self.refusal: BaseException | None = None

    def __enter__(self) -> None:
        _back_off.set(self)

    def __exit__(self, *error: object) -> None:
        _back_off.set(None)
        if self.refusal:
            raise self.refusal
        if not self.passed:
            if not self._announced:
                announce(self.attempt)
            self.attempt.wait()


_back_off: ContextVar[_BackOff | None] = ContextVar("halfhalt_stamina", default=None)


def _on_retry(details: RetryDetails) -> _BackOff | None:
    let_out(details.caused_by)
    attempt = attempt_after(details.caused_by, details.retry_num + 1, "stamina", details.wait_for)
    if attempt is None:
        return None
    if is_sync := not on_event_loop():  # otherwise the async sleep may come, where the user's hooks can be awaited
        announce(attempt)
    return _BackOff(attempt, is_sync)


async def _sleep(sleep: Callable[[float], Awaitable[None]], _: None, delay: float) -> None:
    back_off = _back_off.get()
    if back_off is None:
        return await sleep(delay)
    _back_off.set(None)
    try:
        await aannounce(back_off.attempt)
        await sleep(delay)
        await back_off.attempt.await_()
    except (Cancelled, Refused) as refusal:
        back_off.refusal = refusal
    back_off.passed = True
    return None
