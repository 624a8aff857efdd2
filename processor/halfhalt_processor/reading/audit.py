"""The audit stream: its records, and findings joined to their commands and receipts."""

import contextlib
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable

from msgspec import Struct
from nats.aio.client import Client

from halfhalt_processor.reading.scan import Message, scan
from halfhalt_processor.stream_names import AUDIT
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import (
    AnswerRecord,
    CommandRecord,
    FalseAlarmRecord,
    FindingRecord,
    LiftRecord,
    ReceiptRecord,
    Record,
    SilenceRecord,
)
from halfhalt_protocol.commands import Command
from halfhalt_protocol.control import Control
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
    """withheld, pending (no receipt), done (a release that no agent has to answer), or the most telling receipt's."""
    receipts: list[ReceiptRecord] = []
    """The latest for each execution or process."""
    lift: LiftRecord | None = None
    ended_by: Command | None = None
    """The operator's release or resume, which says who and why."""
    ended_at: float | None = None
    """When it was lifted or released, if it did not run out."""
    released: Command | None = None
    """What a release lifted, if that was a command."""
    released_silence: Control | None = None
    breaker: str | None = None
    """Of a release for a breaker: off or armed, which is what it made it."""

    @property
    def until(self) -> float:
        """When it ceased to hold, or will."""
        return self.ended_at or self.time + (self.command.duration or 0.0)


class Case(Struct, kw_only=True):
    """A finding, and what was done about it."""

    namespace: str | None
    time: float
    finding: AnyFinding
    silenced_by: str | None = None
    commands: list[Intervention] = []
    answer: AnswerRecord | None = None
    """The model's word that the repetition is meant."""
    ending: str | None = None
    """Of a breaker's outage that is over: recovered, abandoned, released, silenced or policy."""
    false_alarm: FalseAlarmRecord | None = None
    """A person's word that the run was doing good work."""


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


async def read_findings(
    client: Client,
    wanted: Callable[[AnyFinding], bool],
    *,
    since: float | None = None,
    namespace: str | None = None,
    root: str | None = None,
) -> list[Record]:
    """The newest records of the findings that are `wanted`, however many others lie between them."""
    records: deque[Record] = deque(maxlen=MAX_RECORDS)
    ids: set[str | None] = set()
    async for messages in scan(client, AUDIT, audit_filter(namespace, root), since=since):
        for record in decode_records(messages, namespace):
            if isinstance(record, FindingRecord):
                kept = wanted(record.finding)
            elif isinstance(record, CommandRecord):
                kept = record.command.finding_id in ids or record.command.releases in ids
            elif isinstance(record, FalseAlarmRecord):
                kept = not ids.isdisjoint(record.control.finding_ids)
            else:
                kept = id_of(record) in ids
            if kept:
                ids.add(id_of(record))
                records.append(record)
    return list(records)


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
        elif isinstance(record, AnswerRecord) and record.finding_id in cases:
            cases[record.finding_id].answer = record
        elif isinstance(record, FalseAlarmRecord):
            for id in cases.keys() & record.control.finding_ids:
                if cases[id].namespace == record.namespace:
                    cases[id].false_alarm = record
    for id, one in commands.items():
        one.receipts, one.lift = list(receipts.get(id, {}).values()), lifts.get(id)
        one.outcome = "withheld" if one.withheld else outcome_of(receipt.status for receipt in one.receipts)
        one.ended_at = one.lift.time if one.lift else None
        if case := cases.get(one.command.finding_id or ""):
            case.commands.append(one)
            if not case.finding.execution_id and one.lift and one.lift.cause != "replaced":
                case.ending = case.ending or one.lift.cause
    silences = [record for record in ordered if isinstance(record, SilenceRecord)]
    _link_releases(commands, {silence.id: silence for silence in silences})
    _link_resumes(list(commands.values()))
    return Trail(findings=list(cases.values()), commands=list(commands.values()), silences=silences)


def _link_releases(commands: dict[str, Intervention], silences: dict[str, SilenceRecord]) -> None:
    """A release names only an id. It belongs to the namespace of what it lifted."""
    for one in commands.values():
        id = one.command.releases or ""
        held, silence = commands.get(id), silences.get(id)
        lifted = held or silence
        if one.command.action != "release" or lifted is None:
            one.namespace = one.namespace or next((receipt.namespace for receipt in one.receipts), None)
            continue
        if one.namespace and lifted.namespace not in (None, one.namespace):
            continue
        one.namespace = lifted.namespace
        if held:
            one.released = held.command
            by_breaker = held.command.finding_id and not held.command.target.execution_id
            one.breaker = "armed" if held.breaker == "off" else "off" if by_breaker else None
            _end(held, one)
        elif silence:
            one.released_silence = silence.control
        # A release has its effect whether or not anyone is left to hear of it.
        if one.breaker or one.outcome == "stale" or not (one.receipts or (held and held.receipts)):
            one.outcome = "done"


def _link_resumes(commands: list[Intervention]) -> None:
    resumes = [one for one in commands if one.command.action == "resume"]
    times = [one.time for one in resumes]
    for pause in (one for one in commands if one.command.action == "pause" and resumes):
        if pause.ended_by or (pause.lift and pause.lift.cause != "resumed"):
            continue
        during = resumes[bisect_left(times, pause.time) : bisect_right(times, pause.until)]
        during = [one for one in during if one.namespace == pause.namespace]
        same = [one for one in during if one.command.target == pause.command.target]
        if resume := same[:1] or (during[-1:] if pause.lift else []):
            _end(pause, resume[0])


def _end(held: Intervention, by: Intervention) -> None:
    if held.ended_by is None:
        held.ended_by, held.ended_at = by.command, held.ended_at or by.time


def id_of(record: Record) -> str:
    """Of the finding, command or silence that a record is, or tells of."""
    match record:
        case FindingRecord(finding=about) | CommandRecord(command=about):
            return about.id
        case (
            ReceiptRecord(command_id=id)
            | LiftRecord(command_id=id)
            | AnswerRecord(finding_id=id)
            | SilenceRecord(id=id)
        ):
            return id
        case FalseAlarmRecord(control=control) if control.finding_ids:
            return control.finding_ids[-1]
    return ""


def outcome_of(statuses: Iterable[str]) -> str:
    seen = set(statuses)
    return next((status for status in _TELLING if status in seen), min(seen, default="pending"))


async def _read(client: Client, subject: str, since: float | None, namespace: str | None, limit: int) -> list[Record]:
    records: deque[Record] = deque(maxlen=limit)
    async for messages in scan(client, AUDIT, subject, since=since):
        records += decode_records(messages, namespace)
    return list(records)
