"""Callbacks on events and findings."""

import asyncio
import contextvars
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from halfhalt import _log
from halfhalt._errors import ToolBlocked
from halfhalt_protocol.events import EVENTS, Event, Retry, ToolStarted
from halfhalt_protocol.findings import AnyFinding, Finding

T = TypeVar("T", bound=Event | Finding)
Callback = Callable[[Any], object]
Due = tuple[Event | Finding, tuple[Callback, ...]]
"""An event or finding, and the hooks that have yet to see it."""

_KINDS: tuple[type, ...] = (*EVENTS, *AnyFinding.__args__)
_MAX_BACKLOG = 1024


class Hooks:
    """Callbacks, oldest first. `by_kind` is replaced, never changed, so readers need no lock."""

    __slots__ = ("_entries", "by_kind")

    def __init__(self, entries: Iterable[tuple[type, Callback]] = ()) -> None:
        self._entries = {object(): entry for entry in entries}
        self._index()

    def add(self, kind: type, callback: Callback) -> Callable[[], None]:
        if not (isinstance(kind, type) and issubclass(kind, Event | Finding)):
            raise TypeError(f"a hook needs an event or finding class, such as halfhalt.ToolStarted, not {kind!r}")
        if not callable(callback):
            raise TypeError(f"a hook's callback must be callable, not {type(callback).__name__}")
        key = object()

        def remove() -> None:
            self._entries.pop(key, None)
            self._index()

        self._entries[key] = kind, callback
        self._index()
        return remove

    def copy(self) -> "Hooks":
        return Hooks(list(self._entries.values()))

    def clear(self) -> None:
        self._entries.clear()
        self._index()

    def _index(self) -> None:
        while True:  # again, if another thread has changed the entries meanwhile
            entries = self._entries.copy()
            by_kind: dict[type, tuple[Callback, ...]] = {}
            for base, callback in entries.values():
                by_kind |= {kind: (*by_kind.get(kind, ()), callback) for kind in _KINDS if issubclass(kind, base)}
            self.by_kind = by_kind
            if entries.keys() == self._entries.keys():
                return


everywhere = Hooks()


def on(kind: type[T], callback: Callable[[T], object]) -> Callable[[], None]:
    """Call `callback` with every event or finding of this class. Returns a function that removes the hook."""
    return everywhere.add(kind, callback)


def due(record: Event | Finding, own: Hooks | None = None) -> Due | None:
    callbacks = everywhere.by_kind.get(type(record), ())
    if own is not None:
        callbacks += own.by_kind.get(type(record), ())
    return (record, callbacks) if callbacks else None


def run(hooks: Due | None) -> None:
    """Run hooks from sync code. On a thread with a running loop, an async one can only become a task."""
    if hooks is None:
        return
    record, callbacks = hooks
    refusal = None
    for callback in callbacks:
        try:
            _settle(callback(record))
        except Exception as error:
            refusal = _judge(record, error, refusal)
    if refusal:
        raise refusal


async def arun(hooks: Due | None) -> None:
    if hooks is None:
        return
    record, callbacks = hooks
    refusal = None
    for callback in callbacks:
        try:
            if inspect.isawaitable(result := callback(record)):
                await result
        except Exception as error:
            refusal = _judge(record, error, refusal)
    if refusal:
        raise refusal


def _judge(record: Event | Finding, error: Exception, refusal: ToolBlocked | None) -> ToolBlocked | None:
    """The first refusal stands, and the remaining hooks still see the event, since they will see its end."""
    if isinstance(error, ToolBlocked) and isinstance(record, ToolStarted | Retry):
        return refusal or error
    _log.swallow(f"a {type(record).__name__} hook", error)
    return refusal


_tasks: set[asyncio.Task[None]] = set()  # a loop keeps only weak references


async def _wait(result: Awaitable[object]) -> None:
    await result


def _settle(result: object) -> None:
    if result is None or not inspect.isawaitable(result):
        return
    if loop := asyncio._get_running_loop():
        task = loop.create_task(_wait(result))
        _tasks.add(task)
        task.add_done_callback(_forget)
    else:
        # With a factory, the runner leaves the thread's own event loop setting alone.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(_wait(result))


def _forget(task: asyncio.Task[None]) -> None:
    _tasks.discard(task)
    if not task.cancelled() and (error := task.exception()):
        _log.swallow("an async hook that sync code could not wait for", error)


def call_each(callbacks: Iterable[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            _settle(callback())
        except Exception as error:
            _log.swallow("an on_cancel callback", error)


class _Elsewhere:
    """Runs the hooks for what arrives on a thread of ours, which a slow hook must not hold up."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._backlog: queue.Queue[tuple[contextvars.Context, Due]] | None = None

    def run(self, hooks: Due, context: contextvars.Context, loop: asyncio.AbstractEventLoop | None = None) -> None:
        if loop and loop.is_running():
            try:
                loop.call_soon_threadsafe(run, hooks, context=context)
                return
            except RuntimeError:  # it has just closed
                pass
        if self._backlog is None:
            self._backlog = queue.Queue(_MAX_BACKLOG)
            threading.Thread(target=self._work, args=[self._backlog], name="halfhalt-hooks", daemon=True).start()
        try:
            self._backlog.put_nowait((context, hooks))
        except queue.Full:
            _log.warn("hooks are too slow, and have missed a %s", type(hooks[0]).__name__)

    @staticmethod
    def _work(backlog: queue.Queue[tuple[contextvars.Context, Due]]) -> None:
        while True:
            context, hooks = backlog.get()
            try:
                context.run(run, hooks)
            except BaseException as error:  # a hook that passes a gate of a cancelled run, say
                _log.swallow("a hook", error)


elsewhere = _Elsewhere()
