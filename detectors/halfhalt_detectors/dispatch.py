"""Finds the processes that a command is for, also those that turn up while it is in force."""

from msgspec import Struct

from halfhalt_detectors.forest import Forest, matches
from halfhalt_detectors.journal import Journal
from halfhalt_detectors.outbox import UNDELIVERED_AFTER, Address, Outbox, Parcel
from halfhalt_detectors.state import Execution, Tree
from halfhalt_protocol.audit import LiftRecord
from halfhalt_protocol.commands import Command

CANCEL_STANDS_FOR = 24 * 3600.0
MAX_STANDING = 10_000
_LASTING = ("block", "throttle", "pause")
_INHERITED = ("cancel", "pause")


class Standing(Struct, kw_only=True, omit_defaults=True):
    """A command in force."""

    namespace: str
    command: Command
    expires_at: float
    matches_until: float
    """Executions that start later than this are reached only as descendants."""
    root_id: str | None = None
    covered: dict[str, None] = {}
    """Ids of the executions that it holds for. Dicts, not sets, so that a successor goes through in the same order."""
    sent: dict[Address, None] = {}


class Dispatcher:
    def __init__(self, journal: Journal, forest: Forest, outbox: Outbox, standing: list[Standing]) -> None:
        self._journal = journal
        self._forest = forest
        self._outbox = outbox
        self.standing: dict[str, Standing] = {}
        self._wide: dict[str, Standing] = {}
        self._by_execution: dict[tuple[str, str], dict[str, Standing]] = {}
        for command in standing:
            self._add(command)

    def issue(self, namespace: str, command: Command, since: float, root_id: str | None = None) -> None:
        """Send a command that was given at the time `since`. `root_id` saves a search for its execution."""
        if command.id in self.standing:
            return
        if root_id is None:
            targets = list(self._forest.matching(namespace, command.target))
        else:
            found = self._forest.find(namespace, root_id, command.target.execution_id)
            targets = [found] if found else []
        until = expires_at = since + (command.duration or 0.0)
        if command.action == "cancel":
            expires_at = max(until, since + CANCEL_STANDS_FOR)
        elif command.action == "nudge" and command.target.execution_id and not targets:
            expires_at = since + UNDELIVERED_AFTER  # the run's start may still be on its way
        elif command.action not in _LASTING:
            for tree, execution in targets:
                if not execution.ended:
                    self._outbox.post_command(Address.of(tree, execution), command)
            return
        standing = Standing(
            namespace=namespace, command=command, expires_at=expires_at, matches_until=until, root_id=root_id
        )
        if expires_at > self._journal.now:
            self._add(standing)
            for tree, execution in targets:
                if command.target.execution_id or not execution.ended:
                    self._reach(standing, tree, execution)

    def adopt(self, address: Address, command: Command) -> None:
        """Pass a cancel that an execution has already taken on to its descendants."""
        if command.id not in self.standing and (
            found := self._forest.find(address.namespace, address.root_id, address.execution_id)
        ):
            now = self._journal.now
            standing = Standing(
                namespace=address.namespace,
                command=command,
                expires_at=now + CANCEL_STANDS_FOR,
                matches_until=now,
                root_id=address.root_id,
                sent={address: None},
            )
            self._add(standing)
            self._reach(standing, *found)

    def is_cancelled(self, tree: Tree, execution: Execution) -> bool:
        holding = self._by_execution.get((tree.namespace, execution.id))
        return holding is not None and any(standing.command.action == "cancel" for standing in holding.values())

    def welcome(self, tree: Tree, execution: Execution, restarted: bool = False) -> None:
        """Give an execution that has just started, or come back, all that is in force for it."""
        if not self.standing:
            return
        now = self._journal.now
        for standing in list(self._wide.values()):
            still_open = standing.namespace == tree.namespace and now < standing.matches_until
            if still_open and matches(standing.command.target, execution):
                self._reach(standing, tree, execution)
        lineage = [tree.root_id, execution.parent_id, *(above.parent_id for above in tree.ancestors(execution))]
        for execution_id in dict.fromkeys([execution.id, *lineage]):
            for standing in list(self._by_execution.get((tree.namespace, execution_id or ""), {}).values()):
                if now < standing.expires_at and (
                    execution_id == execution.id or standing.command.action in _INHERITED
                ):
                    if restarted:
                        standing.sent.pop(Address.of(tree, execution), None)
                    self._reach(standing, tree, execution)

    def gave_up(self, parcel: Parcel) -> None:
        """The process will be sent the command again if it comes back."""
        if standing := self.standing.get(parcel.id):
            standing.sent.pop(parcel.address, None)

    def lift(self, standing: Standing, cause: str, by: Command | None = None) -> None:
        """End a command early. `by` is the operator's release or resume, whose id the receipts then carry."""
        command = standing.command
        self._remove(standing)
        if standing.root_id or standing.sent:  # otherwise it is another partition's to record
            self._journal.record(
                LiftRecord(
                    namespace=standing.namespace, root_execution_id=standing.root_id, command_id=command.id, cause=cause
                )
            )
        release = Command(
            id=by.id if by else f"{command.id}-release",
            action=by.action if by else "release",
            target=command.target,
            reason=by.reason if by else cause,
            issuer=by.issuer if by else command.issuer,
            releases=command.id,
        )
        for address in standing.sent:
            self._outbox.withdraw(address, command.id)
            found = self._forest.find(address.namespace, address.root_id, address.execution_id)
            if command.action in _LASTING and (address.execution_id is None or (found and not found[1].ended)):
                self._outbox.post_command(address, release)

    def sweep(self) -> None:
        for standing in [s for s in self.standing.values() if s.expires_at <= self._journal.now]:
            self._remove(standing)

    def _reach(self, standing: Standing, tree: Tree, execution: Execution) -> None:
        command = standing.command
        if command.action != "cancel" and command.target.execution_id is None:
            self._send(standing, Address(tree.namespace, execution.emitter, execution.json))
            return
        reached = [execution]
        if command.action in _INHERITED and (execution.id == tree.root_id or execution.id not in standing.covered):
            reached += _descendants(tree, execution)
        for one in reached:
            self._cover(standing, one.id)
            if not one.ended:
                self._send(standing, Address.of(tree, one))

    def _send(self, standing: Standing, address: Address) -> None:
        if address not in standing.sent:
            standing.sent[address] = None
            expires_at = standing.expires_at if standing.command.action in _LASTING else None
            self._outbox.post_command(address, standing.command, expires_at)

    def _cover(self, standing: Standing, execution_id: str) -> None:
        standing.covered[execution_id] = None
        self._index(standing, execution_id)

    def _index(self, standing: Standing, execution_id: str) -> None:
        self._by_execution.setdefault((standing.namespace, execution_id), {})[standing.command.id] = standing

    def _add(self, standing: Standing) -> None:
        if len(self.standing) >= MAX_STANDING:
            self._remove(next(iter(self.standing.values())))
            self._journal.counts["commands_evicted"] += 1
        self.standing[standing.command.id] = standing
        if standing.command.target.execution_id is None:
            self._wide[standing.command.id] = standing
        for execution_id in _named(standing):
            self._index(standing, execution_id)

    def _remove(self, standing: Standing) -> None:
        del self.standing[standing.command.id]
        self._wide.pop(standing.command.id, None)
        for execution_id in _named(standing):
            holding = self._by_execution[standing.namespace, execution_id]
            del holding[standing.command.id]
            if not holding:
                del self._by_execution[standing.namespace, execution_id]


def _named(standing: Standing) -> dict[str, None]:
    target = standing.command.target.execution_id
    return standing.covered if target is None else {target: None} | standing.covered


def _descendants(tree: Tree, top: Execution) -> list[Execution]:
    others = [execution for execution in tree.executions.values() if execution is not top]
    if top.id == tree.root_id:
        return others
    return [execution for execution in others if any(ancestor is top for ancestor in tree.ancestors(execution))]
