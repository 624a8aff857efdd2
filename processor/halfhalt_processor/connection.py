"""Connecting to NATS, with one clear line when that fails."""

import asyncio
import ssl
from collections.abc import Callable
from typing import Any

from nats.aio.client import Client

from halfhalt._access import Access


class Unreachable(Exception):
    """NATS does not answer. It may later."""


class SetupError(Exception):
    """Trying again will not help. The message names the cause and the fix."""


class _Client(Client):
    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        # nats-py stops reading for good on a subject that is not UTF-8 or a header that is cut short, and a stored
        # message would do that to every successor too. We never need the headers of a message that a stream delivers.
        if not subject.isascii():
            subject = subject.decode(errors="replace").encode()
        if headers and reply.startswith(b"$JS.ACK."):
            headers = b""
        await super()._process_msg(sid, subject, reply, data, headers)


async def open_connection(
    access: Access, timeout: float, on_error: Callable[[Exception], None] | None = None, **options: Any
) -> Client:
    """Try each server once. The client does not reconnect, so nothing is ever sent late from its buffer."""
    client = _Client()
    errors: list[Exception] = []

    async def note(error: Exception) -> None:
        errors[:] = [error]
        if on_error and client.is_connected:
            on_error(error)

    try:
        options = access.connect_options() | options
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot use the TLS files (--tlscert, --tlskey, --tlsca): {error}") from None
    try:
        async with asyncio.timeout(timeout):
            await client.connect(
                error_cb=note,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=5,
                **options,
            )
    except BaseException as error:
        await close_connection(client, 0)
        if not isinstance(error, Exception):
            raise
        raise _explain(access, errors[0] if errors else error, tried=bool(errors)) from None
    return client


async def close_connection(client: Client, timeout: float = 1.0) -> None:
    """Close, even if the broker is frozen: nats-py would wait for its buffer to drain."""
    closing = asyncio.create_task(client.close())
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([closing], timeout=timeout)
    if writer := getattr(client._transport, "_io_writer", None):
        writer.transport.abort()


def _explain(access: Access, error: Exception, tried: bool) -> Exception:
    where, text = f"NATS at {access.shown_url}", str(error).removeprefix("nats: ")
    if "authorization" in text.lower() or "authentication" in text.lower():
        return SetupError(f"{where} refused the credentials; check --creds, --nkey, --token, or --user and --password")
    if isinstance(error, ssl.SSLCertVerificationError):
        return SetupError(f"cannot trust {where}: {error.verify_message}; give its authority with --tlsca")
    if isinstance(error, TimeoutError):
        return Unreachable(f"{where} did not answer in time")
    if not tried:
        return SetupError(f"cannot use the settings for {where}: {text}")
    cause = "connection refused" if isinstance(error, ConnectionRefusedError) else text or type(error).__name__
    return Unreachable(f"cannot reach {where} ({cause}); start one with `halfhalt dev`, or name yours with --server")
