"""Chooses where events go, and looks after exit and fork."""

import atexit
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from halfhalt import _hooks, _values
from halfhalt._process import EXIT_SECONDS, Transport, process
from halfhalt._sealing import Sealer
from halfhalt_protocol import subjects
from halfhalt_protocol.content import Capture

if TYPE_CHECKING:
    from halfhalt_detectors.policy import Policy

_MIN_QUEUE_BYTES = 4096


def connect(
    url: str | None = None,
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
) -> None:
    """Send events to NATS and obey the commands that come back. Returns at once, whether the broker is there or not.

    Times are in seconds. What is not given comes from NATS_URL, NATS_USER, HALFHALT_NAMESPACE and so on.
    """
    if _is_disabled():
        return
    # Imported here, not on the sender's thread: a fork in mid-import would leave the child a locked module.
    from halfhalt._access import Access
    from halfhalt._sender import Options, Sender

    access = Access.from_environment(
        url=url, user=user, password=password, token=token, creds=creds, nkey=nkey, cert=cert, key=key, ca=ca
    )
    options = Options(
        access,
        Sealer(capture, mask),
        _at_least("heartbeat", heartbeat, 0.01),
        _at_least("linger", linger, 0),
        int(_at_least("max_queue_bytes", max_queue_bytes, _MIN_QUEUE_BYTES)),
    )
    _leave_for(namespace)
    process.transport = sender = Sender(options)
    sender.start()


def local(
    policy: "str | os.PathLike[str] | Policy | None" = None,
    *,
    namespace: str | None = None,
    capture: Capture | None = None,
    mask: Callable[[str], str] | None = None,
    heartbeat: float = 5.0,
) -> None:
    """Run the detectors in this process, with no broker. `policy` is a file's path, or its TOML text."""
    if _is_disabled():
        return
    from halfhalt._local import LocalTransport, read_policy

    transport = LocalTransport(read_policy(policy), Sealer(capture, mask), _at_least("heartbeat", heartbeat, 0.01))
    _leave_for(namespace)
    process.transport = transport


def disconnect(timeout: float = EXIT_SECONDS) -> None:
    """Undo `connect` or `local`, after up to `timeout` seconds for queued events. This happens at exit by itself."""
    process.close(timeout)


def flush(timeout: float = 5.0) -> bool:
    """Wait until the broker has stored all events queued so far. False if that takes over `timeout` seconds."""
    transport = process.transport
    return transport.flush(timeout) if transport else True


def _leave_for(namespace: str | None) -> None:
    chosen = namespace or os.environ.get("HALFHALT_NAMESPACE", "").strip() or subjects.DEFAULT_NAMESPACE
    subjects.check_namespace(chosen)
    process.close()
    process.namespace = chosen


def _is_disabled() -> bool:
    return os.environ.get("HALFHALT_DISABLED", "").strip().lower() not in ("", "0", "false", "no", "off")


def _at_least(name: str, value: object, least: float) -> float:
    number = _values.number(value)
    if number is None or number < least:
        raise ValueError(f"`{name}` must be a number of at least {least}, not {value!r}")
    return number


_inherited: list[Transport] = []


def _after_fork() -> None:
    process.reset()
    _hooks.elsewhere.reset()
    if transport := process.transport:
        # Kept and never closed: its socket and its selector are the parent's too.
        _inherited.append(transport)
        process.transport = transport.forked()


atexit.register(process.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
