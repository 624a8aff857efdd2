"""Reports a budget that cannot measure what it limits: once a day in the whole fleet, and again for a new policy."""

from collections.abc import Iterator

from msgspec import Struct

from halfhalt_detectors.builtin.budget import BudgetDetector, BudgetSettings
from halfhalt_detectors.detector import Context, Escalate
from halfhalt_detectors.fleetwide.settings import UsualLengthSettings
from halfhalt_detectors.fleetwide.shelf import Held, Shelf
from halfhalt_detectors.fleetwide.sides import Fleet, FleetDetector, FleetSide, Partition, PartitionSide
from halfhalt_detectors.fleetwide.usual_length import ROUND
from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import MAX_AGENTS
from halfhalt_detectors.spend.blind import FIX_FOR_TOKENS, fix_for_price
from halfhalt_protocol import subjects
from halfhalt_protocol.events import Event, ExecutionEnded, StepCompleted, StepStarted, ToolStarted
from halfhalt_protocol.findings import Finding
from halfhalt_protocol.log import Batch, BlindSpot

_NAME = BudgetDetector.name
_AGAIN_AFTER = 86_400.0
_CALLS_BEFORE_A_STEP = 10  # a run may well begin with a few


class _Told:
    def __init__(self, journal: Journal, held: Held[float]) -> None:
        self._journal = journal
        self._times = Shelf(journal, held, MAX_AGENTS, "agents_evicted", lambda _: False)

    def is_news(self, namespace: str, about: str) -> bool:
        """Whether this has yet to be reported. After this call, it counts as reported."""
        told_at = self._times.get(namespace, about)
        if news := told_at is None or self._journal.now - told_at >= _AGAIN_AFTER:
            self._times.put(namespace, about, self._journal.now)
        return news

    def forget(self) -> None:
        self._times.expire(lambda _: True)


class _Spot(Struct):
    kind: str
    name: str
    """The model or agent that the report is about. Each is reported once."""
    message: str


class _InPartition(PartitionSide[Held[float]]):
    key = "blind_budgets"
    shape = Held[float]
    hears = (BlindSpot,)

    def __init__(self, partition: Partition, state: Held[float]) -> None:
        super().__init__(partition, state)
        self._told = _Told(self.journal, state)

    def wants(self) -> tuple[type[Event], ...]:
        return (StepStarted, StepCompleted, ToolStarted, ExecutionEnded) if self.partition.policy.sets(_NAME) else ()

    def observe(self, batch: Batch, event: Event, context: Context) -> None:
        tree = context.tree
        settings = self.partition.policy.section(BudgetSettings, _NAME, tree.namespace, tree.agent)
        if not settings.enabled:
            return
        for spot in (*_uncounted(event, context, settings), *self._unbounded(context, settings)):
            if self._told.is_news(tree.namespace, about := f"{spot.kind}:{spot.name}"):
                finding = Finding(
                    kind=spot.kind,
                    key=spot.kind,
                    message=spot.message,
                    execution_id=context.execution.id,
                    root_execution_id=tree.root_id,
                )
                self.journal.forward(subjects.FLEET, BlindSpot(namespace=tree.namespace, about=about, finding=finding))

    def hear(self, entry: BlindSpot) -> None:
        """Report the blind spot. The fleet engine has confirmed that no other partition has done so."""
        finding, ladders = entry.finding, self.partition.responder.ladders
        if found := self.partition.runs.find(entry.namespace, finding.root_execution_id, finding.execution_id):
            ladders.clear(*found, (_NAME, finding.key))
            self.partition.follow(_NAME, [Escalate(finding, ("report",))], Context(*found, self.journal.now))
            if (_NAME, finding.key) not in found[1].escalations:  # the run is over, or is being stopped
                ladders.report(*found, _NAME, finding)

    def review(self) -> None:
        self._told.forget()

    def _unbounded(self, context: Context, settings: BudgetSettings) -> Iterator[_Spot]:
        tree, agent = context.tree, context.tree.agent
        if tree.steps and settings.multiples and not tree.usual:
            runs = self.partition.policy.section(
                UsualLengthSettings, UsualLengthSettings.name, tree.namespace, agent
            ).runs
            yield _Spot(
                "no_baseline",
                agent,
                f"The budget for {' and '.join(settings.multiples)} is a multiple of what `{agent}` usually takes, "
                f"so it limits nothing until {runs} of its runs have completed. "
                "For a bound until then, add a plain limit on another measure.",
            )
        for kind in settings.multiples if tree.usual else ():
            if not getattr(tree.usual, kind) and getattr(tree.spent(context.now), kind):
                yield _Spot(
                    "no_baseline",
                    f"{kind}:{agent}",
                    f"The budget for {kind} is a multiple of what `{agent}` usually takes, but its earlier runs had no "
                    f"{kind} counted. So it limits nothing until up to {ROUND} more runs have completed. "
                    "For a bound until then, add a plain limit on another measure.",
                )
        if "session" in settings.shared and not tree.executions.get(tree.root_id, context.execution).session_id:
            yield _Spot(
                "no_session",
                agent,
                f"A run of `{agent}` has no session, so the session's budget holds for that run alone. "
                "Pass session_id where the run begins.",
            )


def _uncounted(event: Event, context: Context, settings: BudgetSettings) -> Iterator[_Spot]:
    tree, execution = context.tree, context.execution
    if type(event) is StepCompleted:
        has_tokens = event.input_tokens or event.output_tokens or event.cached_tokens
        if not has_tokens and (kinds := settings.limited("tokens", *(() if event.cost else ("cost",)))):
            message = f"A step of `{execution.agent}` reported no tokens, so the budget for {kinds} does not count it."
            yield _Spot("no_tokens", execution.agent, f"{message} {FIX_FOR_TOKENS}")
        elif (model := execution.unpriced_model) == (event.model or "") and not event.cost and settings.limited("cost"):
            what = f"The model `{model}` has no price" if model else f"A step of `{execution.agent}` names no model"
            message = f"{what}, so the cost budget does not count its steps. {fix_for_price(model)}"
            yield _Spot("no_price", model or execution.agent, message)
    elif not (tree.recent or execution.step) and execution.call_count:
        over = type(event) is ExecutionEnded and execution.id == tree.root_id
        if (over or tree.steps >= _CALLS_BEFORE_A_STEP) and (kinds := settings.limited("tokens", "cost")):
            message = f"`{tree.agent}` reports calls and no steps, so the budget for {kinds} counts nothing."
            yield _Spot("no_steps", tree.agent, f"{message} Put each model call in run.step(), and record its tokens.")


class _InFleet(FleetSide[Held[float]]):
    key = "blind_budgets"
    shape = Held[float]
    hears = (BlindSpot,)

    def __init__(self, fleet: Fleet, state: Held[float]) -> None:
        super().__init__(fleet, state)
        self._told = _Told(self.journal, state)

    def hear(self, partition: str, entry: BlindSpot) -> None:
        if self._told.is_news(entry.namespace, entry.about):
            self.journal.forward(partition, entry)

    def review(self) -> None:
        self._told.forget()


BLIND_BUDGETS = FleetDetector(_InPartition, _InFleet)
