"""An HTTP route's connection to NATS. It is made at need, so a daemon whose routes are idle pays nothing."""

import asyncio

from nats.aio.client import Client

from halfhalt._transports.access import Access
from halfhalt_processor.connection import close_connection, open_connection

_TIMEOUT = 5.0


class LazyConnection:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._client: Client | None = None
        self._opening = asyncio.Lock()

    async def client(self) -> Client:
        """Raises Unreachable or SetupError."""
        async with self._opening:
            if not (self._client and self._client.is_connected):
                await self.close()
                self._client = await open_connection(self._access, _TIMEOUT, name="halfhalt ingress")
            return self._client

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await close_connection(client)
