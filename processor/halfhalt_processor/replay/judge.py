"""The verdict on a run of any format."""

import heapq
from collections.abc import Iterable

from msgspec.structs import replace

from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.events import sealed_events
from halfhalt_processor.replay.exported import ExportedTree, Stored
from halfhalt_processor.replay.player import Player, Verdict
from halfhalt_processor.replay.run import Run
from halfhalt_protocol.commands import Command
from halfhalt_protocol.events import Event, ExecutionEvent, Receipt
from halfhalt_protocol.log import Entry, Tick
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE


def judge(run: Run, policy: Policy, namespace: str | None = None, explain: bool = False) -> Verdict:
    """`namespace` is by default the one in which the run was recorded."""
    if run.exported:
        return _LogPlayer(policy, namespace or run.exported.namespace, run.exported, run.agent, explain).play()
    listed = {number for number, step in enumerate(run.steps, 1) if step.listed}
    return Player(policy, namespace or DEFAULT_NAMESPACE, explain, listed).take_all(sealed_events(run))


class _LogPlayer(Player):
    """Plays an exported tree with its recorded heartbeats and ticks.

    If the daemon sent the same command in the live run, it gets the recorded receipt, or none if there was none. So the
    same policy sends each command at the same call as it did then. Any other command is applied at once.
    """

    def __init__(self, policy: Policy, namespace: str, tree: ExportedTree, agent: str, explain: bool) -> None:
        super().__init__(policy, namespace, explain)
        self._tree, self._agent = tree, agent
        self._sent = {(s.execution_id, s.detector, s.key, s.step, s.time, s.action): s.id for s in tree.sent}
        self._ours: dict[str, str] = {}
        """Our id for each of the daemon's commands that we have given too."""
        self._steps = 0

    def play(self) -> Verdict:
        tree = self._tree
        logs: list[Iterable[tuple[float, Stored | Entry]]] = [
            ((stored.time, stored) for stored in tree.batches),
            ((time, replace(change, namespace=self._namespace)) for time, change in tree.breakers),
            ((time, Tick()) for time in tree.ticks),
        ]
        for time, entry in heapq.merge(*logs, key=lambda timed: timed[0]):
            if isinstance(entry, Stored):
                self._read(entry)
            elif tree.id not in self._cancelled:
                self._apply(entry, time)
        verdict = self.finish()
        verdict.total.steps = max(verdict.total.steps, self._steps)  # where none are reported, calls count
        verdict.saved.seconds = max(verdict.saved.seconds, 0.0)
        return verdict

    def _read(self, stored: Stored) -> None:
        event: Event
        for event in stored.events:
            if isinstance(event, ExecutionEvent):
                if event.agent == self._tree.agent != self._agent:
                    event = replace(event, agent=self._agent)
                # What a cancelled descendant did is still read, or its siblings would seem to have lost events.
                if self._count(event, stored.time):
                    event = self._gate(event, stored.time)
            elif isinstance(event, Receipt):
                if event.id not in self._ours:
                    continue
                event = replace(event, id=self._ours[event.id])
            if self._tree.id not in self._cancelled:
                self._publish(event, stored.time, stored.emitter)
        if tree := self._engine.engine.runs.trees.get((self._namespace, self._tree.id)):
            self._steps = max(self._steps, tree.steps)

    def _is_recorded(self, command: Command) -> bool:
        found = next((m.finding for m in reversed(self._verdict.moments) if m.finding.id == command.finding_id), None)
        key = found and (found.execution_id, found.detector, found.key, found.step, found.time, command.action)
        if key in self._sent:
            self._ours[self._sent[key]] = command.id
        return key in self._sent
