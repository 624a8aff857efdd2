"""Where the calling code is: in which execution, step or call, and whether a cancel may break into it there."""

import contextlib
import sys
import threading
from contextvars import ContextVar
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import FrameType
from typing import Any, Self

from halfhalt import _hooks
from halfhalt._host import loops, tasks
from halfhalt._state.run import Activity, Run

shielded: ContextVar[bool] = ContextVar("halfhalt_shielded", default=False)
_place: "ContextVar[Place | None]" = _hooks.place

_GENERATOR = CO_GENERATOR | CO_ASYNC_GENERATOR
_ASYNC = CO_COROUTINE | CO_ASYNC_GENERATOR
_ENTERS = frozenset(("__enter__", "__aenter__", "enter_context", "enter_async_context"))


class Place:
    """One stay of some code in a scope, or in none. The places around the calling code form a chain."""

    _outer: "Place | None" = None
    _canceller: tasks.Canceller = tasks.NO_TASK
    _earlier_canceller: tasks.Canceller | None = None
    _generator: FrameType | None = None
    _consumer: object = None

    def __init__(self, scope: Any, state: Activity | None) -> None:
        """Without `state`, the scope is only made current, and nothing breaks in."""
        self.scope, self._state = scope, state

    def __enter__(self) -> None:
        if self._state:
            check_cancel(self._state.run)
        self.arrive(sys._getframe(1), may_yield=False)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        raise_instead(self.leave(error), error)

    def arrive(self, frame: FrameType, may_yield: bool) -> Self:
        code, state = frame.f_code, self._state
        flags = code.co_flags
        if flags & _GENERATOR or code.co_name in _ENTERS:
            frame = _owner(frame)
            flags = frame.f_code.co_flags
        if may_yield and flags & _GENERATOR:
            self._generator, self._consumer = frame, loops.running_task() or threading.get_ident()
        elif flags & _ASYNC and state:
            self._canceller = tasks.canceller(state.shielded, code.co_name not in _ENTERS)
            if self._canceller is not tasks.NO_TASK:
                self._earlier_canceller, state.canceller = state.canceller, self._canceller
        self._outer = _place.get()
        _place.set(self)
        return self

    def leave(self, error: BaseException | None) -> BaseException | None:
        """Returns what to raise."""
        # A generator's block may close out of order, or in another context.
        inner = _place.get()
        if inner is self:
            _place.set(self._outer)
        else:
            while inner is not None and inner._outer is not self:
                inner = inner._outer
            if inner is not None:
                inner._outer = self._outer
        if self._consumer is None:
            self._outer = None
        self._generator = None
        if (state := self._state) is None:
            return error
        if self._canceller is tasks.NO_TASK and error is None:
            return state.outcome(None, False)
        if state.canceller is self._canceller:
            state.canceller = self._earlier_canceller
        return outcome_of(state, self._canceller, error)

    @staticmethod
    def here() -> "Place | None":
        place = _place.get()
        # A generator shares its consumer's context, so its blocks must be hidden while it is suspended.
        while place is not None and place._consumer is not None:
            running = place._generator is not None and place._generator.f_back is not None
            if running or place._consumer != (loops.running_task() or threading.get_ident()):
                break
            place = place._outer
        return place


def check_cancel(run: Run) -> None:
    if (cancel := run.cancel) and not shielded.get():
        raise tasks.cancel_error(cancel)


def outcome_of(state: Activity, canceller: tasks.Canceller, error: BaseException | None) -> BaseException | None:
    error, task_stopped, is_the_hosts = canceller.leave(error)
    return error if is_the_hosts else state.outcome(error, task_stopped)


def raise_instead(outcome: BaseException | None, error: BaseException | None) -> None:
    if outcome is not None and outcome is not error:
        raise outcome from error


def _owner(frame: FrameType) -> FrameType:
    """The frame whose code runs inside the block, past context managers that only wrap it."""
    while (back := frame.f_back) and (
        frame.f_code.co_name in _ENTERS
        or (
            frame.f_code.co_flags & _GENERATOR and back.f_code.co_name in _ENTERS and back.f_globals is vars(contextlib)
        )
    ):
        frame = back
    return frame
