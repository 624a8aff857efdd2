"""The metrics that need state: how long agents take to obey a verdict, and how many events they have dropped."""

import time
from collections import OrderedDict
from typing import TypeVar

from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_detectors.journal import Output
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.metrics import Metrics
from halfhalt_processor.daemon.observer import Observer
from halfhalt_protocol.audit import CommandRecord, FindingRecord, ReceiptRecord, Record
from halfhalt_protocol.commands import Command
from halfhalt_protocol.events import Heartbeat
from halfhalt_protocol.log import Batch, Entry

_MAX_VERDICTS = 10_000
_MAX_EMITTERS = 200_000
_INTRODUCTIONS = 15.0  # seconds; three heartbeats

K = TypeVar("K")
V = TypeVar("V")


class Meter(Observer):
    """One for all partitions, since an emitter tells each of them the same total."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._found_at: OrderedDict[str, float] = OrderedDict()
        self._dropped: OrderedDict[tuple[str, str], int] = OrderedDict()
        self._taken_at = 0.0

    def watch(self, link: Link, engine: BaseEngine) -> Observer:
        self._taken_at = time.monotonic()
        return self

    def applied(self, entry: Entry, output: Output) -> None:
        if type(entry) is Batch and entry.events and type(beat := entry.events[0]) is Heartbeat:
            key = entry.namespace, entry.emitter
            # If an emitter is first heard just after a takeover, the previous owner has already counted its total.
            known = beat.dropped if time.monotonic() - self._taken_at < _INTRODUCTIONS else 0
            known = self._dropped.pop(key, known)
            self._metrics.emitter_dropped.inc(max(0, beat.dropped - known))
            _keep(self._dropped, key, max(known, beat.dropped), _MAX_EMITTERS)

    def recorded(self, record: Record) -> None:
        match record:
            case FindingRecord(finding=finding):
                _keep(self._found_at, finding.id, record.time, _MAX_VERDICTS)
            case CommandRecord(command=Command(id=id, finding_id=str(cause))) if cause in self._found_at:
                self._found_at[id] = self._found_at.pop(cause)
            case ReceiptRecord(command_id=id, status="applied" | "accepted") if id in self._found_at:
                self._metrics.reaction.labels(record.action).observe(record.time - self._found_at.pop(id))


def _keep(recent: OrderedDict[K, V], key: K, value: V, most: int) -> None:
    recent[key] = value
    if len(recent) > most:
        recent.popitem(last=False)
