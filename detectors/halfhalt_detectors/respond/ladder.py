"""Turns findings into commands, one rung of a ladder at a time.

A rung is taken only when the previous command has its receipt. After a nudge or block, the model must also have had a
step in which to react. So a backlog of events leads to a nudge at most, however bad it looks.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from halfhalt_detectors.detector import Answered
from halfhalt_detectors.journal import Journal
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.respond.dispatch import Dispatcher
from halfhalt_detectors.respond.holdout import CONTROL
from halfhalt_detectors.respond.outbox import Address, Parcel
from halfhalt_detectors.respond.rungs import command_for
from halfhalt_detectors.respond.silences import Silence
from halfhalt_detectors.respond.wrap_ups import NO_RECEIPT, NOT_KNOWN, WrapUps
from halfhalt_detectors.runs.state import Escalation, Execution, Tree
from halfhalt_detectors.runs.table import RunTable
from halfhalt_detectors.settings import Rung, Settings
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import AnswerRecord, CommandRecord, FindingRecord, LiftRecord
from halfhalt_protocol.commands import STOPS, Command
from halfhalt_protocol.findings import AnyFinding, Finding
from halfhalt_protocol.log import CancelAnswer, CancelRequest

_ASK_AGAIN_AFTER = 10.0
_ANSWER_WITHIN = 60.0
_WHILE_WRAPPING_UP = ("report", "interrupt")  # ending a hung call helps the run to its final step


class AskedCancel(Struct, frozen=True):
    """A cancel that is waiting for the fleet engine's permission."""

    address: Address
    command_id: str
    asked_at: float
    wrap_up: Command | None = None
    """The wrap-up that is sent in place of the cancel."""


class _Response(Struct):
    """One finding on its way through the stages."""

    tree: Tree
    execution: Execution
    escalation: Escalation
    finding: AnyFinding
    rung: int
    command: Command | None
    """None if the rung only reports."""
    settings: Settings
    policy: Policy

    @property
    def address(self) -> Address:
        return Address.of(self.tree, self.execution)

    @property
    def due(self) -> Command:
        assert self.command
        return self.command


class Ladders:
    def __init__(
        self,
        journal: Journal,
        runs: RunTable,
        dispatcher: Dispatcher,
        silences: list[Silence],
        asked: list[AskedCancel],
        wrap_ups: WrapUps | None = None,
    ) -> None:
        self._journal = journal
        self._runs = runs
        self._dispatcher = dispatcher
        self._wrap_ups = wrap_ups or WrapUps(journal, runs, dispatcher, ())
        self.silences = {silence.id: silence for silence in silences}
        self.asked = {cancel.command_id: cancel for cancel in asked}

    def respond(
        self,
        tree: Tree,
        execution: Execution,
        detector: str,
        finding: AnyFinding,
        policy: Policy,
        spared: bool = False,
        ladder: tuple[Rung, ...] | None = None,
        at_once: bool = False,
    ) -> None:
        """`spared` if the trouble is not of the run's own making, so that it may be slowed but not stopped.

        `at_once` if the run has no work to keep, so that a cancel needs no wrap-up.
        """
        escalation = execution.escalations.get((detector, finding.key))
        if (escalation and escalation.awaiting) or self._dispatcher.is_cancelled(tree, execution):
            return
        settings = policy.resolve(tree.namespace, execution.agent, finding.tool_name).settings[detector]
        ladder = ladder or settings.ladder
        rung = self._next_rung(escalation, execution, finding, ladder)
        if rung is None or (spared and ladder[rung] in STOPS):
            return
        if ladder[rung] not in _WHILE_WRAPPING_UP and self._wrap_ups.awaits(tree, execution):
            return
        if at_once:
            settings = replace(settings, wrap_up=False)
        finding = self._stamp(tree, execution, detector, finding)
        escalation = execution.escalations.setdefault((detector, finding.key), Escalation(finding=finding))
        command = command_for(ladder[rung], finding, settings, execution)
        response = _Response(tree, execution, escalation, finding, rung, command, settings, policy)
        for stage in (self._silence, self._announce, self._withhold, self._ask_leave, self._send):
            if stage(response):
                break

    # The stages. Each returns whether the response ends there.

    def _silence(self, response: _Response) -> bool:
        escalation, silence = response.escalation, self._silence_for(response.tree, response.finding)
        if not (silence and escalation.silenced):  # a silenced trouble is recorded once
            escalation.finding, escalation.silenced = response.finding, silence is not None
            self._record(response.tree, response.finding, silence)
        return silence is not None

    def _announce(self, response: _Response) -> bool:
        if not response.execution.observed:
            self._dispatcher.tell(response.address, response.finding)
        response.escalation.rungs, response.escalation.repeat_at = response.rung + 1, None
        return response.command is None

    def _withhold(self, response: _Response) -> bool:
        command, mode = response.due, "observe" if response.execution.observed else response.settings.mode
        by_mode = mode == "observe" or (mode == "nudge" and command.action != "nudge")
        if why := "holdout" if response.tree.group == CONTROL else mode if by_mode else None:
            self._record_command(response.address, command, withheld=why)
            if command.action in STOPS:
                response.execution.stop = response.execution.stop or "withheld"
            self._taken(response.escalation, response.execution, command)
        return why is not None

    def _ask_leave(self, response: _Response) -> bool:
        """Ask the fleet engine, which alone can count stops, for permission.

        If it agrees, `answer_cancel` sends this one.
        """
        command = response.escalation.awaiting = response.due
        if command.action in STOPS:
            settings = response.settings
            wrap_up = (
                command_for("wrap_up", response.finding, settings, response.execution) if settings.wrap_up else None
            )
            self.asked[command.id] = AskedCancel(response.address, command.id, self._journal.now, wrap_up)
            most = response.policy.max_cancels_per_minute
            request = CancelRequest(namespace=response.tree.namespace, command_id=command.id, per_minute=most)
            self._journal.forward(subjects.FLEET, request)
        return command.action in STOPS

    def _send(self, response: _Response) -> bool:
        command, escalation, tree = response.due, response.escalation, response.tree
        self._record_command(response.address, command)
        if command.duration:
            escalation.in_force = [held for held in escalation.in_force if held in self._dispatcher.active] + [
                command.id
            ]
        self._dispatcher.issue(tree.namespace, command, self._journal.now, tree.root_id)
        return True

    def report(self, tree: Tree, execution: Execution, detector: str, finding: AnyFinding) -> None:
        """Record a finding that never leads to a command."""
        finding = self._stamp(tree, execution, detector, finding)
        self._record(tree, finding, self._silence_for(tree, finding))

    def take_answer(self, tree: Tree, execution: Execution, detector: str, answer: Answered) -> None:
        if escalation := execution.escalations.get((detector, answer.key)):
            record = AnswerRecord(
                namespace=tree.namespace,
                root_execution_id=tree.root_id,
                execution_id=execution.id,
                agent=execution.agent,
                detector=detector,
                finding_id=escalation.finding.id,
                reason=answer.reason,
                steps=answer.steps,
            )
            self._journal.record(record)
            self.clear(tree, execution, (detector, answer.key), "answered")

    def answer_cancel(self, answer: CancelAnswer) -> None:
        asked = self.asked.pop(answer.command_id, None)
        escalation = asked and self._awaiting(asked.address, answer.command_id)
        if asked and escalation and escalation.awaiting:
            if answer.granted:
                self._stop(asked.address, escalation, asked.wrap_up or escalation.awaiting)
            else:
                self._record_command(asked.address, escalation.awaiting, withheld="cap")
                escalation.awaiting, escalation.repeat_at = None, self._journal.now + _ASK_AGAIN_AFTER

    def _stop(self, address: Address, escalation: Escalation, command: Command) -> None:
        escalation.awaiting = command
        if found := self._runs.find(address.namespace, address.root_id, address.execution_id):
            found[1].stop = "sent"
        self._record_command(address, command)
        self._dispatcher.send(address, command)

    def settle(self, parcel: Parcel, status: str, mono: float | None = None) -> None:
        """Take a command's receipt, or the news that none will come."""
        address, command = parcel.address, parcel.command
        found = self._runs.find(address.namespace, address.root_id, address.execution_id)
        if found and (found[1].emitter != address.emitter or found[1].started_at > parcel.posted_at):
            return  # the id has passed to a new run
        if command and found and (status == "applied" or (status == "accepted" and command.action == "wrap_up")):
            found[1].last_action = command.action
        if command and found and command.action == "nudge":
            _follow_nudge(found[1], status, mono)
        if command is None or found is None or (parcel.accepted and status != "accepted"):
            return  # a second receipt changes nothing but the record
        tree, execution = found
        escalation = self._awaiting(address, command.id)
        if command.action in STOPS and command.finding_id and status in ("applied", "accepted"):
            # This waits for the receipt, because a stop that turns out to be stale must not have ended the descendants.
            finding = escalation.finding if escalation else execution.last_finding
            matchable = _matchable(finding) if finding and command.action == "wrap_up" else None
            self._dispatcher.adopt(address, replace(command, as_of=None), matchable)
            if matchable and self._silence_for(tree, matchable) and (active := self._dispatcher.active.get(command.id)):
                self._dispatcher.lift(active, "silenced")  # the silence was given while the receipt was on its way
        if command.action == "wrap_up":
            self._wrap_ups.settle(tree, execution, command, status, mono)
        if escalation is None:
            return
        escalation.awaiting = None
        if command.action == "wrap_up" and status in ("unsupported", "undelivered") and command.step is None:
            # This cancel uses the permission that the wrap-up got, and is stale whenever the wrap-up would have been.
            cancel = self._wrap_ups.cancel_after(command, address, NOT_KNOWN if status == "unsupported" else NO_RECEIPT)
            self._stop(address, escalation, replace(cancel, id=f"{command.finding_id}-cancel", as_of=command.as_of))
        elif status in ("applied", "accepted", "unsupported"):
            self._taken(escalation, execution, command)
            escalation.nudged = command.action == "nudge" and status != "unsupported"
        else:
            escalation.rungs -= 1

    def recover(self, tree: Tree, execution: Execution, key: tuple[str, str]) -> None:
        """The detector has seen a trouble end."""
        if escalation := execution.escalations.get(key):
            _credit_nudge(execution, escalation)
            self.clear(tree, execution, key)

    def clear(self, tree: Tree, execution: Execution, key: tuple[str, str], cause: str = "recovered") -> None:
        """Start one ladder afresh, and take back what it has in force or on the way."""
        escalation = execution.escalations.pop(key, None)
        if escalation is None:
            return
        if cause == "ended" and execution.status == "completed" and execution.turns > execution.fruitless_turn:
            _credit_nudge(execution, escalation)
        if command := escalation.awaiting:
            self._dispatcher.withdraw(Address.of(tree, execution), command.id)
            if self.asked.pop(command.id, None):
                record = LiftRecord(
                    namespace=tree.namespace, root_execution_id=tree.root_id, command_id=command.id, cause=cause
                )
                self._journal.record(record)
        for command_id in escalation.in_force:
            active = self._dispatcher.active.get(command_id)
            # A pause hands the decision to a person, so it is not lifted just because calls that were already under way
            # went well.
            if active and (cause != "recovered" or active.command.action != "pause"):
                self._dispatcher.lift(active, cause)

    def clear_execution(self, tree: Tree, execution: Execution, cause: str = "recovered") -> None:
        for key in list(execution.escalations):
            self.clear(tree, execution, key, cause)

    def clear_where(self, cause: str, test: Callable[[str, Finding], bool]) -> None:
        """Clear every ladder whose namespace and latest finding pass `test`."""
        for tree in self._runs.trees.values():
            for execution in tree.executions.values():
                for key, escalation in list(execution.escalations.items()):
                    if test(tree.namespace, escalation.finding):
                        self.clear(tree, execution, key, cause)
        # A wrap-up outlasts its ladder, since the final step looks like a recovery.
        for active in self._wrap_ups.under_way():
            if active.finding and test(active.namespace, active.finding):
                self._dispatcher.lift(active, cause)

    def sweep(self, awake_since: float) -> None:
        now = self._journal.now
        self.silences = {id: silence for id, silence in self.silences.items() if silence.expires_at > now}
        for asked in [a for a in self.asked.values() if now - max(a.asked_at, awake_since) > _ANSWER_WITHIN]:
            self.answer_cancel(CancelAnswer(command_id=asked.command_id, granted=False))

    def _next_rung(
        self, escalation: Escalation | None, execution: Execution, finding: Finding, ladder: tuple[Rung, ...]
    ) -> int | None:
        top = max(1, min(finding.severity, len(ladder)))
        rung = escalation.rungs if escalation else 0
        if escalation and execution.answered_turn <= escalation.told_in_turn:
            return None
        if (
            escalation
            and rung == top
            and escalation.repeat_at is not None
            and self._journal.now >= escalation.repeat_at
        ):
            return top - 1
        while rung < top - 1 and ladder[rung] == "report":
            rung += 1
        return rung if rung < top else None

    def _taken(self, escalation: Escalation, execution: Execution, command: Command) -> None:
        if command.action in ("nudge", "block"):
            escalation.told_in_turn = execution.turns
        if command.duration:
            escalation.repeat_at = self._journal.now + command.duration

    def _awaiting(self, address: Address, command_id: str) -> Escalation | None:
        found = self._runs.find(address.namespace, address.root_id, address.execution_id)
        escalations = found[1].escalations.values() if found else ()
        return next(
            (escalation for escalation in escalations if escalation.awaiting and escalation.awaiting.id == command_id),
            None,
        )

    def _silence_for(self, tree: Tree, finding: Finding) -> Silence | None:
        now = self._journal.now
        return next(
            (s for s in self.silences.values() if s.expires_at > now and s.mutes(tree.namespace, finding)), None
        )

    def _stamp(self, tree: Tree, execution: Execution, detector: str, finding: AnyFinding) -> AnyFinding:
        execution.finding_count += 1
        execution.last_finding = stamped = replace(
            finding,
            id=self._journal.make_id(tree.namespace, execution.id, execution.emitter, execution.finding_count),
            detector=detector,
            execution_id=execution.id,
            root_execution_id=tree.root_id,
            parent_execution_id=execution.parent_id,
            correlation_id=execution.correlation_id,
            session_id=execution.session_id,
            agent=execution.agent,
            step=execution.turns,
            time=self._journal.now,
        )
        return stamped

    def _record(self, tree: Tree, finding: AnyFinding, silence: Silence | None) -> None:
        self._journal.record(
            FindingRecord(
                namespace=tree.namespace,
                root_execution_id=tree.root_id,
                finding=finding,
                silenced_by=silence.id if silence else None,
            )
        )

    def _record_command(self, address: Address, command: Command, withheld: str | None = None) -> None:
        self._journal.record(
            CommandRecord(
                namespace=address.namespace, root_execution_id=address.root_id, command=command, withheld=withheld
            )
        )


def _matchable(finding: Finding) -> Finding:
    """The finding without its evidence, to save memory, because a stop stays in force for a day."""
    kept = ("kind", "detector", "execution_id", "root_execution_id", "agent", "tool_name", "dependency")
    return Finding(message="", **{name: getattr(finding, name) for name in kept})


def _follow_nudge(execution: Execution, status: str, mono: float | None) -> None:
    if status == "applied":
        execution.nudge_waits_since, execution.turns_past_nudge = None, 0
    elif status == "accepted" and execution.nudge_waits_since is None:
        execution.nudge_waits_since = mono or execution.mono


def _credit_nudge(execution: Execution, escalation: Escalation) -> None:
    """Count a recovery if the problem ended after no more than a nudge, and the model had read that nudge."""
    if escalation.nudged and execution.nudge_waits_since is None and not execution.wrapped_up:
        execution.recoveries += 1
