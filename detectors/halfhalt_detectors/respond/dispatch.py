"""Finds the processes that a command is for, including those that appear while it is in force.

Every command goes through this module.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import MAX_JOINED, Limits
from halfhalt_detectors.respond.in_force import ActiveCommand as ActiveCommand
from halfhalt_detectors.respond.in_force import InForce
from halfhalt_detectors.respond.outbox import UNDELIVERED_AFTER, Address, Outbox, Parcel
from halfhalt_detectors.runs.state import Execution, Tree
from halfhalt_detectors.runs.table import RunTable, matches
from halfhalt_protocol.audit import LiftRecord
from halfhalt_protocol.commands import HOLDS, INHERITED, STOPS, Command, stamped_id
from halfhalt_protocol.findings import AnyFinding, Finding

CANCEL_STANDS_FOR = 24 * 3600.0
_START_ON_ITS_WAY = UNDELIVERED_AFTER


class Dispatcher:
    def __init__(
        self,
        journal: Journal,
        limits: Limits,
        runs: RunTable,
        outbox: Outbox,
        active: list[ActiveCommand],
        joined: Iterable[Address] = (),
    ) -> None:
        self._journal = journal
        self._runs = runs
        self._outbox = outbox
        self.commands = InForce(journal, limits, runs, active)
        self.active, self.quota = self.commands.by_id, self.commands.quota
        self.joined = dict.fromkeys(joined)
        """The processes that joined here most recently.

        An idle one sends nothing, so it is kept until it ignores a command.
        """

    standing = property(lambda self: self.active, doc="Its name in the first release.")

    def in_force(self, namespace: str) -> Iterator[ActiveCommand]:
        return self.commands.of(namespace)

    def issue(self, namespace: str, command: Command, since: float, root_id: str | None = None) -> None:
        """Send a command that was given at the time `since`. `root_id` saves a search for its execution."""
        if command.id in self.active:
            return
        if root_id is None:
            targets = list(self._runs.matching(namespace, command.target))
        else:
            found = self._runs.find(namespace, root_id, command.target.execution_id)
            targets = [found] if found else []
        tree = self._runs.trees.get((namespace, command.target.execution_id or ""))
        if tree and command.action in INHERITED and tree.root_id not in tree.executions:
            # The root was evicted or never seen, and all of its tree descends from it.
            targets += [(tree, execution) for execution in tree.executions.values()]
        until = expires_at = since + (command.duration or 0.0)
        if command.action in STOPS:
            expires_at = max(until, since + CANCEL_STANDS_FOR)
        elif command.action == "nudge" and command.target.execution_id and not targets:
            expires_at = since + UNDELIVERED_AFTER  # the run's start may still be on its way
        elif command.action not in HOLDS:
            for tree, execution in targets:
                if not execution.ended:
                    self._outbox.post_command(
                        Address.of(tree, execution), _unstamped(command) if execution.unbroken else command
                    )
            return
        active = ActiveCommand(
            namespace=namespace,
            command=command,
            expires_at=expires_at,
            matches_until=until,
            root_id=root_id,
            made_in=self._journal.sequence,
        )
        if expires_at > self._journal.now:
            self.commands.add(active)
            for tree, execution in targets:
                if command.target.execution_id or not execution.ended:
                    self._reach(active, tree, execution)
            if active.holds_processes:
                self.offer(active, (address for address in self.joined if address.namespace == namespace))

    def send(self, address: Address, command: Command, expires_at: float | None = None) -> None:
        """Send a command to one address, and to nobody who turns up later."""
        self._outbox.post_command(address, command, expires_at)

    def withdraw(self, address: Address, command_id: str) -> None:
        self._outbox.withdraw(address, command_id)

    def tell(self, address: Address, finding: AnyFinding) -> None:
        self._outbox.post_finding(address, finding)

    def offer(self, active: ActiveCommand, processes: Iterable[Address]) -> None:
        """Send a command to processes before they have a run here, so that it holds at their very first gate."""
        for address in processes:
            if address not in active.sent and address not in active.offered:
                self._offer(active, address)

    def join(self, address: Address) -> None:
        """Give a process that has just connected all that holds for whole processes."""
        self.joined.pop(address, None)
        self.joined[address] = None
        if len(self.joined) > MAX_JOINED:
            del self.joined[next(iter(self.joined))]
        for active in self.commands.wide(address.namespace):
            if active.holds_processes and self._journal.now < active.expires_at:
                self._offer(active, address)

    def answered(self, parcel: Parcel, status: str) -> None:
        address, active = parcel.address, self.active.get(parcel.id)
        if active and address in active.offered:  # from now on it is owed a release like any other
            active.sent[address] = active.offered.pop(address)
        elif active and status == "stale" and active.command.action in HOLDS:
            # The process may remember the release of an earlier command with this id.
            found = self._runs.find(address.namespace, address.root_id, address.execution_id)
            if found and not found[1].ended:
                self._send_stamped(active, address)

    def adopt(self, address: Address, command: Command, finding: Finding | None = None) -> None:
        """Pass a stop that an execution has already taken on to its descendants."""
        if command.id not in self.active and (
            found := self._runs.find(address.namespace, address.root_id, address.execution_id)
        ):
            now = self._journal.now
            active = ActiveCommand(
                namespace=address.namespace,
                command=command,
                expires_at=now + CANCEL_STANDS_FOR,
                matches_until=now,
                root_id=address.root_id,
                sent={address: None},
                finding=finding,
                made_in=self._journal.sequence,
            )
            self.commands.add(active)
            self._reach(active, *found)

    def is_cancelled(self, tree: Tree, execution: Execution) -> bool:
        return self.commands.has(tree.namespace, execution.id, "cancel")

    def part(self, tree: Tree, execution: Execution, began: float) -> list[ActiveCommand]:
        """Free an execution that has just started from what was given to an earlier run under its id.

        `began` is by the agent's clock. Returns the commands that have nothing left to hold.
        """
        spent = []
        for active in self.commands.holding(tree.namespace, execution.id):
            if execution.id != tree.root_id and tree.opened_in < active.made_in:
                continue  # a job that is tried again in the same run
            if self._is_meant_for(active, execution, began):
                active.made_in = self._journal.sequence + 1
                continue
            self.commands.uncover(active, execution.id)
            active.sent.pop(Address.of(tree, execution), None)
            self._outbox.withdraw(Address.of(tree, execution), active.command.id)
            if active.outlived and active.command.action in HOLDS and not self._holds_anyone(active):
                spent.append(active)
        return spent

    def _is_meant_for(self, active: ActiveCommand, execution: Execution, began: float) -> bool:
        now, command = self._journal.now, active.command
        if command.action in STOPS and now < active.matches_until:  # its duration is for runs that start later
            return matches(command.target, execution)
        if active.sent or active.root_id or command.target.execution_id != execution.id:
            return False
        # The command has not met any run yet. A stop stays in force for a day, and must not hit an unrelated run that
        # reuses the id tomorrow.
        given_at = active.matches_until
        return command.action not in STOPS or now - given_at <= _START_ON_ITS_WAY or 0 < began <= given_at

    def _holds_anyone(self, active: ActiveCommand) -> bool:
        held = (
            self._runs.find(one.namespace, one.root_id, one.execution_id)
            for one in active.sent
            if one.execution_id in active.covered
        )
        return any(found and not found[1].ended for found in held)

    def send_again(self, tree: Tree, execution: Execution) -> None:
        """Send an operator's stops again with their stamps, since the bare id may have looked like a duplicate."""
        for active in self.commands.holding(tree.namespace, execution.id):
            if active.command.action in STOPS:
                self._send_stamped(active, Address.of(tree, execution))

    def welcome(self, tree: Tree, execution: Execution, restarted: bool = False) -> None:
        """Give an execution that has just started, or come back, all that is in force for it."""
        if tree.namespace not in self.quota.held:
            return
        now = self._journal.now
        for active in self.commands.wide(tree.namespace):
            if now < active.matches_until and matches(active.command.target, execution):
                self._reach(active, tree, execution)
        # Whatever holds for an ancestor further up has covered the parent.
        for execution_id in dict.fromkeys([execution.id, tree.root_id, execution.parent_id]):
            for active in self.commands.holding(tree.namespace, execution_id):
                if now < active.expires_at and (execution_id == execution.id or active.command.action in INHERITED):
                    if restarted:
                        active.sent.pop(Address.of(tree, execution), None)
                    self._reach(active, tree, execution)

    def gave_up(self, parcel: Parcel) -> None:
        """The process will be sent the command again if it comes back."""
        if parcel.offer:
            self.joined.pop(parcel.address, None)
        elif active := self.active.get(parcel.id):
            active.sent.pop(parcel.address, None)

    def lift(self, active: ActiveCommand, cause: str, by: Command | None = None) -> None:
        """End a command early. `by` is the operator's release, whose id the receipts then carry."""
        self.commands.remove(active)
        self._take_back(active, cause, by)

    def resume(self, namespace: str, resume: Command) -> list[ActiveCommand]:
        """Lift the pauses of its target or of a single run that it matches, or all of a namespace's. Returns them.

        An agent that is told to resume a run drops every pause that it has for that run. So it is told only where
        none is left, and a run that stays paused gets a release of the one pause.
        """
        named = list(self._runs.matching(namespace, resume.target))
        ids = {execution.id for _, execution in named}
        pauses = self.commands.pauses(namespace)
        lifted = [one for one in pauses if resume.target.resumes(one.command.target, ids)]
        for active in lifted:
            self.commands.remove(active)
        for active in lifted:
            self._take_back(active, "resumed", resume)
        for tree, execution in named:
            if execution.ended:
                continue
            address, command = Address.of(tree, execution), _unstamped(resume) if execution.unbroken else resume
            if self.commands.has(namespace, execution.id, "pause"):
                self._outbox.record_held(address, command)
            else:
                self._outbox.post_command(address, command)
        return lifted

    def _take_back(self, active: ActiveCommand, cause: str, by: Command | None) -> None:
        command = active.command
        if active.root_id or active.sent:  # otherwise it is another partition's to record
            self._journal.record(LiftRecord.of(active.namespace, active.root_id, command.id, cause, by))
        release = Command(
            id=by.id if by else f"{command.id}-release",
            action=by.action if by else "release",
            target=command.target,
            reason=by.reason if by else cause,
            issuer=by.issuer if by else command.issuer,
            releases=stamped_id(command),
            stamp=(by or command).stamp,
        )
        for address in active.sent | active.offered:
            self._outbox.withdraw(address, command.id)
            if command.action not in (*HOLDS, "wrap_up"):
                continue
            if address.execution_id is None:
                self._outbox.post_command(address, release, offer=address not in active.sent)
                continue
            found = self._runs.find(address.namespace, address.root_id, address.execution_id)
            if found is None or found[1].ended:
                if by and address.execution_id == command.target.execution_id:
                    self._outbox.record_stale(address, release)
                continue
            own = release if address in active.stamped else replace(release, releases=command.id)
            held = release.action == "resume" and self.commands.has(address.namespace, found[1].id, "pause")
            if held:
                own = replace(own, action="release")
            elif by and by.action == "resume" and not matches(by.target, found[1]):
                own = replace(own, inherited=True)
            self._outbox.post_command(address, _unstamped(own) if found[1].unbroken else own, held=held)

    def sweep(self) -> None:
        self.commands.sweep()

    def _reach(self, active: ActiveCommand, tree: Tree, execution: Execution) -> None:
        command = active.command
        if active.holds_processes and command.action not in INHERITED:
            self._send(active, Address(tree.namespace, execution.emitter, execution.json))
            return
        reached = [execution]
        if command.action in INHERITED and execution.id not in active.covered:
            # Otherwise a chain of runs that is cancelled from the bottom up would be walked once for each of its
            # members.
            needless = (command.action, "cancel") if active.is_automatic_stop else ()
            reached += self._runs.descendants(
                tree,
                execution,
                lambda one: one.id in active.covered or self.commands.has(tree.namespace, one.id, *needless),
            )
        for one in reached:
            self.commands.cover(active, one.id)
            if one.ended:
                continue
            if active.holds_processes and matches(command.target, one):
                self._send(active, Address(tree.namespace, one.emitter, one.json))
            else:
                self._send(active, Address.of(tree, one), stamped=not one.unbroken)

    def _send(self, active: ActiveCommand, address: Address, stamped: bool = True) -> None:
        if address not in active.sent:
            active.sent[address] = None
            expires_at = active.expires_at if active.command.action in HOLDS else None
            stamped |= address in active.stamped
            command = active.command if stamped else _unstamped(active.command)
            if command.stamp and address.execution_id:
                active.stamped[address] = None
            self._outbox.post_command(address, command, expires_at)

    def _send_stamped(self, active: ActiveCommand, address: Address) -> None:
        if active.command.stamp and address not in active.stamped:
            active.sent.pop(address, None)
            self._send(active, address)

    def _offer(self, active: ActiveCommand, address: Address) -> None:
        active.offered[address] = None
        self._outbox.post_command(address, active.command, active.expires_at, offer=True)


def _unstamped(command: Command) -> Command:
    """Remove the stamp, for an execution whose whole life is in this log. It cannot have seen the id before."""
    return replace(command, stamp="")
