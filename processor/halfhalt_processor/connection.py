"""Connecting to NATS, with one clear line when that fails."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from halfhalt._access import Access, AccessError
from halfhalt._nats import Shortcut, StreamClient, discard

_FLAGS = {"URL": "server", "CERT": "tlscert", "KEY": "tlskey", "CA": "tlsca"}
_VIOLATION = re.compile(r'permissions violation for (publish|subscription) to "(.*?)"')


class Unreachable(Exception):
    """NATS does not answer. It may later."""


class SetupError(Exception):
    """Trying again will not help. The message names the cause and the fix."""


class _Client(StreamClient):
    def __init__(self) -> None:
        super().__init__()
        self._requests: dict[asyncio.Timeout, str] = {}
        self._no_inbox = False

    async def request(self, subject: str, *arguments: Any, **options: Any) -> Msg:
        """A request that the server forbids fails at once and says so, where nats-py would let it time out."""
        wait = asyncio.timeout(0 if self._no_inbox else None)
        try:
            async with wait:
                self._requests[wait] = subject
                return await heeding_cancel(super().request(subject, *arguments, **options))
        except TimeoutError:
            if not wait.expired():
                raise
            act = "subscribe to _INBOX.>" if self._no_inbox else f"publish to {subject}"
            raise SetupError(
                f"NATS does not allow this user to {act}; `serve` needs the processor's role, and the other commands "
                "the operator's (see docs/access.md)"
            ) from None
        finally:
            self._requests.pop(wait, None)

    def fail_forbidden(self, error: Exception) -> bool:
        """End the requests that `error` dooms, and return whether there were any. nats-py gives it in lower case."""
        if not (violation := _VIOLATION.search(str(error))):
            return False
        act, denied = violation.groups()
        self._no_inbox |= act == "subscription" and denied.startswith("_inbox.")
        doomed = [wait for wait, subject in self._requests.items() if self._no_inbox or subject.lower() == denied]
        for wait in doomed:
            if not wait.expired():
                wait.reschedule(0)
        return bool(doomed) or self._no_inbox


async def heeding_cancel(waiting: Awaitable[Msg]) -> Msg:
    """On Python 3.11, nats-py's waits lose a cancel that comes together with their message."""
    task = asyncio.current_task()
    assert task
    cancels = task.cancelling()
    message = await waiting
    if task.cancelling() > cancels:
        raise asyncio.CancelledError
    return message


def delivery_numbers(reply: bytes) -> Iterator[int]:
    """A delivered message's stream sequence, consumer sequence, time in nanoseconds, and how many are pending."""
    # $JS.ACK.<stream>.<consumer>.<tries>, then those four. A longer form has a domain and an account in front.
    tokens = reply.split(b".")
    return map(int, tokens[5:9] if len(tokens) == 9 else tokens[7:11])


def set_shortcut(client: Client, subscription: Subscription, shortcut: Shortcut | None) -> None:
    """Take a subscription's messages that have a reply subject as they are parsed, and not from nats-py's queue."""
    assert isinstance(client, _Client)
    client.set_shortcut(subscription, shortcut)


async def open_connection(
    access: Access, timeout: float, on_error: Callable[[Exception], None] | None = None, **options: Any
) -> Client:
    """Try each server once. The client does not reconnect, so nothing is ever sent late from its buffer."""
    client = _Client()
    errors: list[Exception] = []

    async def note(error: Exception) -> None:
        errors[:] = [error]
        if not client.fail_forbidden(error) and on_error and client.is_connected:
            on_error(error)

    try:
        async with asyncio.timeout(timeout):
            await access.connect(client, error_cb=note, ping_interval=5, **options)
    except BaseException as error:
        await discard(client)
        if not isinstance(error, Exception):
            raise
        if isinstance(error, AccessError):
            raise SetupError(re.sub(r"NATS_([A-Z]+)", _as_given, str(error))) from None
        tried = bool(errors) or isinstance(error, OSError)
        raise _explain(access, errors[0] if errors else error, tried) from None
    return client


async def close_connection(client: Client, timeout: float = 1.0) -> None:
    """Close, even if the broker is frozen: nats-py would wait for its buffer to drain."""
    closing = asyncio.create_task(client.close())
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([closing], timeout=timeout)
    await discard(client)


def _as_given(variable: re.Match[str]) -> str:
    """A variable's name if it is set, and otherwise its flag."""
    return variable[0] if os.environ.get(variable[0]) else f"--{_FLAGS.get(variable[1], variable[1].lower())}"


def _explain(access: Access, error: Exception, tried: bool) -> Exception:
    where, text = f"NATS at {access.shown_url}", str(error).removeprefix("nats: ")
    if isinstance(error, TimeoutError):
        return Unreachable(f"{where} did not answer in time")
    if not tried:
        return SetupError(f"cannot use the settings for {where}: {text}")
    cause = "connection refused" if isinstance(error, ConnectionRefusedError) else text or type(error).__name__
    return Unreachable(f"cannot reach {where} ({cause}); start one with `halfhalt dev`, or name yours with --server")
