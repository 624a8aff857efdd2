"""Budgets: limits on what a whole tree may spend. All are off until set."""

from typing import Annotated

from msgspec import Meta, Struct

from halfhalt_detectors.detector import Context, Detector, Verdicts
from halfhalt_detectors.settings import Duration, Rung, Settings
from halfhalt_protocol.events import Event, ExecutionStarted, Heartbeat, StepStarted, ToolStarted
from halfhalt_protocol.findings import BudgetExceeded

_Count = Annotated[int, Meta(ge=0)]


class BudgetSettings(Settings, frozen=True, kw_only=True):
    ladder: tuple[Rung, ...] = ("cancel",)
    steps: _Count | None = None
    tokens: _Count | None = None
    cost: Annotated[float, Meta(ge=0)] | None = None
    time: Duration | None = None
    depth: _Count | None = None
    fan_out: _Count | None = None
    """Children of one execution that run at the same time."""

    @property
    def active(self) -> bool:
        limits = self.steps, self.tokens, self.cost, self.time, self.depth, self.fan_out
        return self.enabled and any(limit is not None for limit in limits)


class _NoWindow(Struct):
    pass


class BudgetDetector(Detector[BudgetSettings, _NoWindow]):
    name = "budget"
    # Only the start of more work is judged: a final answer that is already paid for is worth having.
    events = (ExecutionStarted, StepStarted, ToolStarted, Heartbeat)
    per_tree = True
    settings = BudgetSettings
    window = _NoWindow

    def observe(self, event: Event, window: _NoWindow, settings: BudgetSettings, context: Context) -> Verdicts:
        tree, execution = context.tree, context.execution
        spent: list[tuple[str, float | None, float]] = [
            ("time", settings.time, round(tree.freezes.awake(context.now - tree.started_at, context.now), 1))
        ]
        if not isinstance(event, Heartbeat):
            spent += [
                ("steps", settings.steps, tree.steps),
                ("tokens", settings.tokens, tree.tokens),
                ("cost", settings.cost, tree.cost),
                ("depth", settings.depth, execution.depth),
                ("fan_out", settings.fan_out, tree.running_children.get(execution.parent_id or "", 0)),
            ]
        for kind, limit, used in spent:
            if limit is not None and used > limit:
                unit = " s" if kind == "time" else ""
                finding = BudgetExceeded(
                    kind=kind,
                    message=f"The run is over its {kind} budget: {used:,.10g}{unit} against {limit:,.10g}{unit}.",
                    advice="Finish now with what you have.",
                    severity=len(settings.ladder),
                    score=used,
                    threshold=float(limit),
                    execution_id=tree.root_id,
                )
                return [finding]
        return None
