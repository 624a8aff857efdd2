"""The event loop under the calling code, be it asyncio's or trio's. anyio runs on one of the two."""

import asyncio
import contextlib
import inspect
import sys
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from dataclasses import dataclass
from types import CoroutineType, GeneratorType
from typing import Any, Protocol, TypeGuard

from halfhalt._errors import Cancelled
from halfhalt._host.threads import Flag


class Loop(Protocol):
    """The part of an asyncio loop that other threads use."""

    def is_running(self) -> bool: ...

    def call_soon_threadsafe(self, callback: Any, /, *, context: Context | None = None) -> object: ...


@dataclass(frozen=True)
class _TrioLoop:
    token: Any

    def is_running(self) -> bool:
        return True  # trio does not tell; one that has finished refuses the next callback

    def call_soon_threadsafe(self, callback: Callable[[], object], /, *, context: Context | None = None) -> None:
        def call() -> None:
            with contextlib.suppress(asyncio.CancelledError):  # any exception would end the whole of trio
                context.run(callback) if context else callback()

        self.token.run_sync_soon(call)


def running_trio() -> Any:
    """The trio module, if it is running this thread."""
    if (trio := sys.modules.get("trio")) is None:
        return None
    try:
        trio.lowlevel.current_trio_token()
    except (RuntimeError, AttributeError):  # the latter while it is being imported
        return None
    return trio


def running_loop() -> Loop | None:
    trio = running_trio()
    return _TrioLoop(trio.lowlevel.current_trio_token()) if trio else asyncio._get_running_loop()


def running_task() -> Any:
    if trio := running_trio():
        with contextlib.suppress(RuntimeError):  # in a callback
            return trio.lowlevel.current_task()
    loop = asyncio._get_running_loop()
    return asyncio.current_task(loop) if loop else None


def call_soon(loop: Loop, callback: Callable[[], object], context: Context | None = None) -> bool:
    """From any thread. False if the loop has closed."""
    try:
        loop.call_soon_threadsafe(callback, context=context)
    except RuntimeError:
        return False
    return True


_bases_of, _attributes_of = vars(type)["__mro__"].__get__, vars(type)["__dict__"].__get__  # past any metaclass
_tasks: set[asyncio.Task[None]] = set()  # a loop keeps only weak references


def is_awaitable(value: object) -> TypeGuard[Awaitable[Any]]:
    """By its type alone: `inspect.isawaitable` asks for `__class__`, which evaluates a lazy object."""
    kind = type(value)
    if kind is CoroutineType or kind is GeneratorType:
        return inspect.isawaitable(value)
    for base in _bases_of(kind)[:-1]:
        own = _attributes_of(base)
        if "__class__" in own:  # a proxy, which may have `__await__` whatever it stands for
            return False
        if "__await__" in own:
            return own["__await__"] is not None
    return False


def run_from_sync(work: Awaitable[object], failed: Callable[[Exception], None]) -> None:
    """Wait for `work`. On a thread with a running loop it can only become a task, whose error goes to `failed`."""

    async def wait(detached: bool) -> None:
        try:
            await work
        except Exception as error:
            if not detached:
                raise
            failed(error)
        except Cancelled:  # at a gate; out of a system task, it would end the whole of trio
            if not detached:
                raise

    if trio := running_trio():
        trio.lowlevel.spawn_system_task(wait, True, context=copy_context())
    elif loop := asyncio._get_running_loop():
        _tasks.add(task := loop.create_task(wait(True)))
        task.add_done_callback(_tasks.discard)
    else:
        # With a factory, the runner leaves the thread's own event loop setting alone.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(wait(False))


class Alarm:
    """Async code sleeps on this, and any thread may wake it."""

    def __init__(self) -> None:
        self._loop, self._trio, self._flag = running_loop(), running_trio(), Flag()
        self._event = (self._trio or asyncio).Event()

    def ring(self) -> None:
        if not (self._loop and call_soon(self._loop, lambda: self._event.set())):
            self._flag.set()

    async def sleep(self, seconds: float) -> None:
        if self._trio:
            with self._trio.move_on_after(seconds):
                await self._event.wait()
        elif self._loop:
            timer = asyncio.get_running_loop().call_later(seconds, self._event.set)
            try:
                await self._event.wait()
            finally:
                timer.cancel()
        else:  # an async library that we do not know
            self._flag.wait(seconds)
        self._event = (self._trio or asyncio).Event()
