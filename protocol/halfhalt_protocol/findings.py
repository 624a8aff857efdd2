"""What detectors report."""

from msgspec import Struct


class Evidence(Struct, kw_only=True, omit_defaults=True):
    """A call that a finding rests on, or that a command names."""

    tool_name: str
    tool_call_id: str = ""
    """Of the latest such call. A client that does not fingerprint finds the arguments by it."""
    args: int = 0
    """The `masked` hash of the arguments. With 0, a block refuses every call of the tool."""
    preview: str = ""
    count: int = 1
    blockable: bool = True
    """False for a call that explains the finding but must not be refused, such as a paced poll."""


class Finding(Struct, tag_field="type", tag="finding", kw_only=True, omit_defaults=True):
    """Trouble in one execution. A detector fills in what it saw; the engine adds where and when."""

    kind: str
    message: str
    """For people: what happened, with the numbers."""
    advice: str = ""
    """For the model: a way out. A nudge is the message followed by this."""
    severity: int = 1
    """How far up its ladder the finding may go: 1 is the first rung."""
    score: float = 0.0
    threshold: float = 0.0
    key: str = ""
    """Tells apart troubles that one detector follows at the same time. Each key climbs a ladder of its own."""
    evidence: list[Evidence] = []
    tool_name: str | None = None
    dependency: str | None = None
    retry_after: float | None = None

    id: str = ""
    detector: str = ""
    execution_id: str = ""
    root_execution_id: str = ""
    parent_execution_id: str | None = None
    correlation_id: str | None = None
    session_id: str | None = None
    agent: str = ""
    step: int = 0
    time: float = 0.0


class LoopDetected(Finding, tag="loop_detected", kw_only=True):
    """Steps keep bringing nothing new."""


class StallDetected(Finding, tag="stall_detected", kw_only=True):
    """Nothing is happening: `kind` is hung_call, silent_step, idle, blocked_loop or lost."""


class RetryStormDetected(Finding, tag="retry_storm_detected", kw_only=True):
    """A failing dependency is being hammered."""


class BudgetExceeded(Finding, tag="budget_exceeded", kw_only=True):
    """A tree has spent what the policy allows: `kind` names the budget."""

    steps_left: int | None = None
    """Of a budget that is not yet exceeded: how many steps it allows after the one under way."""


AnyFinding = Finding | LoopDetected | StallDetected | RetryStormDetected | BudgetExceeded
