"""The engine of one partition: log entries in, findings and commands out.

The daemon, in-process mode and replay all run this. Each event updates the `RunTable`, and is shown to this
partition's side of the fleet detectors and then by `Judges` to the others. The `Responder` acts on what they find.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw

from halfhalt_detectors.detector import Context, Verdicts
from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_detectors.engine.judges import Judges
from halfhalt_detectors.engine.sides import Sides
from halfhalt_detectors.engine.watchers import watching
from halfhalt_detectors.fleetwide.registry import FLEET_DETECTORS
from halfhalt_detectors.fleetwide.sides import Excuse, PartitionSide
from halfhalt_detectors.limits import MAX_NAMESPACES, Limits
from halfhalt_detectors.policy import policy_in
from halfhalt_detectors.policy.registry import BUILT_IN, Detectors
from halfhalt_detectors.respond.outbox import Address, Addressed
from halfhalt_detectors.respond.responder import Responder, ResponderState
from halfhalt_detectors.runs.state import Execution, OpenCall, Tree
from halfhalt_detectors.runs.table import RunTable
from halfhalt_detectors.spend.quotes import Quotes
from halfhalt_protocol.events import (
    Event,
    ExecutionEnded,
    ExecutionEvent,
    ExecutionStarted,
    Heartbeat,
    Receipt,
    StepCompleted,
    UserMessage,
)
from halfhalt_protocol.log import Batch, CancelAnswer, Entry, Order, PolicyChanged, Quote, Tick

# Ticks come every second. A longer gap means that the daemon was down, and must not count against any run.
_OUTAGE = 5.0


class _State(ResponderState):
    policy: PolicyChanged = msgspec.field(default_factory=PolicyChanged)
    ticked_at: float = 0.0
    awake_since: float = 0.0
    trees: list[Tree] = msgspec.field(default_factory=list)
    quotes: list[Quote] = msgspec.field(default_factory=list)


class Engine(BaseEngine):
    def __init__(self, partition: str, detectors: Detectors = BUILT_IN) -> None:
        super().__init__(partition)
        self._detectors = detectors
        self._limits = Limits()
        self._since_gap: dict[str, list[Execution]] = {}
        """For each root with a gap in the present batch, the executions that have had events since."""
        self._build(_State())

    def _build(self, state: _State, snapshot: Raw | None = None) -> None:
        self._set_policy(state.policy)
        self._ticked_at, self._awake_since = state.ticked_at, state.awake_since
        self.runs = RunTable(self.journal, self._limits, state.trees)
        self.responder = responder = Responder(self.journal, self._limits, self.runs, state)
        self.outbox, self.dispatcher, self.ladders = responder.outbox, responder.dispatcher, responder.ladders
        self._quotes = Quotes(self.journal, state.quotes)
        self._sides = Sides[PartitionSide[Any]](self, (one.in_partition for one in FLEET_DETECTORS), snapshot)
        self._judges = Judges(self, self._detectors)
        self._sort_sides()

    relay = property(lambda self: self._sides["relay"].relay, doc="As in the first release.")
    forest = property(lambda self: self.runs, doc="Its name in the first release.")

    @property
    def needs_ticks(self) -> bool:
        crowded = len(self.dispatcher.quota.held) >= MAX_NAMESPACES  # only a tick ends their commands
        return bool(self.runs.trees or self.outbox.quota.held or self._sides.needs_ticks or crowded)

    def deliveries(self, resend: bool = False) -> list[Addressed]:
        return self.outbox.deliveries(resend)

    def follow(self, detector: str, verdicts: Verdicts, context: Context) -> None:
        self._judges.follow(detector, verdicts, context)

    def excuse(self, tree: Tree, execution: Execution) -> None:
        self._judges.excuse(tree, execution)

    def is_outage(self, namespace: str, dependency: str | None) -> bool:
        return any(side.is_outage(namespace, dependency) for side in self._sides)

    def _apply(self, entry: Entry, origin: str | None) -> None:
        if type(entry) is Batch:
            self._read_batch(entry)
        elif isinstance(entry, Tick):
            self._tick()
        elif isinstance(entry, Order):
            self.responder.obey(entry)
        elif isinstance(entry, CancelAnswer):
            self.ladders.answer_cancel(entry)
        elif isinstance(entry, Quote):
            self._quotes.read(entry)
        elif isinstance(entry, PolicyChanged) and entry != self._policy_entry:
            self._change_policy(entry)
        elif side := self._sides.hearing(entry):
            side.hear(entry)
        if evicted := self.outbox.take_evicted():
            self.responder.give_up(evicted)

    def _admits(self, namespace: str) -> bool:
        held = self.runs.quota.held, self.dispatcher.quota.held, self.outbox.quota.held
        return any(namespace in one for one in held) or max(map(len, held)) < MAX_NAMESPACES

    def _read_batch(self, batch: Batch) -> None:
        if batch.namespace not in self.runs.quota.held and not self._admits(batch.namespace):
            self.journal.exceed("namespaces_refused", batch.namespace)
            return
        self._since_gap.clear()
        for event in batch.events:
            try:
                if isinstance(event, ExecutionEvent):
                    self._read_event(batch, event)
                elif isinstance(event, Heartbeat):
                    self._read_heartbeat(batch, event)
                elif isinstance(event, Receipt):
                    self.responder.take_receipt(batch, event)
            except Exception as error:
                self.journal.skip(type(event).__name__, error)

    def _read_event(self, batch: Batch, event: ExecutionEvent) -> None:
        tree = self.runs.trees.get((batch.namespace, event.root_execution_id))
        admitted = tree is not None and event.execution_id in tree.executions
        if tree is None or not admitted:
            admitted = self.runs.make_room(batch.namespace)
            if tree is None and not admitted:
                return
            tree = self.runs.tree_of(batch.namespace, event.root_execution_id)
        missed = self.runs.missed(tree, batch.emitter, event)
        if missed < 0:
            self.journal.counts["events_duplicate"] += 1
            return
        if missed:
            self._forget_windows(tree, batch.emitter, missed)
        if not admitted:
            self._excuse_parent(tree, event)
            return

        execution = tree.executions.get(event.execution_id)
        if execution is None or type(event) is ExecutionStarted:
            execution = self._begin(tree, batch, event)
        elif execution.emitter != batch.emitter:
            return  # a worker whose job another has taken over
        elif execution.status != "running":
            if execution.ended:
                return  # a sync tool that outlived its run
            self._revive(tree, execution)
        if tree.root_id in self._since_gap:
            self._since_gap[tree.root_id].append(execution)

        self._note_life(tree, execution, event.mono)
        if type(event) is StepCompleted:
            event = self._quotes.priced(execution, event, self.policy)
        tool = getattr(event, "tool_name", None)
        kind, watchers = self._watching(type(event), tree.namespace, tree.agent, execution.agent, tool)
        call = self.runs.update(tree, execution, event, kind)
        if self.responder.wrap_ups.notices:
            self.responder.wrap_ups.observe(tree, execution, event)
        if type(event) is UserMessage:
            self.ladders.clear_execution(tree, execution)
        context = Context(tree, execution, self.journal.now, call)
        self._judges.show(event, watchers, context, self._show_sides(batch, event, context))
        if type(event) is ExecutionEnded:
            self._end(tree, execution, event)

    def _begin(self, tree: Tree, batch: Batch, event: ExecutionEvent) -> Execution:
        if earlier := tree.executions.get(event.execution_id):
            self.ladders.clear_execution(tree, earlier)
        execution = self.runs.begin(tree, batch, event)
        self.responder.begin(tree, execution, event, self.policy)
        return execution

    def _excuse_parent(self, tree: Tree, event: ExecutionEvent) -> None:
        """The event's execution has no room here. Its parent waits for it, and has not stalled."""
        if parent := tree.executions.get(event.parent_execution_id or ""):
            parent.child_ended_at = self.journal.now

    def _read_heartbeat(self, batch: Batch, heartbeat: Heartbeat) -> None:
        joiner = Address(batch.namespace, batch.emitter, batch.json) if heartbeat.joining else None
        if joiner:
            self.dispatcher.join(joiner)
        for side in self._sides:
            side.meet(batch, heartbeat)
        if joiner:
            self.outbox.post_joined(joiner)
        for beat in heartbeat.executions:
            found = self.runs.find(batch.namespace, beat.root_execution_id, beat.execution_id)
            if found is None or found[1].ended or found[1].emitter != batch.emitter:
                continue
            tree, execution = found
            if execution.status == "lost":
                self._revive(tree, execution)
            self.runs.touch(tree, execution)
            self._note_life(tree, execution, heartbeat.mono, heartbeat.interval)
            self._show_sides(batch, heartbeat, Context(tree, execution, self.journal.now, None, beat))
            calls: list[OpenCall | None] = [execution.calls[id] for id in beat.calls if id in execution.calls]
            for call in calls or [None]:
                tool = call.tool_name if call else None
                _, watchers = self._watching(Heartbeat, tree.namespace, tree.agent, execution.agent, tool)
                self._judges.show(heartbeat, watchers, Context(tree, execution, self.journal.now, call, beat))

    def _note_life(self, tree: Tree, execution: Execution, mono: float | None, interval: float | None = None) -> None:
        tree.freezes.note(self.journal.now, interval)
        execution.freezes.note(mono, interval)
        # Part of its life is missing, as it would be if the store had been restored from a backup.
        if interval is not None and execution.unbroken and (execution.missed or execution.freezes.silences):
            execution.unbroken = False
            self.dispatcher.send_again(tree, execution)

    def _show_sides(self, batch: Batch, event: Event, context: Context) -> Excuse | None:
        excuse = None
        for side in self._wanting.get(type(event), ()):
            try:
                excuse = side.observe(batch, event, context) or excuse
            except Exception as error:
                self.journal.skip(f"detector {side.key}", error)
        return excuse

    def _forget_windows(self, tree: Tree, emitter: str, missed: int) -> None:
        """Reset the detectors after a gap in the events, because the lost events may have shown progress."""
        self.journal.counts["events_missed"] += missed
        # The whole tree only once in a batch, which may have thousands of gaps.
        executions = self._since_gap.get(tree.root_id, tree.executions.values())
        self._since_gap[tree.root_id] = []
        for execution in executions:
            execution.missed |= execution.emitter == emitter
            remembers = execution.windows or execution.calls or execution.escalations
            if remembers and execution.emitter == emitter and tree.executions.get(execution.id) is execution:
                execution.windows.clear()
                if not execution.step:  # a call whose end was lost would join all later ones into one turn
                    self.runs.close_calls(tree, execution)
                self.ladders.clear_execution(tree, execution)

    def _revive(self, tree: Tree, execution: Execution) -> None:
        self.runs.set_status(tree, execution, "running")
        self.dispatcher.welcome(tree, execution)

    def _end(self, tree: Tree, execution: Execution, event: ExecutionEnded) -> None:
        execution.windows.clear()
        self.runs.close_calls(tree, execution)
        self.responder.end(tree, execution, event)

    def _tick(self) -> None:
        now = self.journal.now
        if now - self._ticked_at > _OUTAGE:
            self._awake_since = now
        self._ticked_at = now
        lost_after = self.policy.lost_after
        lost_before = now - lost_after if now - self._awake_since > lost_after else 0.0
        for tree, execution in self.runs.sweep(lost_before):
            if not execution.observed:  # its events come when they are exported
                self._judges.lose(tree, execution)
        self.responder.sweep(self._awake_since)
        for side in self._sides:
            side.tick()

    def _change_policy(self, entry: PolicyChanged) -> None:
        before = self.policy
        self._set_policy(entry)
        self.responder.change_policy(before, self.policy)
        if before.prices != self.policy.prices:
            self._quotes.by_names.clear()
        for side in self._sides:
            side.review()
        self._sort_sides()

    def _sort_sides(self) -> None:
        self._wanting: dict[type[Event], list[PartitionSide[Any]]] = {}
        for side in self._sides:
            for kind in side.wants():
                self._wanting.setdefault(kind, []).append(side)

    def _set_policy(self, entry: PolicyChanged) -> None:
        self._policy_entry = entry
        self.policy = policy_in(entry, self._detectors, self.journal)
        self._watching = watching(self._detectors, self.policy)
        self._limits.executions = self.policy.max_executions

    def _save(self) -> dict[str, Any]:
        own = _State(
            policy=self._policy_entry,
            ticked_at=self._ticked_at,
            awake_since=self._awake_since,
            trees=list(self.runs.trees.values()),
            quotes=list(self._quotes.by_names.values()),
            **self.responder.save(),
        )
        return self._sides.save_beside(own)

    def _load(self, state: Raw) -> None:
        saved = msgspec.msgpack.decode(state, type=_State)
        of_trees = {side.key: side.window for side in self._sides if side.window}
        of_executions = {detector.name: detector.window for detector in self._detectors}
        for tree in saved.trees:
            tree.windows = self._typed(tree.windows, of_trees)
            for execution in tree.executions.values():
                execution.windows = self._typed(execution.windows, of_executions)
        self._build(saved, state)

    def _typed(self, stored: dict[str, Any], shapes: Mapping[str, type[Any]]) -> dict[str, Any]:
        windows = {}
        for name in filter(shapes.__contains__, stored):
            try:
                windows[name] = msgspec.convert(stored[name], shapes[name])
            except msgspec.ValidationError:  # the detector has changed; it starts afresh
                self.journal.counts["windows_dropped"] += 1
        return windows
