"""Budgets that many runs share: a session's, and an agent's or a namespace's for a day.

A partition reports what it has newly spent, and is told what all others have. A forwarded entry is read once, also
after a takeover, so nothing is counted twice.
"""

from msgspec import Struct

from halfhalt_detectors.builtin.budget import BudgetDetector, BudgetSettings, Scope, judge_spending
from halfhalt_detectors.detector import Context
from halfhalt_detectors.fleetwide.shelf import Held, Shelf
from halfhalt_detectors.fleetwide.sides import Fleet, FleetDetector, FleetSide, Partition, PartitionSide
from halfhalt_detectors.limits import MAX_AGENTS, MAX_REPORTED, MAX_SESSIONS
from halfhalt_detectors.runs.state import Tree
from halfhalt_detectors.spend.amounts import NOTHING
from halfhalt_protocol import subjects
from halfhalt_protocol.events import (
    Event,
    ExecutionEnded,
    ExecutionStarted,
    Heartbeat,
    StepCompleted,
    StepStarted,
    ToolStarted,
)
from halfhalt_protocol.log import Amounts, Balance, Balances, Batch, Charge, Charges

_NAME = BudgetDetector.name
_DAY = 86_400
_URGENT = 0.05  # of a limit; less than that waits for the next tick
_ASK_AFTER = 0.1
_IDLE_FOR = 60.0
_MAX_ASKERS = 64


class _Account(Struct, array_like=True):
    """One session or day, as a partition knows it."""

    day: int
    own: Amounts = NOTHING
    sent: Amounts = NOTHING
    """How much of `own` has been reported."""
    others: Amounts = NOTHING
    used_at: float = 0.0
    sent_at: float = 0.0
    askers: list[tuple[str, float]] = []
    """New roots, and when they began. They are judged again when an answer from after that comes."""


class _Window(Struct, array_like=True, gc=False):
    charged: Amounts = NOTHING


class _State(Struct, omit_defaults=True):
    accounts: Held[_Account] = {}
    unsent: dict[tuple[str, str], None] = {}


class _InPartition(PartitionSide[_State]):
    key = "shared_budgets"
    shape = _State
    hears = (Balances,)
    window = _Window

    def __init__(self, partition: Partition, state: _State) -> None:
        super().__init__(partition, state)
        self._accounts = Shelf(self.journal, state.accounts, MAX_SESSIONS, "accounts_evicted", lambda _: False)

    @property
    def needs_ticks(self) -> bool:
        return bool(self.state.accounts)

    def wants(self) -> tuple[type[Event], ...]:
        events = ExecutionStarted, StepStarted, StepCompleted, ToolStarted, Heartbeat, ExecutionEnded
        return events if self.partition.policy.shares_budgets else ()

    def observe(self, batch: Batch, event: Event, context: Context) -> None:
        tree = context.tree
        settings = self._settings(tree)
        if not settings.shared or context.execution.observed:  # the same work may also come in by another way
            return
        window, spent = self.window_of(tree, _Window), tree.spent(context.now)
        new = spent.less(window.charged)
        begins = type(event) is ExecutionStarted and context.execution.id == tree.root_id
        window.charged, urgent = window.charged.plus(new), False
        for scope, limits in settings.shared.items():
            if name := _account_name(scope, context):
                account = self._account(tree.namespace, name)
                charge = new if "time" in limits else new._replace(time=0.0)  # or every heartbeat would be news
                if begins or charge != NOTHING:
                    account.own = account.own.plus(charge)
                    self.state.unsent[tree.namespace, name] = None
                    unsent = account.own.less(account.sent)
                    urgent |= any(getattr(unsent, kind) > _URGENT * limit for kind, limit in limits.items())
                if begins:
                    account.askers = [*account.askers[-_MAX_ASKERS:], (tree.root_id, context.now)]
                    urgent |= context.now - account.sent_at >= _ASK_AFTER
        if urgent or len(self.state.unsent) >= MAX_REPORTED:
            self._send()
        if isinstance(event, BudgetDetector.events):
            self._judge(event, context, settings)

    def hear(self, entry: Balances) -> None:
        for balance in entry.balances:
            account = self._accounts.get(balance.namespace, balance.account)
            if account and account.day == balance.day:
                askers, account.others = account.askers, balance.others
                account.askers = [asker for asker in askers if asker[1] > balance.sent_at]
                for root_id, began_at in askers:
                    found = self.partition.runs.find(balance.namespace, root_id, root_id)
                    if found and began_at <= balance.sent_at:
                        self._judge(None, Context(*found, self.journal.now), self._settings(found[0]))

    def tick(self) -> None:
        self._send()
        self._accounts.expire(lambda account: self.journal.now - account.used_at > _IDLE_FOR)

    def _judge(self, event: Event | None, context: Context, settings: BudgetSettings) -> None:
        tree = context.tree
        for scope, limits in settings.shared.items() if settings.enabled else ():
            name = _account_name(scope, context)
            account = self._account(tree.namespace, name) if name else None
            used = account.others.plus(account.own) if account else tree.spent(context.now)
            self.partition.follow(_NAME, judge_spending(scope, limits, used, event, settings, context), context)

    def _settings(self, tree: Tree) -> BudgetSettings:
        return self.partition.policy.section(BudgetSettings, _NAME, tree.namespace, tree.agent)

    def _account(self, namespace: str, name: str) -> _Account:
        now, account = self.journal.now, self._accounts.get(namespace, name)
        day = 0 if name.startswith("session:") else int(now // _DAY)
        if account is None or account.day != day:
            account = _Account(day)
        elif account.used_at == now:
            return account
        account.used_at = now
        return self._accounts.put(namespace, name, account)

    def _send(self) -> None:
        charges = []
        for namespace, name in self.state.unsent:
            if account := self._accounts.get(namespace, name):
                new, account.sent, account.sent_at = account.own.less(account.sent), account.own, self.journal.now
                charge = Charge(
                    namespace=namespace,
                    account=name,
                    day=account.day,
                    new=new,
                    own=account.own,
                    sent_at=account.sent_at,
                )
                charges.append(charge)
        self.state.unsent = {}
        if charges:
            self.journal.forward(subjects.FLEET, Charges(charges=charges))


def _account_name(scope: Scope, context: Context) -> str | None:
    """None for a run without a session, which is then a session by itself."""
    tree = context.tree
    if scope == "session":
        session = tree.executions.get(tree.root_id, context.execution).session_id
        return f"session:{session}" if session else None
    return f"agent:{tree.agent}" if scope == "agent" else "namespace"


class _Total(Struct, array_like=True, gc=False):
    day: int
    spent: Amounts = NOTHING
    used_at: float = 0.0


class _Totals(Struct, omit_defaults=True):
    sessions: Held[_Total] = {}
    days: Held[_Total] = {}
    """These are kept apart from the sessions, so that a flood of sessions cannot evict a day's total."""


class _InFleet(FleetSide[_Totals]):
    key = "shared_budgets"
    shape = _Totals
    hears = (Charges,)

    def __init__(self, fleet: Fleet, state: _Totals) -> None:
        super().__init__(fleet, state)
        self._sessions = Shelf(self.journal, state.sessions, MAX_SESSIONS, "accounts_evicted", self._is_recent)
        self._days = Shelf(self.journal, state.days, MAX_AGENTS, "accounts_evicted", self._is_recent)

    def hear(self, partition: str, entry: Charges) -> None:
        balances = []
        for charge in entry.charges:
            shelf = self._days if charge.day else self._sessions
            total = shelf.get(charge.namespace, charge.account)
            if total is None or total.day < charge.day:
                total = _Total(charge.day)
            if total.day == charge.day:  # or else a partition that lags is still in yesterday
                total.spent, total.used_at = total.spent.plus(charge.new), self.journal.now
                shelf.put(charge.namespace, charge.account, total)
                others = total.spent.less(charge.own)
                balances.append(
                    Balance(
                        namespace=charge.namespace,
                        account=charge.account,
                        day=charge.day,
                        others=others,
                        sent_at=charge.sent_at,
                    )
                )
        self.journal.forward(partition, Balances(balances=balances))

    def _is_recent(self, total: _Total) -> bool:
        return self.journal.now - total.used_at < _DAY


SHARED_BUDGETS = FleetDetector(_InPartition, _InFleet)
