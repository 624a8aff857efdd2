"""The records of the audit stream: what was found, what was sent, and what came of it."""

import copy

from msgspec import Struct

from halfhalt_protocol.commands import Command
from halfhalt_protocol.control import Control, is_control_id
from halfhalt_protocol.findings import AnyFinding


class Record(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    """One audit record. The engine fills in `position` and `time`."""

    namespace: str | None = None
    root_execution_id: str | None = None
    position: tuple[int, int] = (0, 0)
    """The sequence of the log entry that caused it, and a count within that entry. A successor derives the same."""
    time: float = 0.0


class FindingRecord(Record, tag="finding", kw_only=True):
    finding: AnyFinding
    silenced_by: str | None = None


class CommandRecord(Record, tag="command", kw_only=True):
    command: Command
    withheld: str | None = None
    """Why it was not sent: the mode (observe or nudge), holdout, or cap (too many stops)."""


class ReceiptRecord(Record, tag="receipt", kw_only=True):
    """What came of sending a command to one process."""

    command_id: str
    action: str
    emitter: str
    execution_id: str | None = None
    agent: str = ""
    """That execution's."""
    status: str
    """A receipt's status; or undelivered (no receipt in time), withdrawn (lifted before a receipt came), or held
    (a resume met a run that another pause holds)."""
    interim: bool = False
    """Only as it is stored: see `stored_form`."""

    def __post_init__(self) -> None:
        if self.interim:
            self.status, self.interim = "accepted", False


class LiftRecord(Record, tag="lift", kw_only=True):
    """A block, throttle, pause or silence ended before its time, or a cancel was dropped before it was sent."""

    command_id: str
    cause: str
    """recovered, answered, ended, released, resumed, silenced, policy, replaced (by a breaker's next throttle), or
    abandoned (no one calls a breaker's dependency any more)."""
    by: str | None = None
    """The id of the operator's release or resume."""
    issuer: str = ""
    reason: str = ""

    @classmethod
    def of(
        cls, namespace: str | None, root_id: str | None, command_id: str, cause: str, by: Command | None
    ) -> "LiftRecord":
        record = cls(namespace=namespace, root_execution_id=root_id, command_id=command_id, cause=cause)
        if by:
            record.by, record.issuer, record.reason = by.id, by.issuer, by.reason
        return record


class AnswerRecord(Record, tag="answer", kw_only=True):
    """The model answered a nudge: the repetition is meant."""

    execution_id: str
    agent: str = ""
    detector: str
    finding_id: str
    reason: str = ""
    """The model's own words. Empty if the agent captures no text."""
    steps: int
    """How many more steps the answer buys."""


class FalseAlarmRecord(Record, tag="false_alarm", kw_only=True):
    """A person says that a run was doing good work, whatever was found in it."""

    id: str
    control: Control


class SilenceRecord(Record, tag="silence", kw_only=True):
    id: str
    control: Control


AnyRecord = FindingRecord | CommandRecord | ReceiptRecord | LiftRecord | AnswerRecord | FalseAlarmRecord | SilenceRecord


def stored_form(record: Record) -> Record:
    """The first release's CLI fails unless an order is `applied` or `in_force`. Only the second is true of this one."""
    if isinstance(record, ReceiptRecord) and record.status == "accepted" and is_control_id(record.command_id):
        record = copy.copy(record)
        record.status, record.interim = "in_force", True
    return record
