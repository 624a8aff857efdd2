"""The `with` block of an execution, step or call: it is the current context, and its task can be stopped.

Adapters whose framework reports start and end separately skip the block, and call `_begin`, `_gate` and `_end`.
"""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Self

from halfhalt import _hooks
from halfhalt._errors import Cancelled

if TYPE_CHECKING:
    from halfhalt._execution import Execution

Task = asyncio.Task[Any]

current_block: ContextVar["Block | None"] = ContextVar("halfhalt_block", default=None)
shielded: ContextVar[bool] = ContextVar("halfhalt_shielded", default=False)
shielded_tasks: dict[Task, list[Callable[[], None]]] = {}
"""Tasks inside `shield()`, each with the stops that wait for it to come out."""

_GENERATOR = CO_GENERATOR | CO_ASYNC_GENERATOR
_ENTERS = frozenset(("__enter__", "__aenter__", "enter_context", "enter_async_context"))


class _Token(str):
    """The message of a `Task.cancel` that is ours."""


class Stop:
    """A cancel or an interrupt."""

    __slots__ = ("by", "reason", "told")

    def __init__(self, by: str, reason: str) -> None:
        self.by = by
        self.reason = reason
        self.told: set[Task | None] = set()
        """Tasks that know. Cancelling one of them again would break into its clean-up."""

    def as_error(self) -> Cancelled:
        self.told.add(running_task())
        return Cancelled(self.reason)


def running_task() -> Task | None:
    loop = asyncio._get_running_loop()
    return asyncio.current_task(loop) if loop else None


def innermost() -> "Block | None":
    """The block that the calling code is in."""
    block = current_block.get()
    # A generator shares its consumer's context, so its blocks must be hidden while it is suspended.
    while block is not None and block._consumer is not None:
        running = block._generator is not None and block._generator.f_back is not None
        if running or block._consumer != (running_task() or threading.get_ident()):
            break
        block = block._outer
    return block


class Block:
    __slots__ = ("_cancels", "_cancels_at_stop", "_consumer", "_generator", "_outer", "_task")

    def __init__(self) -> None:
        self._task: Task | None = None
        self._cancels = 0
        self._cancels_at_stop: int | None = None
        self._outer: Block | None = None
        self._generator: FrameType | None = None
        self._consumer: object = None

    @property
    def _execution(self) -> "Execution":
        raise NotImplementedError

    def _open(self) -> _hooks.Due | None:
        """Begin, and send the start event."""
        raise NotImplementedError

    def _gate(self) -> None:
        raise NotImplementedError

    async def _agate(self) -> None:
        raise NotImplementedError

    def _close(self, error: BaseException | None, refused: str | None = None) -> _hooks.Due | None:
        """End, and send the end event, unless that is done."""
        raise NotImplementedError

    def _outcome(self, error: BaseException | None, task_stopped: bool) -> BaseException | None:
        """What the block raises, given what its body raised."""
        raise NotImplementedError

    def _begin(self) -> None:
        """Start without a block. `_end` must follow, also if this or the gate raises."""
        _hooks.run(self._open())

    async def _abegin(self) -> None:
        await _hooks.arun(self._open())

    def _end(self, error: BaseException | None = None, refused: str | None = None) -> None:
        """End without a block; only the first end counts. `refused` overrides what `error` implies."""
        _hooks.run(self._close(error, refused))

    async def _aend(self, error: BaseException | None = None, refused: str | None = None) -> None:
        await _hooks.arun(self._close(error, refused))

    def __enter__(self) -> Self:
        return self._enter(sys._getframe(1))

    async def __aenter__(self) -> Self:
        return await self._aenter(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        outcome = self._leave(error)
        if hooks := self._close(outcome):
            _hooks.run(hooks)
        if outcome is not error and outcome is not None:
            raise outcome from error

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        outcome = self._leave(error)
        if hooks := self._close(outcome):
            await _hooks.arun(hooks)
        if outcome is not error and outcome is not None:
            raise outcome from error

    def _enter(self, frame: FrameType) -> Self:
        self._arrive(frame)
        try:
            if hooks := self._open():
                _hooks.run(hooks)
            self._gate()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    async def _aenter(self, frame: FrameType) -> Self:
        self._arrive(frame)
        try:
            if hooks := self._open():
                await _hooks.arun(hooks)
            await self._agate()
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    def _arrive(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_flags & _GENERATOR or code.co_name in _ENTERS:
            frame = _owner(frame)
            code = frame.f_code
        if code.co_flags & _GENERATOR:
            self._generator, self._consumer = frame, running_task() or threading.get_ident()
        elif code.co_flags & CO_COROUTINE and (task := running_task()):
            self._task, self._cancels = task, task.cancelling()
        self._outer = current_block.get()
        current_block.set(self)

    def _leave(self, error: BaseException | None) -> BaseException | None:
        # A generator's block may close out of turn, or in another context.
        inner = current_block.get()
        if inner is self:
            current_block.set(self._outer)
        else:
            while inner is not None and inner._outer is not self:
                inner = inner._outer
            if inner is not None:
                inner._outer = self._outer
        if self._consumer is None:
            self._outer = None
        task, self._task, self._generator = self._task, None, None
        stopped = self._cancels_at_stop is not None
        if task and stopped:
            task.uncancel()
        if error is not None and not isinstance(error, Exception) and self._is_the_hosts(error, task):
            # `asyncio.timeout` knows its own cancel only by the exact class.
            return asyncio.CancelledError() if isinstance(error, Cancelled) else error
        return self._outcome(error, stopped)

    def _is_the_hosts(self, error: BaseException, task: Task | None) -> bool:
        """Whether the host is stopping this code too: by Ctrl-C, an exit, closing a generator, or cancelling."""
        if isinstance(error, BaseExceptionGroup):
            if error.split((Exception, asyncio.CancelledError))[1]:
                return True
        elif not isinstance(error, asyncio.CancelledError):
            return True
        task = task or running_task()
        if task is None or task.cancelling() <= self._cancels:
            return False
        # The count alone proves nothing: on 3.11 it stays up after a task group has handled an error.
        delivered = [link for link in _chain(error) if type(link) is asyncio.CancelledError]
        if not all(map(_has_token, delivered)):
            return True
        # A cancel that follows ours closely arrives in the same exception.
        return bool(delivered) and self._cancels_at_stop is not None and task.cancelling() > self._cancels_at_stop

    def _stop_task(self, stop: Stop) -> None:
        """Cancel the block's task, from any thread."""
        if task := self._task:
            with contextlib.suppress(RuntimeError):  # its loop is closed
                task.get_loop().call_soon_threadsafe(self._cancel_task, stop)

    def _cancel_task(self, stop: Stop, cancels_seen: int = 0) -> None:
        task = self._task
        if task is None or task in stop.told or self._cancels_at_stop is not None:
            return
        if self._is_shielded(task, stop):
            shielded_tasks.get(task, []).append(lambda: self._stop_task(stop))
        elif task.cancelling() > cancels_seen:
            # The host's cancel may be on its way, and our token would replace its message.
            task.get_loop().call_soon(self._cancel_task, stop, task.cancelling())
        else:
            stop.told.add(task)
            self._cancels_at_stop = task.cancelling()
            task.cancel(_Token(stop.reason))

    def _is_shielded(self, task: Task, stop: Stop) -> bool:
        return task in shielded_tasks


def _owner(frame: FrameType) -> FrameType:
    """The frame whose code runs inside the block, past context managers that only wrap it."""
    while (back := frame.f_back) and (
        frame.f_code.co_name in _ENTERS
        or (frame.f_code.co_flags & _GENERATOR and back.f_code.co_name in _ENTERS and _is_contextlib(back))
    ):
        frame = back
    return frame


def _is_contextlib(frame: FrameType) -> bool:
    return frame.f_globals is vars(contextlib)


def _has_token(error: BaseException) -> bool:
    return any(isinstance(argument, _Token) for argument in error.args)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(100):
        if error is None:
            return
        yield error
        error = error.__context__
