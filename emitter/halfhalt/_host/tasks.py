"""Cancels the async code inside one `with` block, and tells our cancel from the host's."""

import asyncio
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from halfhalt._answers import Stop
from halfhalt._errors import Cancelled
from halfhalt._host.loops import call_soon, running_loop, running_task, running_trio

_told: weakref.WeakKeyDictionary[Stop, weakref.WeakSet[Any]] = weakref.WeakKeyDictionary()
"""The tasks that know of a stop. Cancelling one of them again would break into its clean-up.

Weak both ways, since a task's traceback holds the stop.
"""
_shielded: dict[object, list[Callable[[], None]]] = {}
"""Tasks inside `shield()`, each with the stops that wait for it to come out."""


def cancel_error(stop: Stop) -> Cancelled:
    """What to raise in the calling task."""
    if task := running_task():
        _told.setdefault(stop, weakref.WeakSet()).add(task)
    return Cancelled(stop.reason)


def shield_task(cancelled: bool) -> Callable[[], object] | None:
    """Keep our cancels from the calling task, until the function that this returns is called."""
    task = running_task()
    if task is None or task in _shielded:
        return None
    if cancelled and (trio := running_trio()):  # trio would raise the cancel again at every await
        scope = trio.CancelScope(shield=True).__enter__()
        return lambda: scope.__exit__(None, None, None)
    _shielded[task] = []
    return lambda: [stop() for stop in _shielded.pop(task)]


class _Token(str):
    """The message of a `Task.cancel` that is ours."""


class AsyncioCanceller:
    __slots__ = ("_cancels", "_cancels_at_stop", "_past_shields", "_task")

    def __init__(self, task: asyncio.Task[Any] | None, past_shields: bool = False) -> None:
        self._task, self._past_shields = task, past_shields
        self._cancels = task.cancelling() if task else 0
        self._cancels_at_stop: int | None = None

    @property
    def is_callers(self) -> bool:
        return self._task is running_task()

    def stop(self, stop: Stop) -> None:
        if task := self._task:
            call_soon(task.get_loop(), lambda: self._cancel(stop))

    def _cancel(self, stop: Stop, cancels_seen: int = 0) -> None:
        task, told = self._task, _told.setdefault(stop, weakref.WeakSet())
        if task is None or task in told or self._cancels_at_stop is not None:
            return
        if task in _shielded and not self._past_shields:
            _shielded[task].append(lambda: self.stop(stop))
        elif task.cancelling() > cancels_seen:
            # The host's cancel may be on its way, and our token would replace its message.
            task.get_loop().call_soon(self._cancel, stop, task.cancelling())
        else:
            told.add(task)
            self._cancels_at_stop = task.cancelling()
            task.cancel(_Token(stop.reason))

    def leave(self, error: BaseException | None) -> tuple[BaseException | None, bool, bool]:
        """The error that remains, whether we cancelled the task, and whether the host is stopping it too."""
        task, self._task = self._task, None
        stopped = self._cancels_at_stop is not None
        if task and stopped:
            task.uncancel()
        if error is None or isinstance(error, Exception) or not self._is_the_hosts(error, task or running_task()):
            return error, stopped, False
        # `asyncio.timeout` knows its own cancel only by the exact class.
        return asyncio.CancelledError() if isinstance(error, Cancelled) else error, stopped, True

    def _is_the_hosts(self, error: BaseException, task: object) -> bool:
        if _is_an_exit(error):
            return True
        if not isinstance(task, asyncio.Task) or task.cancelling() <= self._cancels:
            return False
        # The count alone proves nothing: on 3.11 it stays up after a task group has handled an error.
        delivered = [link for link in _chain(error) if type(link) is asyncio.CancelledError]
        if not all(any(type(argument) is _Token for argument in link.args) for link in delivered):
            return True
        # A cancel that follows ours closely arrives in the same exception.
        return bool(delivered) and self._cancels_at_stop is not None and task.cancelling() > self._cancels_at_stop


class TrioCanceller:
    __slots__ = ("_loop", "_past_shields", "_scope", "_task")

    def __init__(self, trio: Any, past_shields: bool) -> None:
        self._loop, self._task, self._past_shields = running_loop(), running_task(), past_shields
        self._scope = trio.CancelScope().__enter__()

    @property
    def is_callers(self) -> bool:
        return self._task is running_task()

    def stop(self, stop: Stop) -> None:
        if self._loop:
            call_soon(self._loop, lambda: self._cancel(stop))

    def _cancel(self, stop: Stop) -> None:
        if self._task in _shielded and not self._past_shields:
            _shielded[self._task].append(lambda: self.stop(stop))
        else:
            self._scope.cancel()

    def leave(self, error: BaseException | None) -> tuple[BaseException | None, bool, bool]:
        try:
            if self._scope.__exit__(error and type(error), error, error and error.__traceback__):
                error = None
        except BaseException as rest:  # of a group, without our cancel
            error = rest
        return error, self._scope.cancel_called, error is not None and _is_an_exit(error)


Canceller = AsyncioCanceller | TrioCanceller
NO_TASK = AsyncioCanceller(None)


def canceller(past_shields: bool, nested: bool) -> Canceller:
    """For the calling task. With `past_shields`, it is clean-up that has begun inside a shield, which can hang too.

    `nested` if the block is sure to end before any around it, which trio demands of a cancel scope.
    """
    if "trio" in sys.modules and (trio := running_trio()):
        return TrioCanceller(trio, past_shields) if nested else NO_TASK
    loop = asyncio._get_running_loop()
    return AsyncioCanceller(asyncio.current_task(loop), past_shields) if loop else NO_TASK


def _is_an_exit(error: BaseException) -> bool:
    """Ctrl-C, an exit, the closing of a generator, or a cancel by trio or gevent."""
    ordinary = (Exception, asyncio.CancelledError)
    return bool(error.split(ordinary)[1]) if isinstance(error, BaseExceptionGroup) else not isinstance(error, ordinary)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(100):
        if error is None:
            return
        yield error
        error = error.__context__
