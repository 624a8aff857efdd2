"""What the engine remembers of a tree. All of it goes into snapshots, so fields are only added, with defaults.

Times named `*_at` are the log's. `mono` and `started` are the agent's monotonic clock.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from halfhalt_detectors.runs.freezes import Freezes
from halfhalt_protocol.commands import Command
from halfhalt_protocol.events import Fingerprint
from halfhalt_protocol.findings import AnyFinding
from halfhalt_protocol.log import Amounts


class OpenCall(Struct, kw_only=True, omit_defaults=True, gc=False):
    tool_name: str
    tool_call_id: str
    args: Fingerprint
    dependency: str
    turn: int
    """The execution's `turns` when the call began. Calls that one step asked for share it."""
    kind: str | None = None
    """The tool's kind according to the policy, or else according to the agent."""
    started: float | None = None
    deadline: float | None = None


class Escalation(Struct, kw_only=True, omit_defaults=True):
    """How far one problem has gone up its ladder of commands."""

    finding: AnyFinding
    """The latest that was reported."""
    rungs: int = 0
    awaiting: Command | None = None
    """The command that has no receipt yet. The ladder waits for it."""
    told_in_turn: int = -1
    """The turn in which the agent took a nudge or block. The next rung needs a later one."""
    repeat_at: float | None = None
    """When the last rung runs out and may be taken again."""
    in_force: list[str] = []
    silenced: bool = False
    nudged: bool = False
    """The last rung that the agent took was a nudge."""


class Execution(Struct, kw_only=True, omit_defaults=True):
    id: str
    emitter: str
    json: bool = False
    agent: str = ""
    parent_id: str | None = None
    correlation_id: str | None = None
    session_id: str | None = None
    trace_id: str | None = None
    labels: dict[str, str] | None = None
    depth: int = 0
    prompt: Fingerprint | None = None

    status: str = "running"
    """running, lost, or the status that it ended with."""
    unbroken: bool = False
    """Whether the log has this execution's start, and shows no sign of having lost any of its events since."""
    missed: bool = False
    """Some of its events are not in the log."""
    kept: bool = False
    """Whether it ended long ago, and is kept only so that a cancel can find its descendants."""
    place: int = 0
    """Its order in its `NamespaceIndex`'s queue."""
    waiting: str | None = None
    started_at: float = 0.0
    seen_at: float = 0.0
    child_ended_at: float = 0.0
    mono: float | None = None
    """The agent's monotonic time at the latest event."""
    freezes: Freezes = field(default_factory=Freezes)
    """The freezes of its process, measured by `mono`."""

    step: int = 0
    """The latest step that the agent reported."""
    turns: int = 0
    """Steps begun. Where no steps are reported, each call, or batch of overlapping calls, counts as one."""
    answered_turn: int = 0
    """The latest turn in which the model has replied or called a tool."""
    call_count: int = 0
    finding_count: int = 0
    tokens: int = 0
    cost: float = 0.0
    """In dollars, as reported or else priced from the tokens."""
    unpriced_steps: int = 0
    """Steps that have tokens, but neither a cost nor a price."""
    unpriced_model: str | None = None
    """The model of the latest unpriced step, or empty if that step named none."""
    uncounted_steps: int = 0
    """Steps that completed with no tokens and no cost."""
    fruitless_steps: int = 0
    """Steps that brought nothing new."""
    fruitless_cost: float = 0.0
    fruitless_turn: int = 0
    """The turn of the latest step that brought nothing new."""
    missing_results: int = 0
    """Calls, other than writes, that completed with no result recorded."""
    calls: dict[str, OpenCall] = {}
    uses: list[str] = []
    """Its first tools, models and dependencies, by which people find it."""
    step_relies_on: str | None = None
    """The dependency of the open step."""
    retrying: str | None = None
    """The dependency of a retry that has had no outcome yet."""

    last_finding: AnyFinding | None = None
    last_action: str | None = None
    """The action of the last command that it applied."""
    nudge_waits_since: float | None = None
    """The `mono` time since which the agent has had a nudge that its model has not seen."""
    turns_past_nudge: int = 0
    recoveries: int = 0
    """Nudges after which it needed no stronger command."""
    stop: str | None = None
    """sent or withheld, once a detector has called for a stop."""
    wrapped_up: str | None = None
    """Once it has ended, the detector or operator whose `wrap_up` it obeyed."""

    windows: dict[str, Any] = {}
    escalations: dict[tuple[str, str], Escalation] = field(default_factory=dict, name="climbs")  # so in snapshots
    """By detector and finding key."""

    climbs = property(lambda self: self.escalations, doc="Its name in the first release.")

    @property
    def observed(self) -> bool:
        """It is known only from its traces, which come late, so no command can reach it."""
        return self.labels is not None and self.labels.get("via") == "otlp"

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "lost")


class Cursor(Struct, array_like=True, gc=False):
    """The last event read from one emitter in one tree."""

    seq: int
    mono: float | None


class Tree(Struct, kw_only=True, omit_defaults=True):
    namespace: str
    root_id: str
    started_at: float
    opened_in: int = 0
    """The sequence of the entry with its root's start; 0 if that was not seen."""
    agent: str = ""
    """The root's agent. Until the root is seen, it is the agent of the first execution."""
    group: str | None = None
    """Under a holdout, control (it is only observed) or guarded."""
    executions: dict[str, Execution] = {}
    running_children: dict[str, int] = {}
    """By parent id, since a child may arrive before its parent."""
    cursors: dict[str, Cursor] = {}
    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    freezes: Freezes = field(default_factory=Freezes)
    """Times at which all its executions were frozen.

    They are measured by the log's clock, which runs while a machine sleeps.
    """
    recent: tuple[tuple[int, float], ...] = ()
    """The tokens and cost of its last two steps."""
    usual: Amounts | None = None
    """The most that its agent's usual runs had taken when it began, if that is known."""
    windows: dict[str, Any] = {}
    """What each fleet detector remembers of this tree."""

    def spent(self, now: float) -> Amounts:
        return Amounts(self.steps, self.tokens, self.cost, self.freezes.awake(now - self.started_at, now))

    def ancestors(self, execution: Execution) -> Iterator[Execution]:
        """Parent first, as far as they are known."""
        parent_id = execution.parent_id
        for _ in range(len(self.executions) - 1):  # ids are the agents' own, and may form a ring
            parent = self.executions.get(parent_id) if parent_id else None
            if parent is None or parent is execution:
                return
            yield parent
            parent_id = parent.parent_id
