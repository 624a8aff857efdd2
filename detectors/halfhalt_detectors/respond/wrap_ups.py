"""Enforces wrap-ups: a run that goes on after its final step, or takes too long, is cancelled."""

from collections.abc import Iterable

from msgspec import Struct

from halfhalt_detectors.journal import Journal
from halfhalt_detectors.respond.dispatch import Dispatcher
from halfhalt_detectors.respond.in_force import ActiveCommand
from halfhalt_detectors.respond.outbox import Address
from halfhalt_detectors.runs.state import Execution, Tree
from halfhalt_detectors.runs.table import RunTable
from halfhalt_detectors.settings import WRAP_UP_WITHIN
from halfhalt_protocol.audit import CommandRecord, ReceiptRecord
from halfhalt_protocol.commands import Command, Target
from halfhalt_protocol.events import ExecutionEvent, StepCompleted, StepStarted

NOT_KNOWN = "It cannot wrap up."
NO_RECEIPT = "It did not answer its wrap-up."
_WENT_ON = "It went on after its wrap-up."
_TOO_LONG = "It did not wrap up in time."

_MOST_TURNS = 10  # for a final step that keeps failing, and for calls where no steps are reported
_MOST_PERIODS = 5  # the limit even for a run that keeps waiting at gates or for children


class Notice(Struct, kw_only=True, omit_defaults=True):
    """An execution that has taken a wrap-up, and has not ended."""

    address: Address
    taken_at: float
    mono: float | None
    """The agent's time in its receipt, which may arrive before the start of an earlier step."""
    turns: int
    excused_at: float
    """When it was last waiting at a gate or for a child, or began its final step."""
    from_step: int = 0
    """Until this step begins, the run is within its budget and may take its time."""
    final_begun: bool = False
    final_done: bool = False


class WrapUps:
    def __init__(self, journal: Journal, runs: RunTable, dispatcher: Dispatcher, notices: Iterable[Notice]) -> None:
        self._journal = journal
        self._runs = runs
        self._dispatcher = dispatcher
        self.notices = {_key(notice.address): notice for notice in notices}

    def settle(self, tree: Tree, execution: Execution, wrap_up: Command, status: str, mono: float | None) -> None:
        """Take the receipt for a wrap-up that is in force, or the news that none will come."""
        address, now = Address.of(tree, execution), self._journal.now
        active = self._dispatcher.active.get(wrap_up.id)
        if execution.ended or active is None:
            return
        if status in ("applied", "accepted"):
            notice = Notice(
                address=address,
                taken_at=now,
                mono=mono,
                turns=execution.turns,
                excused_at=now,
                from_step=wrap_up.step or 0,
            )
            if not self._is_due(tree, execution):
                self.notices[_key(address)] = notice
        elif status in ("unsupported", "undelivered") and active.command.step is None:  # else it is within its budget
            self._cancel(address, wrap_up, NOT_KNOWN if status == "unsupported" else NO_RECEIPT)

    def awaits(self, tree: Tree, execution: Execution) -> bool:
        """Whether the execution is wrapping up now, or will once the others in its tree have."""
        if (tree.namespace, tree.root_id, execution.id) not in self.notices:
            return False
        return self._is_due(tree, execution) or any(self._is_due(tree, one) for one in tree.executions.values())

    def _is_due(self, tree: Tree, execution: Execution) -> bool:
        notice = self.notices.get((tree.namespace, tree.root_id, execution.id))
        return notice is not None and execution.step >= notice.from_step and bool(self._on(notice.address))

    def observe(self, tree: Tree, execution: Execution, event: ExecutionEvent) -> None:
        notice = self.notices.get((tree.namespace, tree.root_id, execution.id))
        if notice is None:
            return
        if execution.step < notice.from_step:
            notice.turns = execution.turns
        elif (type(event) is StepStarted and notice.final_done) or execution.turns > notice.turns + _MOST_TURNS:
            self._close(notice, _WENT_ON)
        elif type(event) is StepStarted:
            if notice.mono is None or event.mono is None or event.mono >= notice.mono:
                notice.final_begun, notice.excused_at = True, self._journal.now
            else:
                notice.turns = execution.turns
        elif type(event) is StepCompleted:
            notice.final_done = notice.final_begun

    def forget(self, tree: Tree, execution: Execution) -> None:
        self.notices.pop((tree.namespace, tree.root_id, execution.id), None)

    def end(self, tree: Tree, execution: Execution) -> None:
        notice = self.notices.pop((tree.namespace, tree.root_id, execution.id), None)
        if (
            notice and execution.step < notice.from_step
        ):  # it kept to its budget, and its late children are not to blame
            for active in self._on(notice.address):
                if active.command.step:
                    self._dispatcher.lift(active, "ended")

    def take_own_cancel(self, tree: Tree, execution: Execution, cancelled_by: str) -> bool:
        """Record the cancel if the agent itself has cancelled a run that went on after its wrap-up.

        Returns whether it has.
        """
        address, active = Address.of(tree, execution), self._dispatcher.active.get(cancelled_by.partition("@")[0])
        if active is None or active.command.action != "wrap_up":
            return False
        cancel = self.cancel_after(active.command, address, _WENT_ON)
        self._journal.record(CommandRecord(namespace=tree.namespace, root_execution_id=tree.root_id, command=cancel))
        self._journal.record(
            ReceiptRecord(
                namespace=tree.namespace,
                root_execution_id=tree.root_id,
                command_id=cancel.id,
                action=cancel.action,
                emitter=execution.emitter,
                execution_id=execution.id,
                agent=execution.agent,
                status="applied",
            )
        )
        self._dispatcher.adopt(address, cancel)
        self._supersede(active.command.id, address)
        return True

    def under_way(self) -> list[ActiveCommand]:
        """The wrap-ups that may still end in a cancel."""
        every = (one for notice in self.notices.values() for one in self._on(notice.address))
        return list({one.command.id: one for one in every}.values())

    def sweep(self, awake_since: float) -> None:
        now = self._journal.now
        for key, notice in list(self.notices.items()):
            found, standing = self._runs.find(*key), self._on(notice.address)
            if not (found and standing):
                del self.notices[key]
                continue
            tree, execution = found
            if execution.step < notice.from_step:
                notice.taken_at = notice.excused_at = now
            elif tree.running_children.get(execution.id) or execution.waiting in ("pause", "throttle"):
                notice.excused_at = now
            period = standing[0].command.within or WRAP_UP_WITHIN
            if (
                now - max(notice.excused_at, awake_since) > period
                or now - max(notice.taken_at, awake_since) > _MOST_PERIODS * period
            ):
                self._close(notice, _TOO_LONG)

    def cancel_after(self, wrap_up: Command, address: Address, why: str) -> Command:
        return Command(
            id=self._journal.make_id(address.namespace, address.execution_id, wrap_up.id) + "-cancel",
            action="cancel",
            target=Target(execution_id=address.execution_id),
            reason=f"{wrap_up.reason} {why}".strip(),
            issuer=wrap_up.issuer,
            finding_id=wrap_up.finding_id,
            follows=wrap_up.id,
        )

    def _on(self, address: Address) -> list[ActiveCommand]:
        holding = self._dispatcher.commands.holding(address.namespace, address.execution_id)
        return [active for active in holding if active.command.action == "wrap_up"]

    def _close(self, notice: Notice, why: str) -> None:
        del self.notices[_key(notice.address)]
        if standing := self._on(notice.address):
            self._cancel(notice.address, standing[0].command, why)

    def _cancel(self, address: Address, wrap_up: Command, why: str) -> None:
        namespace, root_id, execution_id = _key(address)
        if not self._dispatcher.commands.has(namespace, execution_id, "cancel"):
            cancel = self.cancel_after(wrap_up, address, why)
            self._journal.record(CommandRecord(namespace=namespace, root_execution_id=root_id, command=cancel))
            self._dispatcher.issue(namespace, cancel, self._journal.now, root_id)
            self._supersede(wrap_up.id, address)

    def _supersede(self, wrap_up_id: str, cancelled: Address) -> None:
        """Remove the wrap-up once the run that it names is cancelled, since that cancel covers the descendants."""
        active = self._dispatcher.active.get(wrap_up_id)
        if active and active.command.target.execution_id == cancelled.execution_id:
            self._dispatcher.commands.remove(active)


def _key(address: Address) -> tuple[str, str, str]:
    return address.namespace, address.root_id or "", address.execution_id or ""
