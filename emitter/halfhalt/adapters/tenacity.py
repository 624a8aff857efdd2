"""Reports tenacity's retries, and has them pass the gate."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tenacity import AsyncRetrying, BaseRetrying, RetryCallState

from halfhalt.adapters.retries import aannounce, announce, attempt_after, let_out
from halfhalt.driver import Attempt

__all__ = ["attach"]

T = TypeVar("T")
_Callback = Callable[[RetryCallState], Any] | None
_ATTEMPT = "_halfhalt_attempt"


def attach(target: T, *, layer: str = "tenacity", dependency: str | None = None) -> T:
    """Attach to a function that has `@retry`, or to a `Retrying` or `AsyncRetrying`, and return it.

    Where one tenacity loop runs inside another, give each a `layer` of its own.
    """
    retrying: Any = target if isinstance(target, BaseRetrying) else getattr(target, "retry", None)
    if not issubclass(type(retrying), BaseRetrying):
        raise TypeError(
            f"attach needs a function that has tenacity's @retry, or a Retrying, not {type(target).__name__}; "
            "as a decorator it goes above @retry"
        )
    is_async = isinstance(retrying, AsyncRetrying)
    before, before_sleep = (_abefore, _abefore_sleep) if is_async else (_before, _before_sleep)
    retrying.after = partial(_aafter if is_async else _after, _users(retrying.after))
    retrying.before_sleep = partial(before_sleep, _users(retrying.before_sleep), layer, dependency)
    retrying.before = partial(before, _users(retrying.before))
    return target


def _users(callback: Any) -> Any:
    """The user's own callback, also if we are attached already."""
    ours = isinstance(callback, partial) and getattr(callback.func, "__module__", None) == __name__
    return callback.args[0] if ours else callback


def _call(own: _Callback, state: RetryCallState) -> object:
    return None if own is None else own(state)


async def _acall(own: _Callback, state: RetryCallState) -> None:
    if inspect.isawaitable(result := _call(own, state)):
        await result


def _report(state: RetryCallState, layer: str, dependency: str | None) -> Attempt | None:
    last = state.outcome
    outcome = last and (last.exception() if last.failed else last.result())
    attempt = attempt_after(outcome, state.attempt_number + 1, layer, state.upcoming_sleep, dependency)
    setattr(state, _ATTEMPT, attempt)
    return attempt


# tenacity calls `after` for each outcome that it would retry, before it gives up and wraps that in a RetryError.
def _after(own: _Callback, state: RetryCallState) -> None:
    let_out(state.outcome and state.outcome.exception())
    _call(own, state)


async def _aafter(own: _Callback, state: RetryCallState) -> None:
    let_out(state.outcome and state.outcome.exception())
    await _acall(own, state)


def _before_sleep(own: _Callback, layer: str, dependency: str | None, state: RetryCallState) -> None:
    _call(own, state)
    if attempt := _report(state, layer, dependency):
        announce(attempt)


async def _abefore_sleep(own: _Callback, layer: str, dependency: str | None, state: RetryCallState) -> None:
    await _acall(own, state)
    if attempt := _report(state, layer, dependency):
        await aannounce(attempt)


def _before(own: _Callback, state: RetryCallState) -> None:
    if attempt := vars(state).pop(_ATTEMPT, None):
        attempt.wait()
    _call(own, state)


async def _abefore(own: _Callback, state: RetryCallState) -> None:
    if attempt := vars(state).pop(_ATTEMPT, None):
        await attempt.await_()
    await _acall(own, state)
