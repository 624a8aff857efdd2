"""Budgets: limits on what a whole tree may spend, by itself or with others. All are off until set."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from halfhalt_detectors.detector import Context, Detector, Escalate, Verdict, Verdicts
from halfhalt_detectors.runs.state import Tree
from halfhalt_detectors.settings import Duration, Rung, Settings, Share
from halfhalt_detectors.spend.amounts import describe
from halfhalt_protocol.commands import STOPS
from halfhalt_protocol.events import Event, ExecutionStarted, Heartbeat, StepStarted, ToolStarted
from halfhalt_protocol.findings import BudgetExceeded, Finding
from halfhalt_protocol.log import Amounts

_Count = Annotated[int, Meta(ge=0)]
_NEAR = 0.8
_MOST_GROWTH = 0.2  # from one step to the next; more than that is taken for chance

Scope = Literal["run", "session", "agent", "namespace"]
"""Who shares a budget. The last two do so for a day."""
Limits = dict[str, float]
"""By the fields of `Amounts`."""

_WHOSE = {
    "run": ("The run", ""),
    "session": ("This session", ""),
    "agent": ("This agent", " for today"),
    "namespace": ("This namespace", " for today"),
}


class BudgetSettings(Settings, frozen=True, kw_only=True):
    ladder: tuple[Rung, ...] = ("cancel",)
    per: Literal["run", "session", "day"] = "run"
    """As written in one table. The policy moves shared limits into `shared`, so those below are always a run's."""
    steps: _Count | None = None
    tokens: _Count | None = None
    cost: Annotated[float, Meta(ge=0)] | None = None
    time: Duration | None = None
    depth: _Count | None = None
    fan_out: _Count | None = None
    """Children of one execution that run at the same time."""
    nudge_at: Share = Share(_NEAR)

    multiples: Limits = field(default_factory=dict, name="_multiples")
    """Of the agent's usual length."""
    shared: dict[Scope, Limits] = field(default_factory=dict, name="_shared")

    @property
    def active(self) -> bool:
        limits = self.steps, self.tokens, self.cost, self.time, self.depth, self.fan_out
        return self.enabled and (bool(self.multiples) or any(limit is not None for limit in limits))

    def limited(self, *kinds: str) -> str:
        """Those of these measures that have any limit, in words."""
        every = self.multiples, *self.shared.values()
        return " and ".join(k for k in kinds if getattr(self, k) is not None or any(k in one for one in every))


class _NoWindow(Struct):
    pass


class BudgetDetector(Detector[BudgetSettings, _NoWindow]):
    """A run's own budget. `fleetwide.shared_budgets` keeps the others."""

    name = "budget"
    # Only the start of more work is judged: a final answer that is already paid for is worth having.
    events = (ExecutionStarted, StepStarted, ToolStarted, Heartbeat)
    per_tree = True
    settings = BudgetSettings
    window = _NoWindow

    def observe(self, event: Event, window: _NoWindow, settings: BudgetSettings, context: Context) -> Verdicts:
        tree, execution = context.tree, context.execution
        if not isinstance(event, Heartbeat):
            for kind, most, used in (
                ("depth", settings.depth, execution.depth),
                ("fan_out", settings.fan_out, tree.running_children.get(execution.parent_id or "", 0)),
            ):
                if most is not None and used > most:
                    return [_exceeded("run", kind, used, most, settings, tree)]
        limits = {kind: limit for kind in Amounts._fields if (limit := getattr(settings, kind)) is not None}
        for kind, times in settings.multiples.items():
            if usual := getattr(tree.usual, kind, 0):
                limits[kind] = times * usual if kind in ("cost", "time") else math.ceil(times * usual)
        return judge_spending("run", limits, tree.spent(context.now), event, settings, context)


def judge_spending(
    scope: Scope, limits: Limits, spent: Amounts, event: Event | None, settings: BudgetSettings, context: Context
) -> Verdicts:
    tree, verdicts = context.tree, list[Verdict]()
    # Such a run is refused outright, or each one that begins after a day's budget is spent would cost a model call.
    no_work = scope != "run" and tree.steps <= 1 and not tree.recent
    for kind, limit in limits.items():
        if type(event) is Heartbeat and kind != "time":
            continue
        used = round(getattr(spent, kind), 1 if kind == "time" else 9)
        if used > limit or (used == limit and no_work and not tree.steps):
            finding = _exceeded(scope, kind, used, limit, settings, tree)
            return [Escalate(finding, settings.ladder, at_once=True) if no_work else finding]
        if type(event) is StepStarted or type(event) is ToolStarted:
            left = None
            if type(event) is StepStarted and _wraps_up(settings):
                left = _steps_left(kind, spent, limit, tree, shared=scope != "run")
            verdicts += _before_the_end(scope, kind, used, limit, left, settings, context)
    return verdicts


def _first_command(settings: BudgetSettings) -> Rung | None:
    return next((rung for rung in settings.ladder if rung != "report"), None)


def _wraps_up(settings: BudgetSettings) -> bool:
    first = _first_command(settings)
    return first in STOPS and (settings.wrap_up or first == "wrap_up")


def _before_the_end(
    scope: Scope, kind: str, used: float, limit: float, left: int | None, settings: BudgetSettings, context: Context
) -> Iterator[Verdict]:
    tree, is_root = context.tree, context.execution.id == context.tree.root_id
    who, when = _WHOSE[scope]
    budget = f"its budget of {describe(kind, limit)}{when}"

    # A child's own rules would decide whether it is told, so the root's mode is applied here.
    hears = is_root or settings.mode != "observe"
    if hears and left != 0 and settings.nudge_at < 1 and used >= settings.nudge_at * limit - 1e-9:
        finding = Finding(
            kind="nearly_spent",
            key=f"{scope}:{kind}",
            message=f"{who} has used {describe(kind, used)} of {budget}, which leaves {describe(kind, limit - used)}.",
            advice="Do what matters most first, and keep enough for a final answer.",
            score=used,
            threshold=float(limit),
        )
        yield Escalate(finding, ("nudge",) if _first_command(settings) else ("report",))
    if left is not None:
        last = BudgetExceeded(
            kind=kind,
            key="last_step" if is_root else "last_steps",
            message=f"{who} is reaching the end of {budget}.",
            steps_left=left if is_root else 0,  # the child's step is its last, and leaves one for the root
            score=used,
            threshold=float(limit),
            execution_id=tree.root_id,
        )
        yield Escalate(last, ("wrap_up",))


def _steps_left(kind: str, spent: Amounts, limit: float, tree: Tree, shared: bool) -> int | None:
    """How many steps the budget allows after the one that is beginning, if it is time to name the last."""
    used, growth = getattr(spent, kind), 0.0
    if kind == "steps":
        used, size = used - 1, 1.0  # the step that is beginning has been counted, and its tokens have not
    elif kind != "time" and len(tree.recent) == 2:
        before, last = (step[kind == "cost"] for step in tree.recent)
        # Steps grow with their context, but one expensive step says little about the next.
        size = last if last <= 2 * before else before
        growth = min(max(size - before, 0.0), _MOST_GROWTH * size)
    elif kind != "time" and shared and used >= _NEAR * limit:
        size = used / max(spent.steps - 1, 1)  # a new run has only the other runs' steps to go by
    else:
        return None
    after_this, after_next, after_third = (used + n * size + n * (n + 1) / 2 * growth for n in (1, 2, 3))
    if after_next > limit + 1e-9:
        return 0
    # A step ahead, so that the command is there in time; but not for a run that may still end well within its budget.
    return 1 if after_third > limit + 1e-9 and after_this >= _NEAR * limit - 1e-9 else None


def _exceeded(scope: Scope, kind: str, used: float, limit: float, settings: BudgetSettings, tree: Tree) -> Finding:
    who, when = _WHOSE[scope]
    state = "is over" if used > limit else "has used up"
    shown = [describe(kind, n) if kind == "cost" else f"{n:,.10g}{' s' * (kind == 'time')}" for n in (used, limit)]
    return BudgetExceeded(
        kind=kind,
        message=f"{who} {state} its {kind} budget{when}: {shown[0]} against {shown[1]}.",
        advice="Finish now with what you have.",
        severity=len(settings.ladder),
        score=used,
        threshold=float(limit),
        execution_id=tree.root_id,
    )
