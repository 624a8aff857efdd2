"""The commands in force in one partition: bounded for each namespace, and indexed by the executions that they hold."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct

from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import Limits, Quota
from halfhalt_detectors.respond.outbox import Address
from halfhalt_detectors.runs.table import RunTable
from halfhalt_protocol.commands import HOLDS, STOPS, Command, Target
from halfhalt_protocol.findings import Finding

# The order in which commands are evicted. Most stops stay in force long after their runs have ended.
_RANKS = _AUTOMATIC_STOP, _STOP_OF_ONE, _OTHER = range(3)


class ActiveCommand(Struct, kw_only=True, omit_defaults=True):
    """A command in force."""

    namespace: str
    command: Command
    expires_at: float
    matches_until: float
    """Executions that start later than this are reached only as descendants."""
    root_id: str | None = None
    covered: dict[str, None] = {}
    """The ids of the executions that it applies to.

    These are dicts and not sets, so that their order survives a takeover.
    """
    sent: dict[Address, None] = {}
    stamped: dict[Address, None] = {}
    """The executions that were sent it with its stamp. Whole processes always are."""
    made_in: int = 0
    """The sequence of the entry that made it."""
    outlived: bool = False
    """Whether a new run has taken over the target's id.

    The command then applies only to the earlier run's descendants.
    """
    offered: dict[Address, None] = {}
    """Processes with no run here that were sent it, and have not answered."""
    finding: Finding | None = None
    """For a detector's wrap-up, the parts of its finding that silences and rules are matched against."""

    @property
    def holds_processes(self) -> bool:
        return self.command.target.execution_id is None and self.command.action in HOLDS

    @property
    def is_automatic_stop(self) -> bool:
        return _rank(self.command) == _AUTOMATIC_STOP


class _Shelf:
    """One namespace's commands in force, oldest first."""

    def __init__(self) -> None:
        self.ranks: list[OrderedDict[str, ActiveCommand]] = [OrderedDict() for _ in _RANKS]
        self.wide: dict[str, ActiveCommand] = {}

    def __iter__(self) -> Iterator[ActiveCommand]:
        return chain.from_iterable(rank.values() for rank in self.ranks)


class InForce:
    def __init__(self, journal: Journal, limits: Limits, runs: RunTable, saved: Iterable[ActiveCommand]) -> None:
        self._journal = journal
        self._limits = limits
        self._runs = runs
        self.by_id: dict[str, ActiveCommand] = {}
        self.quota = Quota()
        self._shelves: dict[str, _Shelf] = {}
        self._by_execution: dict[tuple[str, str], dict[str, ActiveCommand]] = {}
        for active in saved:
            self._shelve(active)

    def of(self, namespace: str) -> Iterator[ActiveCommand]:
        """The namespace's commands, with the most important first and, among those, the latest first."""
        shelf = self._shelves.get(namespace)
        return chain.from_iterable(reversed(rank.values()) for rank in reversed(shelf.ranks if shelf else []))

    def wide(self, namespace: str) -> Iterable[ActiveCommand]:
        """The commands that do not name a single execution."""
        shelf = self._shelves.get(namespace)
        return shelf.wide.values() if shelf else ()

    def pauses(self, namespace: str) -> list[ActiveCommand]:
        shelf = self._shelves.get(namespace)
        return [one for one in shelf.ranks[_OTHER].values() if one.command.action == "pause"] if shelf else []

    def holding(self, namespace: str, execution_id: str | None) -> list[ActiveCommand]:
        holding = self._by_execution.get((namespace, execution_id or ""))
        # Sorted, since a successor builds the index in another order.
        return sorted(holding.values(), key=lambda one: (one.matches_until, one.command.id)) if holding else []

    def has(self, namespace: str, execution_id: str, *actions: str) -> bool:
        holding = self._by_execution.get((namespace, execution_id))
        return holding is not None and any(active.command.action in actions for active in holding.values())

    def add(self, active: ActiveCommand) -> None:
        payer = self.quota.payer(active.namespace, self._limits.commands)
        if payer and (shelf := self._shelves.get(payer)):
            self.remove(next(iter(shelf)))
            self._journal.exceed("commands_evicted", payer)
        self._shelve(active)

    def remove(self, active: ActiveCommand) -> None:
        command, namespace = active.command, active.namespace
        shelf = self._shelves[namespace]
        del self.by_id[command.id], shelf.ranks[_rank(command)][command.id]
        self.quota.add(namespace, -1)
        shelf.wide.pop(command.id, None)
        if not any(shelf.ranks):
            del self._shelves[namespace]
        for execution_id in _named(active):
            self._unindex(active, execution_id)

    def cover(self, active: ActiveCommand, execution_id: str) -> None:
        active.covered[execution_id] = None
        self._index(active, execution_id)

    def uncover(self, active: ActiveCommand, execution_id: str) -> None:
        active.covered.pop(execution_id, None)
        active.outlived |= active.command.target.execution_id == execution_id
        self._unindex(active, execution_id)

    def sweep(self) -> None:
        for active in [one for one in self.by_id.values() if one.expires_at <= self._journal.now]:
            self.remove(active)
        for namespace, shelf in sorted(self._shelves.items()):
            reached = sum(len(one.covered) + len(one.sent) + len(one.offered) for one in shelf)
            if reached > self._limits.reached:
                self._thin(namespace, shelf, reached - self._limits.reached // 2)

    def _thin(self, namespace: str, shelf: _Shelf, excess: int) -> None:
        """Forget executions and processes that are gone. A child that one of them starts later is not reached."""
        executions = [execution for _, execution in self._runs.matching(namespace, Target())]
        ids, emitters = {one.id for one in executions}, {one.emitter for one in executions}
        dropped = 0
        for active in shelf:
            dropped += len(active.offered)
            active.offered.clear()
            target = active.command.target.execution_id
            for execution_id in [id for id in active.covered if id not in ids and (id != target or active.outlived)]:
                self.uncover(active, execution_id)
                dropped += 1
            for address in list(active.sent):
                if address.emitter not in emitters or (address.execution_id and address.execution_id not in ids):
                    del active.sent[address]
                    active.stamped.pop(address, None)
                    dropped += 1
            if dropped >= excess:
                break
        if dropped:
            self._journal.exceed("descendants_evicted", namespace, dropped)

    def _shelve(self, active: ActiveCommand) -> None:
        command, namespace = active.command, active.namespace
        shelf = self._shelves.get(namespace) or self._shelves.setdefault(namespace, _Shelf())
        self.by_id[command.id] = shelf.ranks[_rank(command)][command.id] = active
        self.quota.add(namespace, 1)
        if command.target.execution_id is None:
            shelf.wide[command.id] = active
        for execution_id in _named(active):
            self._index(active, execution_id)

    def _index(self, active: ActiveCommand, execution_id: str) -> None:
        self._by_execution.setdefault((active.namespace, execution_id), {})[active.command.id] = active

    def _unindex(self, active: ActiveCommand, execution_id: str) -> None:
        holding = self._by_execution[active.namespace, execution_id]
        del holding[active.command.id]
        if not holding:
            del self._by_execution[active.namespace, execution_id]


def _rank(command: Command) -> int:
    if command.action not in STOPS or command.target.execution_id is None:
        return _OTHER
    return _AUTOMATIC_STOP if command.finding_id or command.issuer == "agent" else _STOP_OF_ONE


def _named(active: ActiveCommand) -> dict[str, None]:
    target = active.command.target.execution_id
    return active.covered if target is None or active.outlived else {target: None} | active.covered
