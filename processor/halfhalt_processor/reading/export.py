"""Cuts trees out of the log, each with the heartbeats, ticks and breaker changes that the engine saw beside it."""

import contextlib
import gzip
import json
import math
from collections.abc import AsyncGenerator, Callable
from typing import IO

import msgspec
from msgspec.structs import replace
from nats.aio.client import Client

from halfhalt_processor.reading.audit import Case, decode_records, join, read_orders
from halfhalt_processor.reading.prices import read_prices
from halfhalt_processor.reading.scan import read_all, scan
from halfhalt_processor.replay.exported import EXPORT_VERSION, ExportedTree, Sent, Stored
from halfhalt_processor.replay.remedy import is_alarm
from halfhalt_processor.replay.spool import Spool
from halfhalt_processor.stream_names import AUDIT, EVENTS
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import CommandRecord, FalseAlarmRecord, FindingRecord
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.events import ExecutionEnded, ExecutionEvent, ExecutionStarted, Heartbeat, OpenExecution
from halfhalt_protocol.log import Batch, BreakerChanged, Entry, Forwarded, Tick

# As long as the engine waits for more: of a tree that has ended, and of one that is lost.
_ENDED_FOR, _LOST_FOR = 30.0, 3600.0
_ROUNDING = 0.001

Wanted = Callable[[str, ExecutionEvent], bool]
"""Takes a namespace and the start of a root."""


async def export_period(
    client: Client, since: float, until: float, wanted: Wanted
) -> AsyncGenerator[ExportedTree, None]:
    """The trees whose root started between the two times, each to its end."""
    for partition in subjects.PARTITIONS:
        async with contextlib.aclosing(_cut(client, partition, since, until, wanted)) as trees:
            async for tree in trees:
                yield tree


async def export_tree(client: Client, namespace: str, root: str) -> AsyncGenerator[ExportedTree, None]:
    """None if its events have expired, and perhaps several if the root's id was used again much later."""
    first, last = math.inf, 0.0
    async for messages in scan(client, EVENTS, subjects.events(namespace, root)):
        first, last = min(first, messages[0].time), messages[-1].time
    if last:
        cutting = _cut(client, subjects.partition_of(root), first - _ROUNDING, last, None, (namespace, root))
        async with contextlib.aclosing(cutting) as trees:
            async for tree in trees:
                yield tree


def write_tree(file: IO[bytes] | gzip.GzipFile, tree: ExportedTree, no_text: bool = False) -> None:
    """A batch at a time, since a tree may be larger than memory."""
    before, opening, after = _encoded(replace(tree, batches=[])).partition(b'"batches":[')
    file.write(before + opening)
    for number, stored in enumerate(tree.batches):
        for event in stored.events if no_text else ():
            for content in (event.input, event.output) if isinstance(event, ExecutionEvent) else ():
                if content:
                    content.preview = ""
        file.write(b"," * bool(number) + _encoded(stored))
    file.write(after + b"\n")


def _encoded(value: object) -> bytes:
    # ASCII is safe on a terminal.
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


class _Cutting:
    def __init__(self, namespace: str, first: ExecutionEvent) -> None:
        id = first.root_execution_id
        self.batches: Spool[Stored] = Spool()
        self.tree = ExportedTree(
            halfhalt_export=EXPORT_VERSION, id=id, namespace=namespace, agent=first.agent, status="open", batches=[]
        )
        self.start: ExecutionStarted | None = None
        self.open: set[str] = set()
        self._known: set[str] = set()

    def add(self, stored: Stored) -> None:
        self.batches.append(stored)
        for event in stored.events:
            if not isinstance(event, ExecutionEvent):
                continue
            id, is_root = event.execution_id, event.execution_id == self.tree.id
            if isinstance(event, ExecutionEnded):
                self.open.discard(id)
                self.tree.status = event.status if is_root else self.tree.status
            elif isinstance(event, ExecutionStarted) or id not in self._known:
                self.open.add(id)
            if isinstance(event, ExecutionStarted) and is_root:
                self.start, self.tree.agent, self.tree.status = self.start or event, event.agent, "open"
            self._known.add(id)

    def is_over(self, now: float) -> bool:
        return now - self.batches[-1].time > (_LOST_FOR if self.open else _ENDED_FOR)


async def _cut(
    client: Client,
    partition: str,
    since: float,
    until: float,
    wanted: Wanted | None,
    only: tuple[str, str] | None = None,
) -> AsyncGenerator[ExportedTree, None]:
    """Reads a partition's log once, and holds only the trees that are open at one time."""
    cuttings: dict[str, _Cutting] = {}
    subject = only and subjects.events(*only)

    def finish(over: list[str]) -> list[ExportedTree]:
        done = [cuttings.pop(key) for key in over]
        # A descendant's events may come before its root's, so only now is it known whether the tree is wanted.
        kept = [one for one in done if not wanted or (one.start and wanted(one.tree.namespace, one.start))]
        for one in kept:
            own = cases.get((one.tree.namespace, one.tree.id), [])
            one.tree.batches, one.tree.sent = one.batches.simplest(), _sent(own)
            if _is_cleared(one.tree, own):
                one.tree.outcome = "success"
        return [one.tree for one in kept]

    prices = await read_prices(client, partition, since)
    cases = await _read_cases(client, subjects.audit(partition, *only) if only else _audit_of(partition), since)
    async with contextlib.aclosing(scan(client, EVENTS, subjects.log(partition), since=since)) as reading:
        async for messages in reading:
            for message in messages:
                shared = message.subject.endswith((".process", ".entry"))
                cutting = cuttings.get(message.subject)
                if cuttings if shared else cutting or (message.time <= until and subject in (None, message.subject)):
                    with contextlib.suppress(ProtocolError):
                        entry = codec.decode_entry(message.subject, message.data)
                        if isinstance(entry, Batch):
                            entry.events = prices.fill(entry.events, message.time)
                        _add(cuttings, None if shared else message.subject, entry, message.time)
            now = messages[-1].time
            for tree in finish([key for key, one in cuttings.items() if one.is_over(now)]):
                yield tree
            if now > until and not cuttings:
                break
    for tree in finish(list(cuttings)):
        yield tree


def _add(cuttings: dict[str, _Cutting], subject: str | None, entry: Entry, time: float) -> None:
    if isinstance(entry, Batch) and subject:
        if subject not in cuttings:
            if not (first := next((one for one in entry.events if isinstance(one, ExecutionEvent)), None)):
                return
            cuttings[subject] = _Cutting(entry.namespace, first)
        cuttings[subject].add(Stored(time=time, emitter=entry.emitter, events=entry.events))  # type: ignore[arg-type]
    elif isinstance(entry, Batch):
        for beat in (event for event in entry.events if isinstance(event, Heartbeat)):
            parts: dict[str, list[OpenExecution]] = {}
            for one in beat.executions:
                parts.setdefault(one.root_execution_id, []).append(one)
            for root, own in parts.items():
                if cutting := cuttings.get(subjects.events(entry.namespace, root)):
                    cutting.add(Stored(time=time, emitter=entry.emitter, events=[replace(beat, executions=own)]))
    else:
        change = entry.entry if isinstance(entry, Forwarded) else None
        for tree in (cutting.tree for cutting in cuttings.values() if cutting.open):
            if isinstance(entry, Tick):
                tree.ticks.append(round(time, 3))
            elif isinstance(change, BreakerChanged) and change.namespace == tree.namespace:
                tree.breakers.append((time, change))


def _audit_of(partition: str) -> str:
    return subjects.ALL_AUDIT.replace(">", f"{partition}.>")


async def _read_cases(client: Client, subject: str, since: float) -> dict[tuple[str, str], list[Case]]:
    """By namespace and root."""
    records = decode_records(await read_all(client, AUDIT, subject, since))
    records = [one for one in records if isinstance(one, FindingRecord | CommandRecord)]
    if records:
        records += [one for one in await read_orders(client, since=since) if isinstance(one, FalseAlarmRecord)]
    cases: dict[tuple[str, str], list[Case]] = {}
    for case in join(records).findings:
        cases.setdefault((case.namespace or "", case.finding.root_execution_id), []).append(case)
    return cases


def _sent(cases: list[Case]) -> list[Sent]:
    sent = []
    for case in cases:
        where = {name: getattr(case.finding, name) for name in ("execution_id", "detector", "key", "step", "time")}
        sent += [
            Sent(id=one.command.id, action=one.command.action, **where) for one in case.commands if not one.withheld
        ]
    return sent


def _is_cleared(tree: ExportedTree, cases: list[Case]) -> bool:
    """Whether a person has marked all its alarms as false. Those after the marking are silenced."""
    first, last = tree.batches[0].time, tree.batches[-1].time  # its id may have been another run's too
    alarms = [one for one in cases if is_alarm(one.finding) and first <= one.time <= last + _ENDED_FOR]
    return any(one.false_alarm for one in alarms) and all(one.false_alarm or one.silenced_by for one in alarms)
