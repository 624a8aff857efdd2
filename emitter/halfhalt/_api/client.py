"""Clients: where a namespace's events go. This also looks after exit and fork."""

import atexit
import os
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from halfhalt import _hooks, _values
from halfhalt._host import threads
from halfhalt._state.registry import DEFAULT, Registry, Transport
from halfhalt._state.run import Run
from halfhalt._transports.sealing import Sealer
from halfhalt_protocol import subjects
from halfhalt_protocol.content import Capture

if TYPE_CHECKING:
    from halfhalt._transports.access import Access
    from halfhalt_detectors.policy import Policy

_EXIT_SECONDS = 1.5
_MIN_QUEUE_BYTES = 4096

_registries: weakref.WeakSet[Registry[Run]] = weakref.WeakSet()


class Client:
    """One emitter, in one namespace. Give it to `execution` or `attach` as `client=`; sub-agents inherit it.

    `halfhalt.connect` and its like are the methods of the default client.
    """

    def __init__(self) -> None:
        self._registry: Registry[Run] = Registry()
        with threads.lock:
            _registries.add(self._registry)

    @property
    def namespace(self) -> str:
        return self._registry.namespace

    @property
    def active(self) -> bool:
        """Whether `connect` or `local` is in effect. It says nothing of the broker."""
        return self._registry.transport is not None

    @property
    def dropped(self) -> int:
        """The number of events that were lost."""
        return self._registry.dropped

    def connect(
        self,
        url: "str | Access | None" = None,
        *,
        namespace: str | None = None,
        capture: Capture | None = None,
        mask: Callable[[str], str] | None = None,
        heartbeat: float = 5.0,
        linger: float = 0.05,
        max_queue_bytes: int = 32 * 1024 * 1024,
        user: str | None = None,
        password: str | None = None,
        token: str | None = None,
        creds: str | None = None,
        nkey: str | None = None,
        cert: str | None = None,
        key: str | None = None,
        ca: str | None = None,
    ) -> Self:
        """Send events to NATS and obey the commands that come back. Returns at once, with or without a broker.

        Times are in seconds. What is not given comes from NATS_URL, NATS_USER, HALFHALT_NAMESPACE and so on.
        """
        if _is_disabled():
            return self
        # Imported here, not on the sender's thread: a fork in mid-import would leave the child a locked module.
        from halfhalt._transports.access import Access
        from halfhalt._transports.sender import Options, Sender

        login = {"user": user, "password": password, "token": token, "creds": creds, "nkey": nkey}
        options = Options(
            url if isinstance(url, Access) else Access.from_environment(url=url, cert=cert, key=key, ca=ca, **login),
            Sealer(capture, mask),
            _at_least("heartbeat", heartbeat, 0.01),
            _at_least("linger", linger, 0),
            int(_at_least("max_queue_bytes", max_queue_bytes, _MIN_QUEUE_BYTES)),
        )
        self._leave_for(namespace)
        self._registry.transport = sender = Sender(self._registry, options)
        sender.start()
        return self

    def local(
        self,
        policy: "str | os.PathLike[str] | Policy | None" = None,
        *,
        namespace: str | None = None,
        capture: Capture | None = None,
        mask: Callable[[str], str] | None = None,
        heartbeat: float = 5.0,
    ) -> Self:
        """Run the detectors in this process, with no broker. `policy` is a file's path, or its TOML text."""
        if _is_disabled():
            return self
        from halfhalt._transports.local import LocalTransport, read_policy

        interval = _at_least("heartbeat", heartbeat, 0.01)
        transport = LocalTransport(self._registry, read_policy(policy), Sealer(capture, mask), interval)
        self._leave_for(namespace)
        self._registry.transport = transport
        return self

    def disconnect(self, timeout: float = _EXIT_SECONDS) -> None:
        """Undo `connect` or `local`, after up to `timeout` seconds for queued events. It happens at exit by itself."""
        _close(self._registry, timeout)

    def flush(self, timeout: float = 5.0) -> bool:
        """Wait until the broker has stored all events queued so far. False if that takes over `timeout` seconds."""
        transport = self._registry.transport
        return transport.flush(timeout) if transport else True

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> Any:
        """So that `halfhalt.connect`, as a pool's initializer, connects the worker's own default client."""
        return "default_client" if self is default_client else (Client, ())

    def _leave_for(self, namespace: str | None) -> None:
        chosen = namespace or os.environ.get("HALFHALT_NAMESPACE", "").strip() or subjects.DEFAULT_NAMESPACE
        subjects.check_namespace(chosen)
        self.disconnect()
        self._registry.namespace = chosen


default_client = Client()
default_client._registry = DEFAULT
_registries.add(DEFAULT)


def registry_of(client: Client) -> Registry[Run]:
    return client._registry


def registries() -> list[Registry[Run]]:
    with threads.lock:
        return list(_registries)


def _is_disabled() -> bool:
    return os.environ.get("HALFHALT_DISABLED", "").strip().lower() not in ("", "0", "false", "no", "off")


def _at_least(name: str, value: object, least: float) -> float:
    number = _values.number(value)
    if number is None or number < least:
        raise ValueError(f"`{name}` must be a number of at least {least}, not {value!r}")
    return number


def _close(registry: Registry[Run], timeout: float) -> None:
    transport, registry.transport = registry.transport, None
    if transport:
        transport.close(timeout)


def _close_all(timeout: float = _EXIT_SECONDS) -> None:
    active = [registry for registry in registries() if registry.transport]
    for registry in active:
        _close(registry, timeout / len(active))


def _forget_runs(registry: Registry[Run]) -> None:
    for run in registry.runs:
        run.disown()
    registry.reset()


def reset() -> None:
    """For tests: every client becomes as new."""
    _close_all(0.2)
    for registry in registries():
        _forget_runs(registry)
        registry.namespace = subjects.DEFAULT_NAMESPACE


_finalizer: Any = None


def close_with_worker() -> None:
    """The children of multiprocessing skip atexit. They also clear its finalizers on starting, so call this late."""
    global _finalizer
    util = None if _finalizer else sys.modules.get("multiprocessing.util")
    if util and hasattr(util, "Finalize") and util.process.parent_process():
        _finalizer = util.Finalize(None, _close_all, exitpriority=-1000)


_inherited: list[Transport] = []


def _after_fork() -> None:
    """The open executions are the parent's to report."""
    global _finalizer
    _finalizer = None
    threads.after_fork()
    _hooks.elsewhere.reset()
    for registry in registries():
        _forget_runs(registry)
        if transport := registry.transport:
            # Kept and never closed: its socket and its selector are the parent's too.
            _inherited.append(transport)
            registry.transport = transport.forked()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
