"""Feeds a run's fingerprinted events to an engine, and returns the verdict. It obeys every command at once."""

from collections.abc import Container, Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from halfhalt_detectors.builtin.loop import LoopDetector, LoopWindow
from halfhalt_detectors.engine.embedded import Embedded
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.spend.prices import dollars, names_of, needs_price
from halfhalt_processor.replay.pulse import Pulse
from halfhalt_protocol.audit import CommandRecord, FindingRecord
from halfhalt_protocol.commands import STOPS, Command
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
from halfhalt_protocol.log import Batch, Entry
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
    """The index of the last call that had started, from 0, in the recording's list; or -1 before the first."""
    finding: Finding
    command: Command | None = None
    withheld: str | None = None


class Explained(Struct):
    """What the loop detector made of one step."""

    call: int
    execution_id: str
    step: int
    tool: str | None
    """Of the call that decided."""
    rule: str
    score: float


class Verdict(Struct):
    moments: list[Moment] = []
    steps: list[Explained] = []
    """If they were asked for."""
    total: Work = field(default_factory=Work)
    saved: Work = field(default_factory=Work)
    """What the recording has after a stop."""
    faults: dict[str, str] = {}
    """The errors that the engine or a detector has raised, by where. The name is that of the first release."""

    @property
    def cancelled(self) -> bool:
        """Whether the run would have been stopped. A wrap-up for a later step stops only a run that goes past it."""
        cut = bool(self.saved.calls or self.saved.steps)
        return any(command.action in STOPS and (command.step is None or cut) for _, command in self.commands)

    @property
    def commands(self) -> list[tuple[int, Command]]:
        """Those that would have been sent, each with its call."""
        return [(moment.call, moment.command) for moment in self.moments if moment.command and not moment.withheld]


def play(events: Iterable[ExecutionEvent], policy: Policy, namespace: str = DEFAULT_NAMESPACE) -> Verdict:
    """Judge one tree's events. Their `time` stands for the log's."""
    return Player(policy, namespace).take_all(events)


class Player:
    def __init__(self, policy: Policy, namespace: str, explain: bool = False, listed: Container[int] = ()) -> None:
        """`listed` has the numbers of the steps that call nothing, and yet take a place among the calls."""
        self._explains, self._listed, self._place = explain, listed, -1
        self._explained: dict[str, Explained] = {}
        self._engine = Embedded(policy)
        self._pulse = Pulse(policy, namespace)
        self._namespace = namespace
        self._verdict = Verdict()
        self._began: float | None = None
        self._now = self._judged_until = 0.0
        self._cancelled: set[str | None] = set()
        self._final_steps: dict[str | None, int] = {}
        self._blocks: dict[str, tuple[float, Command]] = {}
        self._refused: dict[tuple[str | None, str], str] = {}

    def take(self, event: ExecutionEvent) -> None:
        if event.root_execution_id not in self._cancelled:
            for heartbeat in self._pulse.before(event):
                if event.root_execution_id not in self._cancelled:
                    self._publish(heartbeat, heartbeat.time)
            self._pulse.note(event)
        if self._count(event, event.time):
            self._publish(self._gate(event, event.time) if self._blocks or self._refused else event, event.time)

    def take_all(self, events: Iterable[ExecutionEvent]) -> Verdict:
        for event in events:
            self.take(event)
        return self.finish()

    def finish(self) -> Verdict:
        self._verdict.total.seconds = self._now - (self._began or 0.0)
        self._verdict.saved.seconds = self._now - self._judged_until
        return self._verdict

    def _count(self, event: ExecutionEvent, now: float) -> bool:
        """Returns whether the event would still have happened."""
        if self._began is None:
            self._began = now
        self._now = max(self._now, now)
        if type(event) is StepCompleted and needs_price(event):  # also those after a stop, which no engine sees
            price = self._engine.engine.policy.price(names_of(event), now)
            event = replace(event, cost=dollars(event, price)) if price else event
        self._verdict.total.count(event)
        self._place += type(event) is ToolStarted or (type(event) is StepCompleted and event.step in self._listed)
        if (final := self._final_steps.get(event.execution_id)) and event.step >= final + (
            type(event) is not ToolStarted
        ):
            self._cancelled.add(event.execution_id)
        if self._cancelled and not self._cancelled.isdisjoint(
            (event.execution_id, event.parent_execution_id, event.root_execution_id)
        ):
            self._cancelled.add(event.execution_id)
            self._verdict.saved.count(event)
            return False
        return True

    def _gate(self, event: ExecutionEvent, now: float) -> ExecutionEvent:
        """A call that is blocked or interrupted never gets its recorded result."""
        if isinstance(event, ToolStarted) and self._is_blocked(event, now):
            self._refused[event.execution_id, event.tool_call_id] = "blocked"
        elif isinstance(event, ToolCompleted | ToolFailed) and (
            refused := self._refused.pop((event.execution_id, event.tool_call_id), None)
        ):
            shared = set(ToolFailed.__struct_fields__) & set(ToolCompleted.__struct_fields__) - {"output"}
            return seal(ToolFailed(refused=refused, **{name: getattr(event, name) for name in shared}))
        return event

    def _is_blocked(self, event: ToolStarted, now: float) -> bool:
        args = event.input.masked if event.input else 0
        return any(
            call.tool_name == event.tool_name and call.args in (0, args)
            for until, block in self._blocks.values()
            if now < until and block.target.execution_id == event.execution_id
            for call in block.calls
        )

    def _publish(self, event: Event, now: float, emitter: str = _EMITTER) -> None:
        self._apply(Batch(namespace=self._namespace, emitter=emitter, events=[event]), now)
        if self._explains and isinstance(event, ExecutionEvent):
            self._explain(event)

    def _explain(self, event: ExecutionEvent) -> None:
        found = self._engine.engine.runs.find(self._namespace, event.root_execution_id, event.execution_id)
        window: LoopWindow | None = found[1].windows.get(LoopDetector.name) if found else None
        if window is None or not window.rule:
            return
        tool = getattr(event, "tool_name", None)
        now = Explained(self._place, event.execution_id, window.turn, tool, window.rule, round(window.score, 2))
        last = self._explained.setdefault(event.execution_id, now)
        if last is now or last.step != now.step:
            self._explained[event.execution_id] = now
            self._verdict.steps.append(now)
        elif (last.rule, last.score) != (now.rule, now.score):
            last.call, last.tool, last.rule, last.score = now.call, now.tool, now.rule, now.score

    def _apply(self, entry: Entry, now: float) -> None:
        self._judged_until = max(self._judged_until, now)
        entries = [entry]
        for entry in entries:  # grows by the receipts
            output = self._engine.apply(entry, now)
            for where, error in output.errors:
                self._verdict.faults.setdefault(where, f"{type(error).__name__}: {error}")
            for record in output.records:
                if isinstance(record, FindingRecord):
                    self._verdict.moments.append(Moment(self._place, record.finding))
                elif isinstance(record, CommandRecord):
                    self._note_command(record)
            receipts: dict[str, list[Event]] = {}
            for addressed in self._engine.deliveries():
                command, address = addressed.delivery.command, addressed.address
                if command and self._is_recorded(command):
                    continue
                if command:
                    self._obey(command, now)
                if delivered := command or addressed.delivery.finding:
                    receipt = Receipt(id=delivered.id, status="applied", execution_id=address.execution_id, time=now)
                    receipts.setdefault(address.emitter, []).append(receipt)
            entries += [Batch(namespace=self._namespace, emitter=to, events=own) for to, own in receipts.items()]

    def _is_recorded(self, command: Command) -> bool:
        """Whether the recording already shows the agent's answer to it."""
        return False

    def _note_command(self, record: CommandRecord) -> None:
        for moment in reversed(self._verdict.moments):
            if moment.finding.id == record.command.finding_id and not record.command.follows:
                moment.command, moment.withheld = record.command, record.withheld
                return

    def _obey(self, command: Command, now: float) -> None:
        if command.action == "wrap_up" and command.step:
            self._final_steps[command.target.execution_id] = command.step
        elif command.action in STOPS:  # the recording cannot show the final step that a wrap-up asks for
            self._cancelled.add(command.target.execution_id)
        elif command.action == "block":
            self._blocks = {id: block for id, block in self._blocks.items() if now < block[0]}
            self._blocks[command.id] = (now + (command.duration or 0.0), command)
        elif command.action == "interrupt":
            for call in command.calls:
                self._refused[command.target.execution_id, call.tool_call_id] = "interrupted"
        elif command.releases:
            self._blocks.pop(command.releases, None)
