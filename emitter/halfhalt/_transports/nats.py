"""All that relies on nats-py's private parts, so that a new release of it has one file to be checked against."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any

from nats.aio.client import Client, Srv
from nats.aio.subscription import Subscription

Shortcut = Callable[[str, bytes, bytes], None]
"""Takes a message's subject, reply subject and payload. It must not raise."""


class QuietClient(Client):
    """nats-py's client, less some of its bugs."""

    async def _connect_to_server(self, s: Srv) -> None:
        s.reconnects += 1  # or it tries each server twice
        async with asyncio.timeout(self.options["connect_timeout"]):  # it has none for a WebSocket's handshake
            await super()._connect_to_server(s)

    def _connect_command(self) -> bytes:
        # It does not tell asyncio of its switch to TLS, just before this, so asyncio would warn at each hang-up.
        writer = getattr(self._transport, "_io_writer", None)
        if writer and writer.get_extra_info("sslcontext"):
            writer._protocol._over_ssl = True
        return super()._connect_command()

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # An account's own limit comes after the greeting. The server hangs up on a message that exceeds it.
        if info.get("max_payload", 0) > 0:
            self._max_payload = info["max_payload"]
        await super()._process_info(info, initial_connection)

    async def _process_op_err(self, e: Exception) -> None:
        # It would write what is pending to the broken connection, fail there, and never call `closed_cb`.
        if not self.options["allow_reconnect"]:
            self._pending, self._pending_data_size = [], 0
        await super()._process_op_err(e)


class StreamClient(QuietClient):
    """For reading streams."""

    def __init__(self) -> None:
        super().__init__()
        self._shortcuts: dict[int, Shortcut] = {}

    def set_shortcut(self, subscription: Subscription, shortcut: Shortcut | None) -> None:
        """Take a subscription's messages that have a reply subject as they are parsed, and not from its queue."""
        if shortcut:
            self._shortcuts[subscription._id] = shortcut
        else:
            self._shortcuts.pop(subscription._id, None)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if reply and (shortcut := self._shortcuts.get(sid)):
            shortcut(subject.decode(errors="replace"), reply, data)
            return
        # nats-py stops reading for good on a subject that is not UTF-8 or a header that is cut short, and a stored
        # message would do that to every successor too. We never need the headers of a message that a stream delivers.
        if not subject.isascii():
            subject = subject.decode(errors="replace").encode()
        if headers and reply.startswith(b"$JS.ACK."):
            headers = b""
        await super()._process_msg(sid, subject, reply, data, headers)


def wants_certificate(client: Client) -> bool:
    """Whether the server's greeting asked for a client certificate."""
    return bool(client._server_info.get("tls_verify"))


def has_jetstream(client: Client) -> bool:
    """Whether the server that we are connected to runs JetStream itself."""
    return bool(client._server_info.get("jetstream"))


async def forget_server(client: Client) -> None:
    """After a `connect` that failed, make `client` fit for another."""
    _hang_up(client)
    await _close_session(client)
    client._transport, client._server_info, client._err = None, {}, None
    client._server_pool.clear()


async def discard(client: Client) -> None:
    """Close a client, without waiting for a server that may never read again."""
    _hang_up(client)
    try:
        with contextlib.suppress(Exception):
            async with asyncio.timeout(1):
                await client.close()
    finally:  # what a close that failed half way has left
        for subscription in client._subs.values():
            if subscription._wait_for_msgs_task:
                subscription._wait_for_msgs_task.cancel()
        await _close_session(client)


def _hang_up(client: Client) -> None:
    transport: Any = client._transport
    with contextlib.suppress(AttributeError):
        transport._io_writer.transport.abort()
    with contextlib.suppress(AttributeError, OSError):
        transport._ws.get_extra_info("socket").shutdown(socket.SHUT_RDWR)


async def _close_session(client: Client) -> None:
    """A ws:// client has an aiohttp session, which complains on standard error if it is left open."""
    if session := getattr(client._transport, "_client", None):
        with contextlib.suppress(Exception):
            async with asyncio.timeout(1):
                await session.close()
