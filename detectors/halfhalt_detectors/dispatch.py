"""Finds the processes that a command is for, also those that turn up while it is in force. All commands pass here."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from halfhalt_detectors.forest import Forest, matches
from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import MAX_JOINED, Limits, Quota
from halfhalt_detectors.outbox import UNDELIVERED_AFTER, Address, Outbox, Parcel
from halfhalt_detectors.state import Execution, Tree
from halfhalt_protocol.audit import LiftRecord
from halfhalt_protocol.commands import Command, Target, stamped_id
from halfhalt_protocol.findings import AnyFinding

CANCEL_STANDS_FOR = 24 * 3600.0
_START_ON_ITS_WAY = UNDELIVERED_AFTER
_LASTING = ("block", "throttle", "pause")
_INHERITED = ("cancel", "pause")
# The order in which commands make room. Most cancels stand long after their runs have ended.
_RANKS = _AUTOMATIC_CANCEL, _CANCEL_OF_ONE, _OTHER = range(3)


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
    stamped: dict[Address, None] = {}
    """The executions that were sent it with its stamp. Whole processes always are."""
    made_in: int = 0
    """The sequence of the entry that made it."""
    outlived: bool = False
    """The id in its target has passed to a new run. It stands only for what the earlier one left behind."""
    offered: dict[Address, None] = {}
    """Processes with no run here that were sent it, and have not answered."""

    @property
    def holds_processes(self) -> bool:
        return self.command.target.execution_id is None and self.command.action in _LASTING


class _Shelf:
    """One namespace's commands in force, oldest first."""

    def __init__(self) -> None:
        self.ranks: list[OrderedDict[str, Standing]] = [OrderedDict() for _ in _RANKS]
        self.wide: dict[str, Standing] = {}

    def __iter__(self) -> Iterator[Standing]:
        return chain.from_iterable(rank.values() for rank in self.ranks)


class Dispatcher:
    def __init__(
        self,
        journal: Journal,
        limits: Limits,
        forest: Forest,
        outbox: Outbox,
        standing: list[Standing],
        joined: Iterable[Address] = (),
    ) -> None:
        self._journal = journal
        self._limits = limits
        self._forest = forest
        self._outbox = outbox
        self.standing: dict[str, Standing] = {}
        self.joined = dict.fromkeys(joined)
        """The latest processes to join here. An idle one sends nothing, so it stays until it ignores an offer."""
        self.quota = Quota()
        self._shelves: dict[str, _Shelf] = {}
        self._by_execution: dict[tuple[str, str], dict[str, Standing]] = {}
        for command in standing:
            self._add(command)

    def in_force(self, namespace: str) -> Iterator[Standing]:
        """Those that matter most, and the latest, first."""
        shelf = self._shelves.get(namespace)
        return chain.from_iterable(reversed(rank.values()) for rank in reversed(shelf.ranks if shelf else []))

    def pauses(self, namespace: str) -> list[Standing]:
        shelf = self._shelves.get(namespace)
        return [one for one in shelf.ranks[_OTHER].values() if one.command.action == "pause"] if shelf else []

    def issue(self, namespace: str, command: Command, since: float, root_id: str | None = None) -> None:
        """Send a command that was given at the time `since`. `root_id` saves a search for its execution."""
        if command.id in self.standing:
            return
        if root_id is None:
            targets = list(self._forest.matching(namespace, command.target))
        else:
            found = self._forest.find(namespace, root_id, command.target.execution_id)
            targets = [found] if found else []
        tree = self._forest.trees.get((namespace, command.target.execution_id or ""))
        if tree and command.action in _INHERITED and tree.root_id not in tree.executions:
            # The root was evicted or never seen, and all of its tree descends from it.
            targets += [(tree, execution) for execution in tree.executions.values()]
        until = expires_at = since + (command.duration or 0.0)
        if command.action == "cancel":
            expires_at = max(until, since + CANCEL_STANDS_FOR)
        elif command.action == "nudge" and command.target.execution_id and not targets:
            expires_at = since + UNDELIVERED_AFTER  # the run's start may still be on its way
        elif command.action not in _LASTING:
            for tree, execution in targets:
                if not execution.ended:
                    self._outbox.post_command(
                        Address.of(tree, execution), _unstamped(command) if execution.unbroken else command
                    )
            return
        standing = Standing(
            namespace=namespace,
            command=command,
            expires_at=expires_at,
            matches_until=until,
            root_id=root_id,
            made_in=self._journal.sequence,
        )
        if expires_at > self._journal.now:
            self._make_room(namespace)
            self._add(standing)
            for tree, execution in targets:
                if command.target.execution_id or not execution.ended:
                    self._reach(standing, tree, execution)
            if standing.holds_processes:
                self.offer(standing, (address for address in self.joined if address.namespace == namespace))

    def send(self, address: Address, command: Command, expires_at: float | None = None) -> None:
        """Send a command to one address, and to nobody who turns up later."""
        self._outbox.post_command(address, command, expires_at)

    def withdraw(self, address: Address, command_id: str) -> None:
        self._outbox.withdraw(address, command_id)

    def tell(self, address: Address, finding: AnyFinding) -> None:
        self._outbox.post_finding(address, finding)

    def offer(self, standing: Standing, processes: Iterable[Address]) -> None:
        """Send a command to processes before they have a run here, so that it holds at their very first gate."""
        for address in processes:
            if address not in standing.sent and address not in standing.offered:
                self._offer(standing, address)

    def join(self, address: Address) -> None:
        """Give a process that has just connected all that holds for whole processes."""
        self.joined.pop(address, None)
        self.joined[address] = None
        if len(self.joined) > MAX_JOINED:
            del self.joined[next(iter(self.joined))]
        shelf = self._shelves.get(address.namespace)
        for standing in shelf.wide.values() if shelf else ():
            if standing.holds_processes and self._journal.now < standing.expires_at:
                self._offer(standing, address)

    def answered(self, parcel: Parcel, status: str) -> None:
        address, standing = parcel.address, self.standing.get(parcel.id)
        if standing and address in standing.offered:  # from now on it is owed a release like any other
            standing.sent[address] = standing.offered.pop(address)
        elif standing and status == "stale" and standing.command.action in _LASTING:
            # The process may remember the release of an earlier command with this id.
            found = self._forest.find(address.namespace, address.root_id, address.execution_id)
            if found and not found[1].ended:
                self._send_stamped(standing, address)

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
                made_in=self._journal.sequence,
            )
            self._make_room(address.namespace)
            self._add(standing)
            self._reach(standing, *found)

    def is_cancelled(self, tree: Tree, execution: Execution) -> bool:
        holding = self._by_execution.get((tree.namespace, execution.id))
        return holding is not None and any(standing.command.action == "cancel" for standing in holding.values())

    def part(self, tree: Tree, execution: Execution, began: float) -> list[Standing]:
        """Free an execution that has just started from what was given to an earlier run under its id.

        `began` is by the agent's clock. Returns the commands that have nothing left to hold.
        """
        spent = []
        for standing in self._holding(tree.namespace, execution.id):
            if execution.id != tree.root_id and tree.opened_in < standing.made_in:
                continue  # a job that is tried again in the same run
            if self._is_meant_for(standing, execution, began):
                standing.made_in = self._journal.sequence + 1
                continue
            standing.covered.pop(execution.id, None)
            standing.outlived |= standing.command.target.execution_id == execution.id
            self._unindex(standing, execution.id)
            standing.sent.pop(Address.of(tree, execution), None)
            self._outbox.withdraw(Address.of(tree, execution), standing.command.id)
            if standing.outlived and standing.command.action in _LASTING and not self._holds_anyone(standing):
                spent.append(standing)
        return spent

    def _is_meant_for(self, standing: Standing, execution: Execution, began: float) -> bool:
        now, command = self._journal.now, standing.command
        if command.action == "cancel" and now < standing.matches_until:  # its duration is for runs that start later
            return matches(command.target, execution)
        if standing.sent or standing.root_id or command.target.execution_id != execution.id:
            return False
        # It has met no run yet. A cancel stands for a day, and must not lie in wait for tomorrow's.
        given_at = standing.matches_until
        return command.action != "cancel" or now - given_at <= _START_ON_ITS_WAY or 0 < began <= given_at

    def _holds_anyone(self, standing: Standing) -> bool:
        held = (
            self._forest.find(one.namespace, one.root_id, one.execution_id)
            for one in standing.sent
            if one.execution_id in standing.covered
        )
        return any(found and not found[1].ended for found in held)

    def _holding(self, namespace: str, execution_id: str | None) -> list[Standing]:
        holding = self._by_execution.get((namespace, execution_id or ""))
        # Sorted, since a successor builds the index in another order.
        return sorted(holding.values(), key=lambda one: (one.matches_until, one.command.id)) if holding else []

    def send_again(self, tree: Tree, execution: Execution) -> None:
        """An operator's cancel may have gone out under an id that the process has met before."""
        for standing in self._holding(tree.namespace, execution.id):
            if standing.command.action == "cancel":
                self._send_stamped(standing, Address.of(tree, execution))

    def welcome(self, tree: Tree, execution: Execution, restarted: bool = False) -> None:
        """Give an execution that has just started, or come back, all that is in force for it."""
        if (shelf := self._shelves.get(tree.namespace)) is None:
            return
        now = self._journal.now
        for standing in shelf.wide.values():
            if now < standing.matches_until and matches(standing.command.target, execution):
                self._reach(standing, tree, execution)
        # Whatever holds for an ancestor further up has covered the parent.
        for execution_id in dict.fromkeys([execution.id, tree.root_id, execution.parent_id]):
            for standing in self._holding(tree.namespace, execution_id):
                if now < standing.expires_at and (
                    execution_id == execution.id or standing.command.action in _INHERITED
                ):
                    if restarted:
                        standing.sent.pop(Address.of(tree, execution), None)
                    self._reach(standing, tree, execution)

    def gave_up(self, parcel: Parcel) -> None:
        """The process will be sent the command again if it comes back."""
        if parcel.offer:
            self.joined.pop(parcel.address, None)
        elif standing := self.standing.get(parcel.id):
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
            releases=stamped_id(command),
            stamp=(by or command).stamp,
        )
        for address in standing.sent | standing.offered:
            self._outbox.withdraw(address, command.id)
            found = self._forest.find(address.namespace, address.root_id, address.execution_id)
            if command.action in _LASTING and (address.execution_id is None or (found and not found[1].ended)):
                plain = address.execution_id and address not in standing.stamped
                own = replace(release, releases=command.id) if plain else release
                own = _unstamped(own) if found and found[1].unbroken else own
                self._outbox.post_command(address, own, offer=address not in standing.sent)

    def sweep(self) -> None:
        for standing in [s for s in self.standing.values() if s.expires_at <= self._journal.now]:
            self._remove(standing)
        for namespace, shelf in sorted(self._shelves.items()):
            reached = sum(len(one.covered) + len(one.sent) + len(one.offered) for one in shelf)
            if reached > self._limits.reached:
                self._thin(namespace, shelf, reached - self._limits.reached // 2)

    def _thin(self, namespace: str, shelf: _Shelf, excess: int) -> None:
        """Forget executions and processes that are gone. A child that one of them starts later is not reached."""
        executions = [execution for _, execution in self._forest.matching(namespace, Target())]
        ids, emitters = {one.id for one in executions}, {one.emitter for one in executions}
        dropped = 0
        for standing in shelf:
            dropped += len(standing.offered)
            standing.offered.clear()
            target = standing.command.target.execution_id
            for execution_id in [
                id for id in standing.covered if id not in ids and (id != target or standing.outlived)
            ]:
                del standing.covered[execution_id]
                self._unindex(standing, execution_id)
                dropped += 1
            for address in list(standing.sent):
                if address.emitter not in emitters or (address.execution_id and address.execution_id not in ids):
                    del standing.sent[address]
                    standing.stamped.pop(address, None)
                    dropped += 1
            if dropped >= excess:
                break
        if dropped:
            self._journal.exceed("descendants_evicted", namespace, dropped)

    def _reach(self, standing: Standing, tree: Tree, execution: Execution) -> None:
        command = standing.command
        if command.action != "cancel" and command.target.execution_id is None:
            self._send(standing, Address(tree.namespace, execution.emitter, execution.json))
            return
        reached = [execution]
        if command.action in _INHERITED and execution.id not in standing.covered:
            # Or a line that is cancelled from the bottom up would be gone through once for each of its members.
            needless = _rank(command) == _AUTOMATIC_CANCEL
            reached += self._forest.descendants(
                tree, execution, lambda one: one.id in standing.covered or (needless and self.is_cancelled(tree, one))
            )
        for one in reached:
            self._cover(standing, one.id)
            if not one.ended:
                self._send(standing, Address.of(tree, one), stamped=not one.unbroken)

    def _send(self, standing: Standing, address: Address, stamped: bool = True) -> None:
        if address not in standing.sent:
            standing.sent[address] = None
            expires_at = standing.expires_at if standing.command.action in _LASTING else None
            stamped |= address in standing.stamped
            command = standing.command if stamped else _unstamped(standing.command)
            if command.stamp and address.execution_id:
                standing.stamped[address] = None
            self._outbox.post_command(address, command, expires_at)

    def _send_stamped(self, standing: Standing, address: Address) -> None:
        if standing.command.stamp and address not in standing.stamped:
            standing.sent.pop(address, None)
            self._send(standing, address)

    def _offer(self, standing: Standing, address: Address) -> None:
        standing.offered[address] = None
        self._outbox.post_command(address, standing.command, standing.expires_at, offer=True)

    def _cover(self, standing: Standing, execution_id: str) -> None:
        standing.covered[execution_id] = None
        self._index(standing, execution_id)

    def _index(self, standing: Standing, execution_id: str) -> None:
        self._by_execution.setdefault((standing.namespace, execution_id), {})[standing.command.id] = standing

    def _unindex(self, standing: Standing, execution_id: str) -> None:
        holding = self._by_execution[standing.namespace, execution_id]
        del holding[standing.command.id]
        if not holding:
            del self._by_execution[standing.namespace, execution_id]

    def _make_room(self, namespace: str) -> None:
        payer = self.quota.payer(namespace, self._limits.commands)
        if payer and (shelf := self._shelves.get(payer)):
            self._remove(next(iter(shelf)))
            self._journal.exceed("commands_evicted", payer)

    def _add(self, standing: Standing) -> None:
        command, namespace = standing.command, standing.namespace
        shelf = self._shelves.get(namespace) or self._shelves.setdefault(namespace, _Shelf())
        self.standing[command.id] = shelf.ranks[_rank(command)][command.id] = standing
        self.quota.add(namespace, 1)
        if command.target.execution_id is None:
            shelf.wide[command.id] = standing
        for execution_id in _named(standing):
            self._index(standing, execution_id)

    def _remove(self, standing: Standing) -> None:
        command, namespace = standing.command, standing.namespace
        shelf = self._shelves[namespace]
        del self.standing[command.id], shelf.ranks[_rank(command)][command.id]
        self.quota.add(namespace, -1)
        shelf.wide.pop(command.id, None)
        if not any(shelf.ranks):
            del self._shelves[namespace]
        for execution_id in _named(standing):
            self._unindex(standing, execution_id)


def _unstamped(command: Command) -> Command:
    """For an execution whose whole life is in this log. It began with no answers, so it cannot have met the id."""
    return replace(command, stamp="")


def _rank(command: Command) -> int:
    if command.action != "cancel" or command.target.execution_id is None:
        return _OTHER
    return _AUTOMATIC_CANCEL if command.finding_id or command.issuer == "agent" else _CANCEL_OF_ONE


def _named(standing: Standing) -> dict[str, None]:
    target = standing.command.target.execution_id
    return standing.covered if target is None or standing.outlived else {target: None} | standing.covered
