"""The audit stream: its records, and findings joined to their commands and receipts."""

import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Iterable

from msgspec import Struct
from nats.aio.client import Client

from halfhalt_processor.reading.scan import Message, scan
from halfhalt_processor.stream_names import AUDIT
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import CommandRecord, FindingRecord, LiftRecord, ReceiptRecord, Record, SilenceRecord
from halfhalt_protocol.commands import Command
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.findings import AnyFinding

MAX_RECORDS = 50_000
# Of several answers, the one that an operator most needs to know. A stale one is from a run that had already ended.
_TELLING = ("undelivered", "unsupported", "unread", "accepted", "applied", "unknown", "stale", "withdrawn")


class Intervention(Struct, kw_only=True):
    """A command, and what came of it."""

    namespace: str | None
    root_execution_id: str | None
    """None for an operator's command."""
    time: float
    command: Command
    withheld: str | None = None
    """Why it was not sent: observe or nudge (the mode), or cap."""
    outcome: str = "pending"
    """withheld, pending (no receipt), or the most telling of its receipts' statuses."""
    receipts: list[ReceiptRecord] = []
    """The latest for each execution or process."""
    lift: LiftRecord | None = None


class Case(Struct, kw_only=True):
    """A finding, and what was done about it."""

    namespace: str | None
    time: float
    finding: AnyFinding
    silenced_by: str | None = None
    commands: list[Intervention] = []


class Trail(Struct, kw_only=True):
    """Each list is oldest first."""

    findings: list[Case]
    commands: list[Intervention]
    """All of them, also those that a finding lists."""
    silences: list[SilenceRecord]


def audit_filter(namespace: str | None = None, root: str | None = None) -> str:
    if root is None:
        return subjects.ALL_AUDIT  # an order for every namespace has none in its subject
    return subjects.audit(subjects.partition_of(root), namespace or "*", root)


def decode_records(messages: Iterable[Message], namespace: str | None = None) -> list[Record]:
    """Leaves out other namespaces' records, and those of a later release."""
    records = []
    for message in messages:
        if namespace is None or message.subject.split(".")[3:4] in ([namespace], ["_"]):
            with contextlib.suppress(ProtocolError):
                records.append(codec.decode_record(message.data))
    return records


async def read_records(
    client: Client,
    *,
    since: float | None = None,
    namespace: str | None = None,
    root: str | None = None,
    limit: int = MAX_RECORDS,
) -> list[Record]:
    """The newest `limit` records, oldest first. Those of a `root` lack operators' commands: see `read_orders`."""
    return await _read(client, audit_filter(namespace, root), since, namespace, limit)


async def read_orders(client: Client, *, since: float | None = None, namespace: str | None = None) -> list[Record]:
    """The records that belong to no one tree: operators' commands and silences, and whole processes' receipts."""
    return await _read(client, subjects.audit("*", "*", None), since, namespace, MAX_RECORDS)


async def follow_records(
    client: Client, *, since: float | None = None, after: int | None = None, namespace: str | None = None
) -> AsyncGenerator[list[Record], None]:
    """Records as they are stored, and an empty list now and then while none come."""
    async with contextlib.aclosing(
        scan(client, AUDIT, subjects.ALL_AUDIT, since=since, after=after, follow=True)
    ) as reading:
        async for messages in reading:
            yield decode_records(messages, namespace)


def join(records: Iterable[Record]) -> Trail:
    ordered = sorted(records, key=lambda record: (record.time, record.position))
    cases: dict[str, Case] = {}
    commands: dict[str, Intervention] = {}
    receipts: dict[str, dict[tuple[str, str | None], ReceiptRecord]] = {}
    lifts: dict[str, LiftRecord] = {}
    for record in ordered:
        if isinstance(record, FindingRecord):
            cases[record.finding.id] = Case(
                namespace=record.namespace, time=record.time, finding=record.finding, silenced_by=record.silenced_by
            )
        elif isinstance(record, CommandRecord):
            if record.command.id in commands:  # a store that was lost uses its ids again
                receipts.pop(record.command.id, None)
                lifts.pop(record.command.id, None)
            commands[record.command.id] = Intervention(
                namespace=record.namespace,
                root_execution_id=record.root_execution_id,
                time=record.time,
                command=record.command,
                withheld=record.withheld,
            )
        elif isinstance(record, ReceiptRecord):
            receipts.setdefault(record.command_id, {})[record.emitter, record.execution_id] = record
        elif isinstance(record, LiftRecord):
            lifts.setdefault(record.command_id, record)
    for id, one in commands.items():
        one.receipts, one.lift = list(receipts.get(id, {}).values()), lifts.get(id)
        one.outcome = "withheld" if one.withheld else outcome_of(receipt.status for receipt in one.receipts)
        if case := cases.get(one.command.finding_id or ""):
            case.commands.append(one)
    silences = [record for record in ordered if isinstance(record, SilenceRecord)]
    return Trail(findings=list(cases.values()), commands=list(commands.values()), silences=silences)


def outcome_of(statuses: Iterable[str]) -> str:
    seen = set(statuses)
    return next((status for status in _TELLING if status in seen), min(seen, default="pending"))


async def _read(client: Client, subject: str, since: float | None, namespace: str | None, limit: int) -> list[Record]:
    records: deque[Record] = deque(maxlen=limit)
    async for messages in scan(client, AUDIT, subject, since=since):
        records += decode_records(messages, namespace)
    return list(records)
