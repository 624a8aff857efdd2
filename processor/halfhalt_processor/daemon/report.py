"""Tells the operator what happens: a log line and a count for each thing."""

import math
import time
from collections import Counter
from typing import Any

import structlog

from halfhalt_detectors import limits
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.spend import blind
from halfhalt_processor.daemon.metrics import Metrics
from halfhalt_processor.policy_change import mode_changes, mode_of
from halfhalt_protocol.audit import CommandRecord, FindingRecord, LiftRecord, ReceiptRecord, Record, SilenceRecord

_QUIET_FOR = 10.0
_MAX_TROUBLE_CHARS = 300
_STATUSES = ("applied", "accepted", "unread", "stale", "unknown", "unsupported", "undelivered", "withdrawn")
_PROBLEMS = {
    "disconnected": "not processing",
    "fault": "an engine or detector raised, and the event was skipped",
    "log_gap": "messages may have left the stream unread",
    "nats_error": "NATS reported an error",
    "observer_failed": "an observer raised",
    "owner_restarted": "partition starts again from its snapshot",
    "snapshot_failed": "snapshot not saved",
    "snapshot_ignored": "snapshot ignored: the events stream was replaced or cut short",
    "snapshot_rebuilt": "rebuilding partition from the log",
    "too_large": "message dropped: it is larger than the server's max_payload",
}

log = structlog.get_logger()


class Report:
    def __init__(self) -> None:
        self.metrics = Metrics()
        self._warned: dict[str, tuple[float, int]] = {}
        self._replacement: object = None
        self.trouble = ""
        """Why a session or an owner last failed."""
        for problem in _PROBLEMS:  # so that an alert sees the first rise
            self.metrics.problems.labels(problem)
        for count in limits.COUNTS:
            self.metrics.engine.labels(count)

    def applied(self, events: int, counts: Counter[str]) -> None:
        """This empties `counts`."""
        self.metrics.events.inc(events)
        while counts:
            name, count = counts.popitem()
            self.metrics.engine.labels(name).inc(count)

    def skipped(self, partition: str, subject: str, sequence: int, error: Exception) -> None:
        self.metrics.skipped_messages.inc()
        # An operator's mistake must not hide behind a flood from one agent.
        text = "control message skipped" if subject.startswith("halfhalt.control.") else "message skipped"
        self._warn(text, partition=partition, subject=subject, sequence=sequence, reason=str(error))

    def skipped_events(self, partition: str, subject: str, sequence: int, count: int, reason: str) -> None:
        self.metrics.skipped_events.inc(count)
        self._warn(
            "events skipped", partition=partition, subject=subject, sequence=sequence, count=count, reason=reason
        )

    def exceeded(self, partition: str, count: str, namespace: str | None) -> None:
        """Warn that a limit was reached. The engine has already counted it."""
        self._warn(f"limit reached: {count}", partition=partition, namespace=namespace, see="docs/limits.md")

    def problem(self, problem: str, partition: str | None = None, **details: Any) -> None:
        self.metrics.problems.labels(problem).inc()
        self._warn(_PROBLEMS[problem], partition=partition, **details)
        if problem in ("disconnected", "owner_restarted"):
            self.trouble = details["reason"][:_MAX_TROUBLE_CHARS]

    def policy_replaced(self, old: Policy, new: Policy) -> None:
        """Log a change of mode.

        Every partition reports the same change, which is logged once and is never rate-limited.
        """
        replacement = old.text, old.observe, new.text, new.observe
        if replacement != self._replacement and (changes := mode_changes(old, new)):
            log.warning("mode changed", mode=mode_of(new), changes="; ".join(changes))
        self._replacement = replacement

    def recorded(self, record: Record) -> None:
        line = log.bind(namespace=record.namespace)
        match record:
            case FindingRecord(finding=finding):
                self.metrics.findings.labels(finding.detector, str(bool(record.silenced_by)).lower()).inc()
                tell = line.warning if finding.detector == "budget" and finding.kind in blind.KINDS else line.info
                tell(
                    "finding",
                    id=finding.id,
                    detector=finding.detector,
                    kind=finding.kind,
                    agent=finding.agent,
                    execution_id=finding.execution_id,
                    message=finding.message,
                    silenced_by=record.silenced_by,
                )
            case CommandRecord(command=command):
                self.metrics.commands.labels(command.action, record.withheld or "issued").inc()
                line.info(
                    "command",
                    id=command.id,
                    action=command.action,
                    execution_id=command.target.execution_id,
                    agent=command.target.agent,
                    dependency=command.target.dependency,
                    issuer=command.issuer,
                    reason=command.reason,
                    withheld=record.withheld,
                )
            case ReceiptRecord(command_id=id, action=action, status=status):
                self.metrics.outcomes.labels(action, status if status in _STATUSES else "other").inc()
                line.info("outcome", id=id, action=action, status=status, execution_id=record.execution_id)
            case LiftRecord():
                line.info("lifted", id=record.command_id, cause=record.cause)
            case SilenceRecord(control=control):
                line.info("silence", id=record.id, issuer=control.issuer, reason=control.reason)

    def _warn(self, text: str, **details: Any) -> None:
        """Each warning is logged at most once in ten seconds, with a count of those left out."""
        now = time.monotonic()
        warned_at, left_out = self._warned.get(text, (-math.inf, 0))
        if now - warned_at < _QUIET_FOR:
            self._warned[text] = warned_at, left_out + 1
        else:
            self._warned[text] = now, 0
            log.warning(text, **details, left_out=left_out or None)
