"""The records of the audit stream: what was found, what was sent, and what came of it."""

from msgspec import Struct

from halfhalt_protocol.commands import Command
from halfhalt_protocol.control import Control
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
    """A receipt's status; or undelivered (no receipt in time), or withdrawn (lifted before a receipt came)."""


class LiftRecord(Record, tag="lift", kw_only=True):
    """A block, throttle, pause or silence ended before its time, or a cancel was dropped before it was sent."""

    command_id: str
    cause: str
    """recovered, answered, ended, released, resumed, silenced, policy, or replaced (by a breaker's next throttle)."""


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
