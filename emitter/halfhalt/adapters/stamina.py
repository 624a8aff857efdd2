"""Reports stamina's retries, and has them pass the gate.

stamina's hooks are sync, also in async code. So the gate is awaited in its async sleep, which has no public seam.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial

from stamina import _core
from stamina.instrumentation import RetryDetails, get_on_retry_hooks, set_on_retry_hooks

from halfhalt._errors import Cancelled, Refused
from halfhalt.adapters._retries import Attempt, let_out, report

__all__ = ["attach"]


def attach() -> None:
    """Attach to every stamina retry in this process. Call it after any `set_on_retry_hooks` of your own."""
    # First, so that a refusal comes before any other hook's context manager is entered, or after each has exited.
    set_on_retry_hooks([_on_retry, *(hook for hook in get_on_retry_hooks() if hook is not _on_retry)])
    sleep = getattr(_core, "_smart_sleep", None)
    if sleep and not _is_ours(sleep):
        _core._smart_sleep = partial(_sleep, sleep)


def _is_ours(sleep: object) -> bool:
    return isinstance(sleep, partial) and sleep.func is _sleep


class _BackOff:
    """stamina enters this before it sleeps, and exits it just before the next attempt."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.passed = False
        self.refusal: BaseException | None = None

    def __enter__(self) -> None:
        _back_off.set(self)

    def __exit__(self, *error: object) -> None:
        _back_off.set(None)
        if self.refusal:
            raise self.refusal
        if not self.passed:
            self.attempt.announce()
            if asyncio._get_running_loop() and not _is_ours(getattr(_core, "_smart_sleep", None)):
                self.attempt.gate._look()  # this may be async code, which can be refused but must not be held
            else:
                self.attempt.gate.wait()


_back_off: ContextVar[_BackOff | None] = ContextVar("halfhalt_stamina", default=None)


def _on_retry(details: RetryDetails) -> _BackOff | None:
    let_out(details.caused_by)
    attempt = report(details.caused_by, details.retry_num + 1, "stamina", details.wait_for)
    if attempt is None:
        return None
    if not asyncio._get_running_loop():  # otherwise the async sleep may come, where the user's hooks can be awaited
        attempt.announce()
    return _BackOff(attempt)


async def _sleep(sleep: Callable[[float], Awaitable[None]], delay: float) -> None:
    back_off = _back_off.get()
    if back_off is None:
        return await sleep(delay)
    _back_off.set(None)
    try:
        await back_off.attempt.aannounce()
        await sleep(delay)
        await back_off.attempt.gate.await_()
    except (Cancelled, Refused) as refusal:
        back_off.refusal = refusal
    back_off.passed = True
    return None
