"""Threads and locks that work whether or not gevent or eventlet has patched the standard ones.

Our own threads are always the system's. As a greenlet, our event loop would be visible to the whole host, would starve
while the host computes, and would live on in a forked child. They never switch greenlets, which corrupts a
forked child, and so they run none of the host's code: see `on_host`.
"""

import contextlib
import importlib
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

_POLL = 0.02  # seconds; eventlet has no way to wake a greenlet from another thread


def native(module: str, name: str) -> Any:
    """What the standard library had there before any patching."""
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched(module):
        return gevent.get_original(module, name)
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.already_patched:
        return getattr(eventlet.original(module), name)
    return getattr(importlib.import_module(module), name)


def _green() -> Any:
    """gevent or eventlet, if it runs the host. Asked each time, since a server may patch after importing us."""
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_anything_patched():
        return sys.modules["gevent"]
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.already_patched:
        return sys.modules["eventlet"]
    return None


sleep: Callable[[float], None] = native("time", "sleep")
_new_lock = native("_thread", "allocate_lock")
_thread_id: Callable[[], int] = native("_thread", "get_ident")
_ours: set[int] = set()


def _shared_lock() -> Any:
    # As a class's methods, the lock is out of reach of eventlet, which swaps each one that it finds for a green one.
    inner = native("_thread", "RLock")()
    methods = {
        "__enter__": inner.__enter__,
        "__exit__": inner.__exit__,
        "renew": getattr(inner, "_at_fork_reinit", None),
    }
    return type("Lock", (), {"__slots__": (), **methods})()


lock = _shared_lock()
"""One lock for all state, and reentrant: the garbage collector can close a generator's block at any moment."""


class Flag:
    """Set from any thread. A wait takes the setting, and lets other greenlets run meanwhile."""

    def __init__(self) -> None:
        self._unset = _new_lock()
        self._unset.acquire()

    def set(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is set already
            self._unset.release()

    def wait(self, seconds: float) -> bool:
        green = None if _thread_id() in _ours else _green()
        if green is None:
            return bool(self._unset.acquire(timeout=max(0.0, seconds)))
        until = time.monotonic() + seconds
        while not self._unset.acquire(blocking=False):
            if (left := until - time.monotonic()) <= 0:
                return False
            green.sleep(min(left, _POLL))
        return True


def start(work: Callable[[], None]) -> Flag:
    """Run `work` on a thread of our own, which does not hold up an exit. The flag is set when it has ended."""
    ended = Flag()

    def main() -> None:
        _ours.add(_thread_id())
        try:
            work()
        finally:
            _ours.discard(_thread_id())
            ended.set()

    def unpatched_main() -> None:
        main()
        if _green():  # patched meanwhile: `threading` no longer knows this thread, and would complain of its end
            while True:
                sleep(3600)

    if _green():
        serve_host()
        native("_thread", "start_new_thread")(main, ())
    else:
        threading.Thread(target=unpatched_main, name="halfhalt", daemon=True).start()
    return ended


_for_host: deque[Callable[[], object]] | None = None


def on_host(work: Callable[[], object]) -> None:
    """Do something that may touch the host's locks, threads or sockets, such as logging: at once, if that is safe."""
    if _for_host is not None and _thread_id() in _ours:
        _for_host.append(work)
    else:
        work()


def serve_host() -> None:
    """In a green host, start the greenlet that does what `on_host` is given."""
    global _for_host
    if _for_host is None and (green := _green()):
        _for_host = deque(maxlen=4096)
        # Unreferenced, or `gevent.wait()` would wait for it too.
        nap = partial(green.sleep, _POLL, ref=False) if green.__name__ == "gevent" else partial(green.sleep, _POLL)
        green.spawn(_serve, _for_host, nap)


def _serve(backlog: deque[Callable[[], object]], nap: Callable[[], None]) -> None:
    while backlog is _for_host:  # a greenlet outlives a fork
        while backlog:
            with contextlib.suppress(Exception):
                backlog.popleft()()
        nap()


def after_fork() -> None:
    global _for_host
    lock.renew()
    _ours.clear()
    _for_host = None
