"""The engine of one partition: log entries in, findings and commands out.

The daemon, in-process mode and replay all run this. Each event updates the `RunTable` and is shown to the detectors;
`Ladders` turns their findings into commands; the `Dispatcher` finds the processes; the `Outbox` waits for receipts.
"""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from halfhalt_detectors.breaker.relay import Relay, RelayState, excused
from halfhalt_detectors.builtin.loop import LoopDetector
from halfhalt_detectors.builtin.loop.wording import FAILING_KINDS
from halfhalt_detectors.builtin.retry_storm import RetryStormDetector
from halfhalt_detectors.builtin.stall import StallDetector, lost
from halfhalt_detectors.detector import Answered, Context, Detector, Escalate, Fruitless, Recovered, Unheeded, Verdict
from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_detectors.engine.watchers import Watchers, watching
from halfhalt_detectors.limits import MAX_NAMESPACES, MAX_TROUBLES, Limits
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
from halfhalt_protocol.findings import Finding, RetryStormDetected
from halfhalt_protocol.log import (
    Batch,
    BreakerChanged,
    CancelAnswer,
    Entry,
    Order,
    PolicyChanged,
    Probe,
    Quote,
    TallyRequest,
    Tick,
)

# Ticks come every second. A longer gap is our outage, and counts against no one.
_OUTAGE = 5.0


class _State(ResponderState):
    policy: PolicyChanged = msgspec.field(default_factory=PolicyChanged)
    ticked_at: float = 0.0
    awake_since: float = 0.0
    trees: list[Tree] = msgspec.field(default_factory=list)
    relay: RelayState = msgspec.field(default_factory=RelayState)
    quotes: list[Quote] = msgspec.field(default_factory=list)


class Engine(BaseEngine):
    def __init__(self, partition: str, detectors: Detectors = BUILT_IN) -> None:
        super().__init__(partition)
        self._detectors = detectors
        self._limits = Limits()
        self._since_gap: dict[str, list[Execution]] = {}
        """For each root with a gap in the present batch, the executions that have had events since."""
        self._build(_State())

    def _build(self, state: _State) -> None:
        self._set_policy(state.policy)
        self._ticked_at, self._awake_since = state.ticked_at, state.awake_since
        self.runs = RunTable(self.journal, self._limits, state.trees)
        self.responder = responder = Responder(self.journal, self._limits, self.runs, state)
        self.outbox, self.dispatcher, self.ladders = responder.outbox, responder.dispatcher, responder.ladders
        self._quotes = Quotes(self.journal, state.quotes)
        self.relay = Relay(
            self.journal, self.runs, self.dispatcher, lambda *key: self.policy.breaker(*key), state.relay
        )

    forest = property(lambda self: self.runs, doc="Its name in the first release.")

    @property
    def needs_ticks(self) -> bool:
        crowded = len(self.dispatcher.quota.held) >= MAX_NAMESPACES  # only a tick ends their commands
        return bool(self.runs.trees or self.outbox.quota.held or self.relay.needs_ticks or crowded)

    def deliveries(self, resend: bool = False) -> list[Addressed]:
        return self.outbox.deliveries(resend)

    def _apply(self, entry: Entry, origin: str | None) -> None:
        if type(entry) is Batch:
            self._read_batch(entry)
        elif isinstance(entry, Tick):
            self._tick()
        elif isinstance(entry, Order):
            self.responder.obey(entry)
        elif isinstance(entry, CancelAnswer):
            self.ladders.answer_cancel(entry)
        elif isinstance(entry, TallyRequest):
            self.relay.tallies.reply(entry)
        elif isinstance(entry, BreakerChanged):
            self._change_breaker(entry)
        elif isinstance(entry, Quote):
            self._quotes.read(entry)
        elif isinstance(entry, Probe):
            self.relay.probe(entry)
        elif isinstance(entry, PolicyChanged) and entry != self._policy_entry:
            before = self.policy
            self._set_policy(entry)
            self.responder.change_policy(before, self.policy)
            if before.prices != self.policy.prices:
                self._quotes.by_names.clear()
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
            if parent := tree.executions.get(event.parent_execution_id or ""):
                parent.child_ended_at = self.journal.now  # it waits for a child, and has not stalled
            return

        execution = tree.executions.get(event.execution_id)
        if execution is None or type(event) is ExecutionStarted:
            if execution:
                self.ladders.clear_execution(tree, execution)
            execution = self.runs.begin(tree, batch, event)
            self.responder.begin(tree, execution, event, self.policy)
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
        self.responder.wrap_ups.observe(tree, execution, event)
        if type(event) is UserMessage:
            self.ladders.clear_execution(tree, execution)
        excuse = self.relay.observe(batch, execution, event, call)
        context = Context(tree, execution, self.journal.now, call)
        if excuse is None:
            self._observe(event, watchers, context)
        else:
            for watcher in watchers:
                # Where no breaker paces the callers, one that hammers the dependency must still be slowed.
                paces = excuse == "shared" and watcher[0].name == RetryStormDetector.name
                self._observe(event if paces else excused(event), [watcher], context)
        if type(event) is ExecutionEnded:
            self._end(tree, execution, event)

    def _read_heartbeat(self, batch: Batch, heartbeat: Heartbeat) -> None:
        self.relay.state.clocks.note(batch, heartbeat, self.journal.now)
        if heartbeat.joining:
            address = Address(batch.namespace, batch.emitter, batch.json)
            self.dispatcher.join(address)
            self.relay.join(address)
            self.outbox.post_joined(address)
        for beat in heartbeat.executions:
            found = self.runs.find(batch.namespace, beat.root_execution_id, beat.execution_id)
            if found is None or found[1].ended or found[1].emitter != batch.emitter:
                continue
            tree, execution = found
            if execution.status == "lost":
                self._revive(tree, execution)
            self.runs.touch(tree, execution)
            self._note_life(tree, execution, heartbeat.mono, heartbeat.interval)
            calls: list[OpenCall | None] = [execution.calls[id] for id in beat.calls if id in execution.calls]
            for call in calls or [None]:
                tool = call.tool_name if call else None
                _, watchers = self._watching(Heartbeat, tree.namespace, tree.agent, execution.agent, tool)
                self._observe(heartbeat, watchers, Context(tree, execution, self.journal.now, call, beat))

    def _note_life(self, tree: Tree, execution: Execution, mono: float | None, interval: float | None = None) -> None:
        tree.freezes.note(self.journal.now, interval)
        execution.freezes.note(mono, interval)
        # Part of its life is missing, as it would be if the store had been restored from a backup.
        if interval is not None and execution.unbroken and (execution.missed or execution.freezes.silences):
            execution.unbroken = False
            self.dispatcher.send_again(tree, execution)

    def _observe(self, event: Event, watchers: Watchers, context: Context) -> None:
        windows = context.execution.windows
        for detector, settings in watchers:
            try:
                window = windows.get(detector.name)
                if window is None:
                    window = windows[detector.name] = detector.window()
                for verdict in detector.observe(event, window, settings, context) or ():
                    self._follow(detector, verdict, context)
            except Exception as error:
                windows.pop(detector.name, None)
                self.journal.skip(f"detector {detector.name}", error)

    def _follow(self, detector: Detector[Any, Any], verdict: Verdict, context: Context) -> None:
        tree, execution = context.tree, context.execution
        if isinstance(verdict, Recovered):
            self.ladders.clear(tree, execution, (detector.name, verdict.key))
            return
        if isinstance(verdict, Answered):
            self.ladders.take_answer(tree, execution, detector.name, verdict)
            return
        if isinstance(verdict, Fruitless):
            execution.fruitless_steps += 1
            execution.fruitless_cost += verdict.cost
            return
        verdict, ladder = (verdict.finding, verdict.ladder) if isinstance(verdict, Escalate) else (verdict, None)
        # A finding may name another execution of the tree, as a budget names the root.
        named = tree.executions.get(verdict.execution_id)
        culprit = named if named and named.status == "running" else execution
        if isinstance(verdict, Unheeded):
            if escalation := culprit.escalations.get((detector.name, verdict.key)):
                escalation.told_in_turn = -1
        elif not culprit.ended:
            _spare_unseen(verdict, context)
            passing = isinstance(verdict, RetryStormDetected) and verdict.kind != "permanent_error"
            spared = passing and self.relay.is_outage(tree.namespace, verdict.dependency)
            self.ladders.respond(tree, culprit, detector.name, verdict, self.policy, spared, ladder)
            if len(culprit.escalations) > MAX_TROUBLES:
                self.ladders.clear(tree, culprit, next(iter(culprit.escalations)))
                self.journal.exceed("troubles_evicted", tree.namespace)

    def _forget_windows(self, tree: Tree, emitter: str, missed: int) -> None:
        """What was lost may have been the progress."""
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
            self.ladders.report(tree, execution, StallDetector.name, lost(now - execution.seen_at, lost_after))
        self.responder.sweep(self._awake_since)
        self.relay.sweep()

    def _change_breaker(self, change: BreakerChanged) -> None:
        if self.relay.change(change):
            # What looked like each agent's own loop has turned out to be everyone's outage.
            for tree, execution in self.relay.failing(change.namespace, change.dependency):
                if (
                    escalation := execution.escalations.get((LoopDetector.name, ""))
                ) and escalation.finding.kind in FAILING_KINDS:
                    self.ladders.clear(tree, execution, (LoopDetector.name, ""))

    def _set_policy(self, entry: PolicyChanged) -> None:
        self._policy_entry = entry
        self.policy = policy_in(entry, self._detectors, self.journal)
        self._watching = watching(self._detectors, self.policy)
        self._limits.executions = self.policy.max_executions

    def _save(self) -> Struct:
        return _State(
            policy=self._policy_entry,
            ticked_at=self._ticked_at,
            awake_since=self._awake_since,
            trees=list(self.runs.trees.values()),
            relay=self.relay.state,
            quotes=list(self._quotes.by_names.values()),
            **self.responder.save(),
        )

    def _load(self, state: Raw) -> None:
        saved = msgspec.msgpack.decode(state, type=_State)
        shapes = {detector.name: detector.window for detector in self._detectors}
        for tree in saved.trees:
            for execution in tree.executions.values():
                stored, execution.windows = execution.windows, {}
                for name in stored.keys() & shapes.keys():
                    try:
                        execution.windows[name] = msgspec.convert(stored[name], shapes[name])
                    except msgspec.ValidationError:  # the detector has changed; it starts afresh
                        self.journal.counts["windows_dropped"] += 1
        self._build(saved)


def _spare_unseen(finding: Finding, context: Context) -> None:
    """Whatever the detector, a block must not name arguments that were not seen whole: it would refuse others too."""
    for evidence in finding.evidence:
        ended = context.call and context.call.tool_call_id == evidence.tool_call_id
        call = context.call if ended else context.execution.calls.get(evidence.tool_call_id)
        if call and call.args.partial:
            evidence.blockable = False
