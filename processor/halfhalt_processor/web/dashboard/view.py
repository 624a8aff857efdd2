"""What all viewers share. Each part is brought up to date when someone asks for it, by reading only what is new."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from nats.aio.client import Client

from halfhalt_processor.reading.processors import Processors
from halfhalt_processor.reading.status import Status, processors_in, read_status
from halfhalt_processor.web.dashboard.audit_table import AuditTable
from halfhalt_processor.web.dashboard.run_table import RunTable

FRESH_FOR = 1.0

_T = TypeVar("_T")


class _Shared(Generic[_T]):
    def __init__(self, read: Callable[[], Awaitable[_T]]) -> None:
        self._read = read
        self._lock = asyncio.Lock()
        self._value: _T
        self._stale_at = -math.inf

    async def get(self, current: Callable[[], bool] = lambda: True) -> _T:
        async with self._lock:
            if time.monotonic() > self._stale_at or not current():
                self._value = await self._read()
                self._stale_at = time.monotonic() + FRESH_FOR
            return self._value


class View:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._run_table, self._audit_table = RunTable(), AuditTable()
        self._status = _Shared(lambda: read_status(client))
        self._runs = _Shared(self._update_runs)
        self._audit = _Shared(self._update_audit)

    async def status(self) -> Status:
        return await self._status.get()

    async def processors(self) -> Processors:
        return processors_in(await self.status())

    async def runs(self, period: float) -> RunTable:
        """It holds at least the last `period` seconds."""
        self._run_table.reach.want(period)
        return await self._runs.get(lambda: self._run_table.reach.enough)

    async def audit(self, period: float) -> AuditTable:
        self._audit_table.reach.want(period)
        return await self._audit.get(lambda: self._audit_table.reach.enough)

    async def _update_runs(self) -> RunTable:
        await self._run_table.update(self.client, await self.processors())
        return self._run_table

    async def _update_audit(self) -> AuditTable:
        await self._audit_table.update(self.client, (await self.status()).now)
        return self._audit_table
