"""The one interface through which an engine acts on findings, orders and receipts."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import Limits
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.respond.dispatch import Dispatcher
from halfhalt_detectors.respond.holdout import CONTROL, group_of
from halfhalt_detectors.respond.in_force import ActiveCommand
from halfhalt_detectors.respond.ladder import AskedCancel, Ladders
from halfhalt_detectors.respond.orders import command_of, silence_of
from halfhalt_detectors.respond.outbox import Address, Outbox, Parcel
from halfhalt_detectors.respond.silences import Silence, make_room
from halfhalt_detectors.respond.wrap_ups import Notice, WrapUps
from halfhalt_detectors.runs.state import Execution, Tree
from halfhalt_detectors.runs.table import RunTable
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import CommandRecord
from halfhalt_protocol.commands import Command, Target
from halfhalt_protocol.control import Control
from halfhalt_protocol.events import ExecutionEnded, ExecutionEvent, ExecutionStarted, Receipt
from halfhalt_protocol.findings import Finding
from halfhalt_protocol.log import Batch, Order


class ResponderState(Struct):
    """Its part of a snapshot."""

    parcels: list[Parcel] = []
    active: list[ActiveCommand] = msgspec.field(default_factory=list, name="standing")  # its name in snapshots
    silences: list[Silence] = []
    asked: list[AskedCancel] = []
    joined: list[Address] = []
    notices: list[Notice] = []


class Responder:
    def __init__(self, journal: Journal, limits: Limits, runs: RunTable, state: ResponderState) -> None:
        self._journal = journal
        self._runs = runs
        self.outbox = Outbox(journal, limits, state.parcels, runs)
        self.dispatcher = Dispatcher(journal, limits, runs, self.outbox, state.active, state.joined)
        self.wrap_ups = WrapUps(journal, runs, self.dispatcher, state.notices)
        self.ladders = Ladders(journal, runs, self.dispatcher, state.silences, state.asked, self.wrap_ups)

    def save(self) -> dict[str, Any]:
        """The fields of a `ResponderState`."""
        return {
            "parcels": list(self.outbox),
            "active": list(self.dispatcher.active.values()),
            "silences": list(self.ladders.silences.values()),
            "asked": list(self.ladders.asked.values()),
            "joined": list(self.dispatcher.joined),
            "notices": list(self.wrap_ups.notices.values()),
        }

    def begin(self, tree: Tree, execution: Execution, event: ExecutionEvent, policy: Policy) -> None:
        """An execution has been added to its tree, by this event."""
        self.wrap_ups.forget(tree, execution)
        if execution.id == tree.root_id or len(tree.executions) == 1:
            tree.group = None if execution.observed else _group(tree, policy)
        if type(event) is ExecutionStarted and not event.resumed:
            for spent in self.dispatcher.part(tree, execution, event.time):
                self._retire(spent)
        self.dispatcher.welcome(tree, execution, restarted=isinstance(event, ExecutionStarted))

    def end(self, tree: Tree, execution: Execution, event: ExecutionEnded) -> None:
        self.ladders.clear_execution(tree, execution, "ended")
        self.wrap_ups.end(tree, execution)
        if not (by := event.cancelled_by):
            return
        if self.dispatcher.is_cancelled(tree, execution):
            # Its parent's cancel, or going on after a wrap-up, may have ended it before its own copy came, which it
            # would answer `stale`.
            for active in self.dispatcher.commands.holding(tree.namespace, execution.id):
                cancel = active.command
                if cancel.action == "cancel" and by.partition("@")[0] in (cancel.id, cancel.follows):
                    receipt = Receipt(
                        id=cancel.id if cancel.follows else by, status="applied", execution_id=execution.id
                    )
                    self._settle(tree.namespace, execution.emitter, receipt)
            return
        if self.wrap_ups.take_own_cancel(tree, execution, by):
            return
        command = Command(
            id=self._journal.make_id(tree.namespace, execution.id) + "-cancel",
            action="cancel",
            target=Target(execution_id=execution.id),
            reason=f"{execution.agent or execution.id} was cancelled in its own process",
            issuer="agent",
        )
        self._journal.record(CommandRecord(namespace=tree.namespace, root_execution_id=tree.root_id, command=command))
        self.dispatcher.adopt(Address.of(tree, execution), command)

    def take_receipt(self, batch: Batch, receipt: Receipt) -> None:
        self._settle(batch.namespace, batch.emitter, receipt)

    def _settle(self, namespace: str, emitter: str, receipt: Receipt) -> None:
        if parcel := self.outbox.answer(namespace, emitter, receipt):
            self.dispatcher.answered(parcel, receipt.status)
            self.ladders.settle(parcel, receipt.status, receipt.mono)

    def give_up(self, parcels: list[Parcel]) -> None:
        for parcel in parcels:
            self.dispatcher.gave_up(parcel)
            self.ladders.settle(parcel, "undelivered")

    def sweep(self, awake_since: float) -> None:
        self.give_up(self.outbox.sweep(awake_since))
        self.dispatcher.sweep()
        self.ladders.sweep(awake_since)
        self.wrap_ups.sweep(awake_since)

    def change_policy(self, before: Policy, policy: Policy) -> None:
        def changed(namespace: str, finding: Finding) -> bool:
            old, new = (p.resolve(namespace, finding.agent, finding.tool_name).settings for p in (before, policy))
            return old.get(finding.detector) != new.get(finding.detector)

        self.ladders.clear_where("policy", changed)
        for tree in self._runs.trees.values():
            if tree.group == CONTROL and _group(tree, policy) != CONTROL:
                tree.group = None  # A run that was guarded for only part of its life would distort either group.
                for execution in tree.executions.values():
                    self.ladders.clear_execution(tree, execution, "policy")

    def obey(self, order: Order) -> None:
        if order.action == "silence":
            make_room(self.ladders.silences, self._journal)
            silence = self.ladders.silences[order.id] = silence_of(order)
            self.ladders.clear_where("silenced", silence.mutes)
        elif order.action == "release":
            self._release(order)
        else:
            namespace, command = order.control.namespace or subjects.DEFAULT_NAMESPACE, command_of(order)
            if order.action == "resume":
                self._resume(order, namespace, command)
            else:
                self.dispatcher.issue(namespace, command, order.time)

    def _resume(self, order: Order, namespace: str, resume: Command) -> None:
        for active in self.dispatcher.resume(namespace, resume):
            self._overrule(active)
            if active.root_id is None and not resume.target.resumes(active.command.target, ()):
                # The other partitions have copies of the pause, and do not know whose run it names.
                control = replace(order.control, agent=None, command_id=active.command.id)
                self._journal.forward(subjects.FLEET, replace(order, action="release", control=control))

    def _release(self, order: Order) -> None:
        released = order.control.command_id or ""
        self.ladders.silences.pop(released, None)
        active = self.dispatcher.active.get(released)
        if active and order.control.namespace in (None, active.namespace):
            self.dispatcher.lift(active, "released", command_of(order))
            self._overrule(active)

    def _overrule(self, active: ActiveCommand) -> None:
        """Reset the detector after a person has lifted its command, or the same evidence would cause the next."""
        found = self._runs.find(active.namespace, active.root_id, active.command.target.execution_id)
        if found and active.command.finding_id:
            found[1].windows.clear()
            self.ladders.clear_execution(*found, "released")

    def _retire(self, active: ActiveCommand) -> None:
        """Every partition has its own copy of an operator's command, and would go on listing it."""
        self.dispatcher.lift(active, "ended")
        if active.root_id is None:
            reason = "A new run has begun under this id."
            control = Control(
                namespace=active.namespace, command_id=active.command.id, issuer="halfhalt", reason=reason
            )
            self._journal.forward(subjects.FLEET, Order(action="release", control=control))


def _group(tree: Tree, policy: Policy) -> str | None:
    return group_of(tree.root_id, policy.resolve(tree.namespace, tree.agent).holdout)
