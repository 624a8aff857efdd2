"""Sealed events in, verdict out. The player stands where the agent stood: it takes every command at once."""

from collections.abc import Iterable

from msgspec import Struct, field

from halfhalt_detectors.embedded import Embedded
from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.pulse import Pulse
from halfhalt_protocol.audit import CommandRecord, FindingRecord
from halfhalt_protocol.commands import Command
from halfhalt_protocol.content import seal
from halfhalt_protocol.events import (
    Event,
    ExecutionEvent,
    Receipt,
    StepCompleted,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
)
from halfhalt_protocol.findings import Finding
from halfhalt_protocol.log import Batch
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE

_EMITTER = "replay"


class Work(Struct):
    calls: int = 0
    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0

    def add(self, other: "Work") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def count(self, event: ExecutionEvent) -> None:
        if isinstance(event, ToolStarted):
            self.calls += 1
        elif isinstance(event, StepStarted):
            self.steps += 1
        elif isinstance(event, StepCompleted):
            self.tokens += event.input_tokens + event.output_tokens
            self.cost += event.cost


class Moment(Struct):
    """A finding, and the command that it led to."""

    call: int
    """The index of the last call that had started, from 0; or -1 before the first."""
    finding: Finding
    command: Command | None = None
    withheld: str | None = None


class Verdict(Struct):
    moments: list[Moment] = []
    total: Work = field(default_factory=Work)
    saved: Work = field(default_factory=Work)
    """What the recording has after a cancel."""
    faults: dict[str, str] = {}
    """What raised, and its first error."""

    @property
    def cancelled(self) -> bool:
        return any(command.action == "cancel" for _, command in self.commands)

    @property
    def commands(self) -> list[tuple[int, Command]]:
        """Those that would have been sent, each with its call."""
        return [(moment.call, moment.command) for moment in self.moments if moment.command and not moment.withheld]


def play(events: Iterable[ExecutionEvent], policy: Policy, namespace: str = DEFAULT_NAMESPACE) -> Verdict:
    """Judge one tree's events. Their `time` stands for the log's."""
    player = _Player(policy, namespace)
    for event in events:
        player.take(event)
    return player.finish()


class _Player:
    def __init__(self, policy: Policy, namespace: str) -> None:
        self._engine = Embedded(policy)
        self._pulse = Pulse(policy, namespace)
        self._namespace = namespace
        self._verdict = Verdict()
        self._began: float | None = None
        self._now = self._judged_until = 0.0
        self._cancelled: set[str | None] = set()
        self._blocks: dict[str, tuple[float, Command]] = {}
        self._refused: dict[tuple[str | None, str], str] = {}

    def take(self, event: ExecutionEvent) -> None:
        if self._began is None:
            self._began = event.time
        if event.root_execution_id not in self._cancelled:
            for heartbeat in self._pulse.before(event):
                if event.root_execution_id not in self._cancelled:
                    self._publish(heartbeat)
            self._pulse.note(event)
        self._now = max(self._now, event.time)
        self._verdict.total.count(event)
        if self._cancelled and not self._cancelled.isdisjoint(
            (event.execution_id, event.parent_execution_id, event.root_execution_id)
        ):
            self._cancelled.add(event.execution_id)
            self._verdict.saved.count(event)
        else:
            self._publish(self._gate(event) if self._blocks or self._refused else event)

    def finish(self) -> Verdict:
        self._verdict.total.seconds = self._now - (self._began or 0.0)
        self._verdict.saved.seconds = self._now - self._judged_until
        return self._verdict

    def _gate(self, event: ExecutionEvent) -> ExecutionEvent:
        """A call that is blocked or interrupted never gets its recorded result."""
        if isinstance(event, ToolStarted) and self._is_blocked(event):
            self._refused[event.execution_id, event.tool_call_id] = "blocked"
        elif isinstance(event, ToolCompleted | ToolFailed) and (
            refused := self._refused.pop((event.execution_id, event.tool_call_id), None)
        ):
            shared = set(ToolFailed.__struct_fields__) & set(ToolCompleted.__struct_fields__) - {"output"}
            return seal(ToolFailed(refused=refused, **{name: getattr(event, name) for name in shared}))
        return event

    def _is_blocked(self, event: ToolStarted) -> bool:
        args = event.input.masked if event.input else 0
        return any(
            call.tool_name == event.tool_name and call.args in (0, args)
            for until, block in self._blocks.values()
            if event.time < until and block.target.execution_id == event.execution_id
            for call in block.calls
        )

    def _publish(self, event: Event) -> None:
        now, events = event.time, [event]
        self._judged_until = max(self._judged_until, now)
        while events:
            output = self._engine.apply(Batch(namespace=self._namespace, emitter=_EMITTER, events=events), now)
            for where, error in output.faults:
                self._verdict.faults.setdefault(where, f"{type(error).__name__}: {error}")
            for record in output.records:
                if isinstance(record, FindingRecord):
                    self._verdict.moments.append(Moment(self._verdict.total.calls - 1, record.finding))
                elif isinstance(record, CommandRecord):
                    self._note_command(record)
            events = []
            for addressed in self._engine.deliveries():
                command, execution_id = addressed.delivery.command, addressed.address.execution_id
                if command:
                    self._obey(command, now)
                if delivered := command or addressed.delivery.finding:
                    events.append(Receipt(id=delivered.id, status="applied", execution_id=execution_id, time=now))

    def _note_command(self, record: CommandRecord) -> None:
        for moment in reversed(self._verdict.moments):
            if moment.finding.id == record.command.finding_id:
                moment.command, moment.withheld = record.command, record.withheld
                return

    def _obey(self, command: Command, now: float) -> None:
        if command.action == "cancel":
            self._cancelled.add(command.target.execution_id)
        elif command.action == "block":
            self._blocks = {id: block for id, block in self._blocks.items() if now < block[0]}
            self._blocks[command.id] = (now + (command.duration or 0.0), command)
        elif command.action == "interrupt":
            for call in command.calls:
                self._refused[command.target.execution_id, call.tool_call_id] = "interrupted"
        elif command.releases:
            self._blocks.pop(command.releases, None)
