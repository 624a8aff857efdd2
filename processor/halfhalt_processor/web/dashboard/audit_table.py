"""The audit trail, newest first: findings with their commands, operators' commands, and silences."""

from itertools import islice

from msgspec import Struct
from msgspec.structs import replace
from nats.aio.client import Client

from halfhalt_processor.reading.audit import Case, Intervention, audit_filter, decode_records, join
from halfhalt_processor.stream_names import AUDIT
from halfhalt_processor.web.dashboard.queries import AuditQuery
from halfhalt_processor.web.dashboard.reach import Reach
from halfhalt_protocol.audit import Record, SilenceRecord

MAX_RECORDS = 10_000
_MAX_LISTED = 20


class AuditEntry(Struct, kw_only=True, omit_defaults=True):
    id: str
    kind: str
    """finding, command or silence: the field of that name is set."""
    time: float
    namespace: str | None
    finding: Case | None = None
    command: Intervention | None = None
    silence: SilenceRecord | None = None
    released_at: float | None = None
    """Of a silence."""
    left_out: int = 0
    """A finding's earlier commands, or a command's earlier receipts."""


class AuditPage(Struct, kw_only=True):
    now: float
    total: int
    complete_since: float | None
    """Set if records before this time were left out, for lack of room."""
    entries: list[AuditEntry]


class AuditTable:
    def __init__(self) -> None:
        self.reach = Reach(AUDIT, audit_filter(), 0.0)
        self._records: dict[tuple[int, float], Record] = {}
        self._entries: list[AuditEntry] | None = None
        self._cut_at = self._now = 0.0

    async def update(self, client: Client, now: float) -> None:
        if not self.reach.enough:
            self._records, self._entries = {}, None
        async for messages in self.reach.news(client, now):
            for message in messages:
                if (key := (message.sequence, message.time)) not in self._records:
                    for record in decode_records([message]):
                        self._records[key] = record
                    self._entries = None
            for key in list(islice(self._records, max(0, len(self._records) - MAX_RECORDS))):
                self._cut_at = self._records.pop(key).time
        self._now = now

    def page(self, query: AuditQuery) -> AuditPage:
        if self._entries is None:
            self._entries = _entries(list(self._records.values()))
        since = self._now - query.since
        entries = [
            entry
            for entry in self._entries
            if entry.time >= since
            and query.kind in (None, entry.kind)
            and (query.namespace is None or entry.namespace in (None, query.namespace))
        ]
        if words := query.words:
            entries = [entry for entry in entries if all(map(_text(entry).__contains__, words))]
        return AuditPage(
            now=self._now,
            total=len(entries),
            complete_since=self._cut_at if self._cut_at > since else None,
            entries=[_shortened(entry) for entry in entries[query.offset : query.offset + query.limit]],
        )


def _entries(records: list[Record]) -> list[AuditEntry]:
    trail = join(records)
    explained = {one.command.id for case in trail.findings for one in case.commands}
    released = {one.command.releases: one.time for one in trail.commands}
    entries = [
        AuditEntry(id=case.finding.id, kind="finding", time=case.time, namespace=case.namespace, finding=case)
        for case in trail.findings
    ]
    entries += [
        AuditEntry(id=one.command.id, kind="command", time=one.time, namespace=one.namespace, command=one)
        for one in trail.commands
        if one.command.id not in explained
    ]
    entries += [
        AuditEntry(
            id=s.id,
            kind="silence",
            time=s.time,
            namespace=s.control.namespace,
            silence=s,
            released_at=released.get(s.id),
        )
        for s in trail.silences
    ]
    return sorted(entries, key=lambda entry: entry.time)[::-1]


def _text(entry: AuditEntry) -> str:
    parts: list[str | None] = [entry.id, entry.kind]
    if entry.finding:
        found = entry.finding.finding
        parts += [found.detector, found.kind, found.message, found.agent, found.execution_id, found.root_execution_id]
        parts += [found.correlation_id, found.session_id, found.dependency]
    for one in entry.finding.commands if entry.finding else filter(None, [entry.command]):
        command, target = one.command, one.command.target
        parts += [command.id, command.action, command.issuer, command.reason, one.outcome, one.withheld]
        parts += [target.execution_id, target.agent, target.dependency]
    if entry.silence:
        control = entry.silence.control
        parts += [control.issuer, control.reason, control.agent, control.detector, control.execution_id]
        parts += [control.tool_name, control.dependency]
    return "\n".join(filter(None, parts)).casefold()


def _shortened(entry: AuditEntry) -> AuditEntry:
    """A breaker sends a command every few seconds, and an order may reach thousands of runs."""

    def brief(one: Intervention) -> Intervention:
        return replace(one, receipts=one.receipts[-_MAX_LISTED:])

    if case := entry.finding:
        listed = [brief(one) for one in case.commands[-_MAX_LISTED:]]
        return replace(entry, finding=replace(case, commands=listed), left_out=len(case.commands) - len(listed))
    if one := entry.command:
        return replace(entry, command=brief(one), left_out=len(one.receipts[:-_MAX_LISTED]))
    return entry
