"""Learns how long each agent's runs are, and nudges a run that goes far beyond that."""

from msgspec import Struct, field

from halfhalt_detectors.detector import Context
from halfhalt_detectors.fleetwide.settings import UsualLengthSettings
from halfhalt_detectors.fleetwide.shelf import Held, Shelf
from halfhalt_detectors.fleetwide.sides import Fleet, FleetDetector, FleetSide, Partition, PartitionSide
from halfhalt_detectors.limits import MAX_AGENTS, MAX_REPORTED
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.runs.state import Tree
from halfhalt_detectors.spend.amounts import NOTHING, describe
from halfhalt_protocol import subjects
from halfhalt_protocol.events import Event, ExecutionEnded, StepStarted, ToolStarted, UserMessage, Waiting
from halfhalt_protocol.findings import Finding
from halfhalt_protocol.log import Amounts, Batch, Length, Lengths, Usual

_NAME = UsualLengthSettings.name
ROUND = 100  # usual runs
_FALLS_TO = 0.9  # in one round at the most, so that a spell of easy tasks does not shrink the budgets of hard ones
_FLOORS = {"steps": 0.0, "tokens": 0.0, "time": 60.0}  # a small delay can double a time of a few seconds


class _Measure(Struct, array_like=True, gc=False):
    """What is known of one measure of an agent's runs, such as their steps."""

    settled: float = 0.0
    """The longest run as of the last round. Only this decides which runs are unusual, so the limit cannot creep up."""
    longest: float = 0.0
    """The longest run in the present round."""

    @property
    def usual(self) -> float:
        """Zero for a measure that the agent has only begun to report, until it has had a round."""
        return self.settled and max(self.settled, self.longest)

    def add(self, amount: float, times: float) -> None:
        if amount <= times * self.settled or not self.settled:
            self.longest = max(self.longest, amount)

    def settle(self) -> None:
        if self.longest:
            self.settled, self.longest = max(self.longest, _FALLS_TO * self.settled), 0.0


class Baseline(Struct, array_like=True):
    """Of one agent. Its size is the same however many runs it has learned from."""

    runs: int = 0
    """In the present round."""
    measures: list[_Measure] = field(default_factory=lambda: [_Measure() for _ in NOTHING])

    @property
    def usual(self) -> Amounts | None:
        usual = Amounts(*(one.usual for one in self.measures))
        return usual if usual.steps else None

    def learn(self, run: Amounts, settings: UsualLengthSettings) -> None:
        settled = Amounts(*(one.settled for one in self.measures))
        if settled.steps and (run.steps > settings.times * settled.steps or judge(run, settled, settings)):
            return
        for measure, amount in zip(self.measures, run, strict=True):
            measure.add(amount, settings.times)
        self.runs += 1
        if self.runs >= (ROUND if settled.steps else settings.runs):
            self.runs = 0
            for measure in self.measures:
                measure.settle()


def judge(used: Amounts, usual: Amounts, settings: UsualLengthSettings) -> Finding | None:
    if used.steps < settings.at_least:
        return None
    for kind, floor in _FLOORS.items():
        amount, longest = getattr(used, kind), getattr(usual, kind)
        threshold = max(settings.times * longest, floor, settings.at_least if kind == "steps" else 0)
        if longest and amount >= threshold:
            return Finding(
                kind=kind,
                message=f"This run has taken {describe(kind, amount)}. "
                f"The longest of this agent's usual runs took {describe(kind, longest)}.",
                advice="If you are getting somewhere, go on. If not, change your approach, or stop and say what "
                "you have done and what stands in the way.",
                severity=int(amount / threshold).bit_length(),
                score=amount,
                threshold=float(threshold),
            )
    return None


class _Window(Struct, array_like=True, gc=False):
    since: Amounts = NOTHING
    """What had been spent when a person last spoke. Its time is that of the last wait's end, if later."""


class _State(Struct, omit_defaults=True):
    usual: Held[Amounts] = {}
    unsent: list[Length] = []


class _InPartition(PartitionSide[_State]):
    key = _NAME
    shape = _State
    hears = (Usual,)
    window = _Window

    def __init__(self, partition: Partition, state: _State) -> None:
        super().__init__(partition, state)
        self._usual = Shelf(self.journal, state.usual, MAX_AGENTS, "agents_evicted")

    @property
    def needs_ticks(self) -> bool:
        return bool(self.state.unsent)

    def wants(self) -> tuple[type[Event], ...]:
        return StepStarted, ToolStarted, UserMessage, Waiting, ExecutionEnded

    def observe(self, batch: Batch, event: Event, context: Context) -> None:
        tree = context.tree
        if type(event) is ExecutionEnded:
            self._report(context)
        elif type(event) is StepStarted or type(event) is ToolStarted:
            tree.usual = tree.usual or self._usual.get(tree.namespace, tree.agent)  # it then holds for the whole run
            if tree.usual and (type(event) is StepStarted or not context.execution.step):
                self._judge(tree.usual, context)
        else:
            window, spent = self.window_of(tree, _Window), tree.spent(context.now)
            window.since = spent if type(event) is UserMessage else window.since._replace(time=spent.time)

    def hear(self, entry: Usual) -> None:
        self._usual.put(entry.namespace, entry.agent, entry.longest)

    def tick(self) -> None:
        if self.state.unsent:
            self.journal.forward(subjects.FLEET, Lengths(runs=self.state.unsent))
            self.state.unsent = []

    def _judge(self, usual: Amounts, context: Context) -> None:
        tree = context.tree
        settings = _settings(self.partition.policy, tree.namespace, tree.agent)
        if not settings.enabled or tree.steps < settings.at_least:
            return
        used = tree.spent(context.now).less(tree.windows.get(self.key, _Window()).since)
        if finding := judge(used, usual, settings):
            # A child that has taken most of the steps is the one to hear it, since its parent only waits.
            busiest = 2 * context.execution.turns > tree.steps and finding.severity == 1 and settings.mode != "observe"
            finding.execution_id = "" if busiest else tree.root_id
            self.partition.follow(_NAME, [finding], context)

    def _report(self, context: Context) -> None:
        tree = context.tree
        if context.execution.id != tree.root_id or not _went_well(tree):
            return
        spent, usual = tree.spent(context.now), self._usual.get(tree.namespace, tree.agent)
        self.state.unsent.append(Length(namespace=tree.namespace, agent=tree.agent, spent=spent))
        if usual:
            self._usual.put(tree.namespace, tree.agent, usual)  # an agent that is in use stays
        if not usual or spent.steps > usual.steps or len(self.state.unsent) >= MAX_REPORTED:
            self.tick()  # the very next run may need it


class _InFleet(FleetSide[Held[Baseline]]):
    key = _NAME
    shape = Held[Baseline]
    hears = (Lengths,)

    def __init__(self, fleet: Fleet, state: Held[Baseline]) -> None:
        super().__init__(fleet, state)
        self._agents = Shelf(self.journal, state, MAX_AGENTS, "agents_evicted", _is_missed)

    def hear(self, partition: str, entry: Lengths) -> None:
        for run in entry.runs:
            baseline = self._agents.get(run.namespace, run.agent) or Baseline()
            self._agents.put(run.namespace, run.agent, baseline)
            before, runs_before = baseline.usual, baseline.runs
            baseline.learn(run.spent, _settings(self.fleet.policy, run.namespace, run.agent))
            # Also after each round, for a partition that has lost it.
            if (usual := baseline.usual) and (usual != before or baseline.runs < runs_before):
                self.fleet.broadcast(Usual(namespace=run.namespace, agent=run.agent, longest=usual))


def _is_missed(baseline: Baseline) -> bool:
    """Whether evicting this baseline is a loss. It is not if the agent has a new name for every run."""
    return baseline.usual is not None or baseline.runs > 1


def _settings(policy: Policy, namespace: str, agent: str) -> UsualLengthSettings:
    return policy.section(UsualLengthSettings, _NAME, namespace, agent)


def _went_well(tree: Tree) -> bool:
    """Whether its length is one to learn from: it was seen whole, ended by itself, and was not mostly a loop."""
    root = tree.executions[tree.root_id]
    whole = tree.opened_in and tree.steps and not root.missed
    return bool(whole and root.status == "completed" and not root.wrapped_up and 2 * root.fruitless_steps <= tree.steps)


USUAL_LENGTH = FleetDetector(_InPartition, _InFleet)
