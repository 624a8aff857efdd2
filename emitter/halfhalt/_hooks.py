"""Callbacks on events and findings."""

import contextvars
import queue
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from halfhalt import _log
from halfhalt._errors import ToolBlocked
from halfhalt._host import loops
from halfhalt._host.threads import on_host
from halfhalt_protocol.events import EVENTS, Event, Retry, ToolStarted
from halfhalt_protocol.findings import AnyFinding, Finding

T = TypeVar("T", bound=Event | Finding)
Callback = Callable[[Any], object]
Due = tuple[Event | Finding, tuple[Callback, ...]]
"""An event or finding, and the hooks that have yet to see it."""

_KINDS: tuple[type, ...] = (*EVENTS, *AnyFinding.__args__)
_MAX_BACKLOG = 1024

place: contextvars.ContextVar[Any] = contextvars.ContextVar("halfhalt_place", default=None)
"""Where the calling code is. It is the API's to read, and is set here for a hook that runs on a command's arrival."""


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

    def entries(self) -> list[tuple[Any, Callback]]:
        return list(self._entries.values())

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
            if loops.is_awaitable(result := callback(record)):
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


def _settle(result: object) -> None:
    if result is not None and loops.is_awaitable(result):
        loops.run_from_sync(result, partial(_log.swallow, "an async hook that sync code could not wait for"))


def call_each(callbacks: Iterable[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            _settle(callback())
        except Exception as error:
            _log.swallow("an on_cancel callback", error)


def call_elsewhere(callbacks: Iterable[Callable[[], object]]) -> None:
    """On a thread of their own: killing a subprocess must not queue behind a slow hook."""
    on_host(lambda: threading.Thread(target=call_each, args=[callbacks], name="halfhalt-stop", daemon=True).start())


class _Elsewhere:
    """Runs the hooks for what arrives on a thread of ours, which a slow hook must not hold up."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._backlog: queue.Queue[tuple[contextvars.Context, Due]] | None = None

    def run(self, hooks: Due, context: contextvars.Context, loop: loops.Loop | None) -> None:
        if not (loop and loop.is_running() and loops.call_soon(loop, partial(run, hooks), context)):
            on_host(partial(self._queue, hooks, context))

    def _queue(self, hooks: Due, context: contextvars.Context) -> None:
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
