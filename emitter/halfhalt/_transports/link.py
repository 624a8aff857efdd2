"""One connection to NATS, replaced whenever it fails.

The client's own reconnecting is off: it can close for good, hangs on a frozen server, and would send old heartbeats.
"""

import asyncio
import contextlib
import logging
import random
from collections.abc import Awaitable, Callable

from nats.aio.client import Client
from nats.aio.msg import Msg

from halfhalt import _log
from halfhalt._transports.access import Access, AccessError
from halfhalt._transports.nats import QuietClient, discard

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 2.0
_PING_INTERVAL = 3
_MAX_BUFFERED = 256 * 1024
_random = random.SystemRandom()

Handler = Callable[[Msg], Awaitable[None]]


class Link:
    def __init__(
        self,
        access: Access,
        name: str,
        handlers: dict[str, Handler],
        on_up: Callable[[], None],
        on_trouble: Callable[[], None],
    ) -> None:
        self._access = access
        self._name = name
        self._handlers = handlers
        self._on_up, self._on_trouble = on_up, on_trouble
        self._client: Client | None = None
        self._error: Exception | None = None
        self._woken = asyncio.Event()
        self.failures = 0
        self.denied = False
        """The server has refused a subject on this connection."""

    @property
    def client(self) -> Client | None:
        """The client, if a message may be published now. A frozen server takes none, and they must not pile up."""
        client = self._client
        if client and not client.is_connected:
            self._woken.set()
            return None
        return client if client and client.pending_data_size < _MAX_BUFFERED else None

    def try_now(self) -> None:
        self._woken.set()

    async def keep_up(self) -> None:
        """Runs until it is cancelled."""
        loop = asyncio.get_running_loop()
        wait = _FIRST_WAIT
        while True:
            client, began = QuietClient(), loop.time()
            try:
                await self._serve(client)
            except AccessError as error:
                _log.warn(f"{error}. The agent runs unwatched until that is mended")  # so a new cause shows at once
            except Exception as error:
                url, cause = self._access.shown_url, _describe(self._error or error)
                _log.warn("cannot connect to %s (%s); the agent runs unwatched until it can", url, cause)
            finally:
                self._client = None
                await discard(client)
            self.failures += 1
            self._on_trouble()
            wait = _FIRST_WAIT if loop.time() - began > 10 else min(2 * wait, _LONGEST_WAIT)
            self._woken.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait * _random.uniform(0.5, 1)):
                    await self._woken.wait()

    async def _serve(self, client: Client) -> None:
        self._error, self.denied = None, False
        await self._access.connect(
            client,
            name=self._name,
            ping_interval=_PING_INTERVAL,
            pending_size=0,  # so that publish never waits; `client` keeps the buffer small
            error_cb=self._on_error,
            closed_cb=self._on_closed,
        )
        for subject, handler in self._handlers.items():
            await client.subscribe(subject, cb=handler)
        self._client, self._error = client, None
        _log.log(logging.INFO, "connected to %s", self._access.shown_url)
        self._on_up()
        while client.is_connected:
            await self._woken.wait()
            self._woken.clear()
        _log.warn(
            "lost the connection to %s (%s); events are queued meanwhile",
            self._access.shown_url,
            _describe(client.last_error),
        )

    async def _on_error(self, error: Exception) -> None:
        self._error = error
        if "permissions violation" in str(error).lower():
            self.denied = True
            self._on_trouble()
            _log.warn(
                "NATS does not allow this user a subject (%s); check HALFHALT_NAMESPACE and the user's permissions",
                _describe(error),
            )

    async def _on_closed(self) -> None:
        if self._client and not self._client.is_connected:
            self._woken.set()


def _describe(error: Exception | None) -> str:
    return (str(error) or type(error).__name__) if error else "closed by the server"
