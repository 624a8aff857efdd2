"""Shows events to a partition's detectors, and acts on their verdicts."""

from typing import Any

from halfhalt_detectors.breaker.relay import excused
from halfhalt_detectors.detector import Answered, Context, Escalate, Fruitless, Recovered, Unheeded, Verdicts
from halfhalt_detectors.engine.watchers import Watchers
from halfhalt_detectors.fleetwide.sides import Excuse, Partition
from halfhalt_detectors.limits import MAX_TROUBLES
from halfhalt_detectors.policy.registry import Detectors
from halfhalt_detectors.runs.state import Execution, Tree
from halfhalt_protocol.events import Event, ExecutionEvent
from halfhalt_protocol.findings import Finding


class Judges:
    def __init__(self, partition: Partition, detectors: Detectors) -> None:
        self._partition = partition
        self._journal = partition.journal
        self._ladders = partition.responder.ladders
        self._detectors = {detector.name: detector for detector in detectors}

    def show(self, event: Event, watchers: Watchers, context: Context, excuse: Excuse | None = None) -> None:
        windows = context.execution.windows
        for detector, settings in watchers:
            shown = event
            # Where no breaker paces the callers, one that hammers the dependency must still be slowed.
            if excuse and isinstance(event, ExecutionEvent) and not (excuse == "shared" and detector.paces):
                shown = excused(event)
            try:
                window: Any = windows.get(detector.name)
                if window is None:
                    window = windows[detector.name] = detector.window()
                if verdicts := detector.observe(shown, window, settings, context):
                    self.follow(detector.name, verdicts, context)
            except Exception as error:
                windows.pop(detector.name, None)
                self._journal.skip(f"detector {detector.name}", error)

    def follow(self, detector: str, verdicts: Verdicts, context: Context) -> None:
        tree, execution = context.tree, context.execution
        for verdict in verdicts or ():
            match verdict:
                case Recovered():
                    self._ladders.recover(tree, execution, (detector, verdict.key))
                case Answered():
                    self._ladders.take_answer(tree, execution, detector, verdict)
                case Fruitless():
                    execution.fruitless_steps += 1
                    execution.fruitless_cost += verdict.cost
                    execution.fruitless_turn = verdict.turn or execution.turns
                case Unheeded():
                    if escalation := _culprit(verdict.execution_id, context).escalations.get((detector, verdict.key)):
                        escalation.told_in_turn = -1
                case Escalate():
                    self._respond(detector, verdict, context)
                case _:
                    self._respond(detector, Escalate(verdict, ()), context)

    def excuse(self, tree: Tree, execution: Execution) -> None:
        for (name, key), escalation in list(execution.escalations.items()):
            detector = self._detectors.get(name)
            if detector and not detector.paces and escalation.finding.kind in detector.outage_kinds:
                self._ladders.clear(tree, execution, (name, key))

    def lose(self, tree: Tree, execution: Execution) -> None:
        silence = self._journal.now - execution.seen_at
        for name, detector in self._detectors.items():
            if finding := detector.lost(silence, self._partition.policy.lost_after):
                self._ladders.report(tree, execution, name, finding)

    def _respond(self, name: str, verdict: Escalate, context: Context) -> None:
        tree, finding = context.tree, verdict.finding
        culprit, detector = _culprit(finding.execution_id, context), self._detectors.get(name)
        if culprit.ended:
            return
        _spare_unseen(finding, context)
        passing = detector is not None and detector.paces and finding.kind in detector.outage_kinds
        spared = passing and self._partition.is_outage(tree.namespace, finding.dependency)
        policy = self._partition.policy
        self._ladders.respond(tree, culprit, name, finding, policy, spared, verdict.ladder, verdict.at_once)
        if len(culprit.escalations) > MAX_TROUBLES:
            self._ladders.clear(tree, culprit, next(iter(culprit.escalations)))
            self._journal.exceed("troubles_evicted", tree.namespace)


def _culprit(named_id: str, context: Context) -> Execution:
    """A finding may name another execution of the tree, as a budget names the root."""
    named = context.tree.executions.get(named_id)
    return named if named and named.status == "running" else context.execution


def _spare_unseen(finding: Finding, context: Context) -> None:
    """Keep a block from naming a call whose arguments were only partly seen, since it would refuse others too."""
    for evidence in finding.evidence:
        ended = context.call and context.call.tool_call_id == evidence.tool_call_id
        call = context.call if ended else context.execution.calls.get(evidence.tool_call_id)
        if call and call.args.partial:
            evidence.blockable = False
