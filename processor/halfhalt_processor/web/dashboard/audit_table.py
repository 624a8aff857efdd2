"""The audit trail, newest first: findings with their commands, operators' commands, and silences.

The latest records are kept as they are, since more may come for their entries. Older ones are settled into entries,
of which a table keeps those that its search finds. So a search reads a trail of any length in bounded memory.
"""

import contextlib
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace
from nats.aio.client import Client

from halfhalt_processor import summaries
from halfhalt_processor.reading.audit import Intervention, audit_filter, decode_records, id_of
from halfhalt_processor.reading.runs import decode_runs
from halfhalt_processor.reading.scan import read_all
from halfhalt_processor.stream_names import AUDIT
from halfhalt_processor.web.dashboard.audit_entries import AuditEntry as AuditEntry
from halfhalt_processor.web.dashboard.audit_entries import RunKey, Search, entries_of
from halfhalt_processor.web.dashboard.queries import AuditQuery
from halfhalt_processor.web.dashboard.reach import Reach
from halfhalt_protocol.audit import Record

MAX_RECORDS = 10_000
_MAX_LISTED = 20
_LOOK_UPS = 200  # of runs' agents, at one time


class AuditPage(Struct, kw_only=True):
    now: float
    total: int
    complete_since: float | None
    """Set if entries before this time were left out, for lack of room."""
    read_until: float | None = None
    """Set if the trail has been read only up to this time so far. Ask again for more."""
    namespaces: list[str] = []
    entries: list[AuditEntry]


class AuditTable:
    def __init__(self, search: Search | None = None) -> None:
        self.reach = Reach(AUDIT, audit_filter(), 0.0)
        self.search = search
        self._agents: dict[RunKey, str] = {}
        self._now = 0.0
        self._clear()

    def _clear(self) -> None:
        self._records: list[Record] = []
        self._fresh: list[AuditEntry] | None = None
        self._settled: list[AuditEntry] = []
        self._unsettled = 0
        self._last = 0.0, 0
        self._cut_at = 0.0
        self._behind = False

    async def update(self, client: Client, now: float, tired: Callable[[], bool] = lambda: False) -> None:
        """Once `tired`, it leaves the rest for the next time."""
        if not self.reach.enough:
            self._clear()
        self._now, self._behind = now, True
        async with contextlib.aclosing(self.reach.news(client, now)) as reading:
            async for messages in reading:
                if messages := [one for one in messages if (one.time, one.sequence) > self._last]:
                    self._last, self._fresh = (messages[-1].time, messages[-1].sequence), None
                    self._records += decode_records(messages)
                if len(self._records) > max(MAX_RECORDS, self._unsettled + MAX_RECORDS // 2):
                    self._settle(await self._named(client))
                    if tired():
                        return
        self._fresh, self._behind = await self._named(client), False

    def page(self, query: AuditQuery, search: Search | None = None) -> AuditPage:
        search, since = search or Search(query), self._now - query.since
        fresh = [entry for entry in self._entries() if entry.time >= since and search.finds(entry)]
        # A search of its own has seen the settled ones with all their receipts.
        settled = [one for one in self._settled if one.time >= since and (self.search or search.finds(one))]
        entries = sorted([*settled, *fresh], key=lambda entry: entry.time)[::-1]
        cut_at = max([self._cut_at, *(entry.time for entry in entries[MAX_RECORDS:][:1])])
        del entries[MAX_RECORDS:]
        return AuditPage(
            now=self._now,
            total=len(entries),
            complete_since=cut_at if cut_at > since else None,
            read_until=self._last[0] if self._behind else None,
            namespaces=sorted({entry.namespace for entry in [*self._settled, *self._entries()] if entry.namespace}),
            entries=[_shortened(entry) for entry in entries[query.offset : query.offset + query.limit]],
        )

    def _entries(self) -> list[AuditEntry]:
        if self._fresh is None:
            self._fresh = entries_of(self._records, self._agents)
        return self._fresh

    async def _named(self, client: Client) -> list[AuditEntry]:
        """The entries. An order names a run only by its id, so where no record has its agent, its summary is asked."""
        entries = self._entries()
        unnamed = dict.fromkeys(one.run for one in entries if not one.agent and one.run not in self._agents)
        for run in [run for run in unnamed if run][-_LOOK_UPS:]:
            messages = await read_all(client, summaries.STREAM, summaries.runs_filter(run[0], "execution_id", run[1]))
            self._agents[run] = next((found.agent for found in decode_runs(messages)), "")
        for entry in entries:
            entry.agent = entry.agent or (self._agents.get(entry.run, "") if entry.run else "")
        return entries

    def _settle(self, entries: list[AuditEntry]) -> None:
        """All that has no record in the newer half, and is no longer in force."""
        newer = self._records[-(MAX_RECORDS // 2) :]
        recent = {id_of(record) for record in newer}
        kept = {entry.id for entry in entries if entry.until > newer[0].time or not recent.isdisjoint(_ids(entry))}
        # A release and what it lifted each tell of the other.
        for entry in entries:
            undoings = [entry.released_by, *(one.ended_by for one in entry.commands)]
            if not kept.isdisjoint(tied := {entry.id, *(command.id for command in undoings if command)}):
                kept |= tied
        over = [entry for entry in entries if entry.id not in kept]
        self._settled += [_shortened(entry) for entry in over if self.search is None or self.search.finds(entry)]
        if len(self._settled) > MAX_RECORDS:
            self._settled.sort(key=lambda entry: entry.time)
            self._cut_at = max(self._cut_at, self._settled[-MAX_RECORDS - 1].time)
            del self._settled[:-MAX_RECORDS]
        wanted = {id for entry in entries if entry.id in kept for id in _ids(entry)}
        self._records = [record for record in self._records[: -len(newer)] if id_of(record) in wanted] + newer
        self._unsettled, self._fresh = len(self._records), None


def _ids(entry: AuditEntry) -> list[str]:
    return [entry.id, *(one.command.id for one in entry.commands)]


def _shortened(entry: AuditEntry) -> AuditEntry:
    """A breaker sends a command every few seconds, and an order may reach thousands of runs."""

    def brief(one: Intervention) -> Intervention:
        return replace(one, receipts=one.receipts[-_MAX_LISTED:])

    if case := entry.finding:
        listed = [brief(one) for one in case.commands[-_MAX_LISTED:]]
        return replace(
            entry, finding=replace(case, commands=listed), left_out=entry.left_out + len(case.commands) - len(listed)
        )
    if one := entry.command:
        return replace(entry, command=brief(one), left_out=entry.left_out + len(one.receipts[:-_MAX_LISTED]))
    return entry
