"""What all viewers share. Each part is brought up to date when someone asks for it, by reading only what is new."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from nats.aio.client import Client

from halfhalt_processor.reading.processors import Processors
from halfhalt_processor.reading.runs import find_runs
from halfhalt_processor.reading.scan import count_messages
from halfhalt_processor.reading.status import Status, processors_in, read_status
from halfhalt_processor.reading.touch import Run
from halfhalt_processor.stream_names import AUDIT
from halfhalt_processor.web.dashboard import audit_table
from halfhalt_processor.web.dashboard.audit_entries import Search
from halfhalt_processor.web.dashboard.audit_table import AuditPage, AuditTable
from halfhalt_processor.web.dashboard.queries import FOR_EVER, AuditQuery
from halfhalt_processor.web.dashboard.run_table import RunTable

FRESH_FOR = 1.0
_RUNS_FRESH_FOR = 10.0
_RELEASED_WITHIN = 86400.0  # so far before the period may lie what a release in it lifted
_MAX_SEARCHES = 4
_MAX_IDS = 3

_T = TypeVar("_T")


class _Shared(Generic[_T]):
    def __init__(self, read: Callable[[], Awaitable[_T]], fresh_for: float | None = None) -> None:
        self._read, self._fresh_for = read, fresh_for
        self._lock = asyncio.Lock()
        self._value: _T
        self._stale_at = -math.inf

    async def get(self, current: Callable[[], bool] = lambda: True) -> _T:
        async with self._lock:
            if time.monotonic() > self._stale_at or not current():
                self._value = await self._read()
                self._stale_at = time.monotonic() + (self._fresh_for or FRESH_FOR)
            return self._value


class View:
    def __init__(self, client: Client, tired: Callable[[], bool] = lambda: False) -> None:
        """`tired` says when a long reading should answer with what it has."""
        self.client, self._tired = client, tired
        self._searches: dict[tuple[object, ...], _Searching] = {}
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

    async def audit_page(self, query: AuditQuery) -> AuditPage:
        """From the shared table if that has all that could match, and otherwise from one for this search alone."""
        if not query.words:
            page = (await self.audit(query.since + _RELEASED_WITHIN)).page(query)
            if not (page.complete_since and (query.kind or query.namespace)):
                return page
        key = query.q, query.kind, query.namespace
        searching = self._searches.pop(key) if key in self._searches else _Searching(self, query, self._tired)
        self._searches[key] = searching
        if len(self._searches) > _MAX_SEARCHES:
            del self._searches[next(iter(self._searches))]
        return await searching.page(query)

    async def _update_runs(self) -> RunTable:
        status = await self.status()
        await self._run_table.update(self.client, processors_in(status), status.commands)
        return self._run_table

    async def _update_audit(self) -> AuditTable:
        await self._audit_table.update(self.client, (await self.status()).now, self._tired)
        return self._audit_table


class _Searching:
    """One search of the audit trail. It reads the whole retention, since an entry may rest on a much earlier one."""

    def __init__(self, view: View, query: AuditQuery, tired: Callable[[], bool]) -> None:
        self._view, self._query, self._tired = view, query, tired
        self._search = _Shared(self._look_up_runs, _RUNS_FRESH_FOR)
        self._own = AuditTable()
        self._own.reach.want(FOR_EVER)
        self._table = _Shared(self._update)

    async def page(self, query: AuditQuery) -> AuditPage:
        return (await self._table.get()).page(query, await self._search.get())

    async def _update(self) -> AuditTable:
        view = self._view
        if await count_messages(view.client, AUDIT) <= audit_table.MAX_RECORDS:
            return await view.audit(FOR_EVER)
        self._own.search = await self._search.get()
        await self._own.update(view.client, (await view.status()).now, self._tired)
        return self._own

    async def _look_up_runs(self) -> Search:
        view, query = self._view, self._query
        known = (await view.runs(FOR_EVER)).runs if query.words else []
        runs = {
            word: [run for run in known if word in run.agent.casefold() or word in run.execution_id.casefold()]
            for word in query.words
            if len(word) > 1
        }
        for id in query.q.split()[:_MAX_IDS]:
            found = await find_runs(view.client, id, query.namespace, await view.processors())
            runs.setdefault(id.casefold(), []).extend(found)
        return Search(query, {word: [Run.of(run) for run in found] for word, found in runs.items()})
