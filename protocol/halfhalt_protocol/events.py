"""The events that an agent publishes.

Content (`prompt`, `args`, `result`, `response`, `error`, `text`) is for hooks, and for clients that send JSON.
`content.seal` replaces it with the `input` and `output` fingerprints, which are all that detectors see.

Fields are only ever added. Open sets (`status`, `kind`, `refused`) are strings, so old readers accept new values.
"""

from typing import Any

from msgspec import Struct

from halfhalt_protocol.fingerprint import Fingerprint

TOOL_KINDS = ("read", "write", "poll", "human")


class Event(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    """Something that happened in an agent's process."""

    time: float = 0.0
    """Seconds since the epoch by the agent's clock. For people only: clocks differ."""
    mono: float | None = None
    """Seconds on the process's monotonic clock. Every interval comes from this; None in a recording without times."""


class ExecutionEvent(Event, kw_only=True):
    """Something that happened in one execution."""

    execution_id: str
    root_execution_id: str
    parent_execution_id: str | None = None
    correlation_id: str | None = None
    session_id: str | None = None
    agent: str = ""
    labels: dict[str, str] | None = None
    seq: int = 0
    """Counts from 1 for each emitter and root, so that a gap shows a loss. 0 means not counted."""
    step: int = 0
    """The latest step, counted from 1. It stays 0 where no steps are reported."""
    input: Fingerprint | None = None
    output: Fingerprint | None = None


class ExecutionStarted(ExecutionEvent, tag="execution_started", kw_only=True):
    """An execution began."""

    prompt: Any = None
    depth: int = 0
    trace_id: str | None = None


class ExecutionEnded(ExecutionEvent, tag="execution_ended", kw_only=True):
    """An execution ended. Sent exactly once, on every exit path."""

    status: str
    """completed, cancelled or error."""
    response: Any = None
    error: Any = None
    error_type: str | None = None
    cancelled_by: str | None = None
    """The id of the cancel command, or "agent" for its own `cancel()`. Either ends the descendants too.

    None when the host cancelled its task, which says nothing about work that the execution started elsewhere.
    """
    duration: float | None = None


class StepEvent(ExecutionEvent, kw_only=True):
    """Part of a model call."""

    model: str | None = None
    dependency: str | None = None
    """By default the model."""
    attempt: int = 1


class StepStarted(StepEvent, tag="step_started", kw_only=True):
    """A model call began."""


class StepCompleted(StepEvent, tag="step_completed", kw_only=True):
    """The model replied. The calls that it asked for follow, under the same `step`."""

    response: Any = None
    duration: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


class StepFailed(StepEvent, tag="step_failed", kw_only=True):
    """A model call raised, or was stopped."""

    error: Any = None
    error_type: str | None = None
    status_code: int | None = None
    retry_after: float | None = None
    refused: str | None = None
    """As on `ToolFailed`."""
    duration: float | None = None


class ToolEvent(ExecutionEvent, kw_only=True):
    """Part of a tool call."""

    tool_name: str
    tool_call_id: str
    args: Any = None
    """Also on the call's end, where it lets an error that echoes the arguments be recognised."""
    kind: str | None = None
    dependency: str | None = None
    """By default the tool."""
    attempt: int = 1


class ToolStarted(ToolEvent, tag="tool_started", kw_only=True):
    """A call began. It gets its end also when it is refused."""

    deadline: float | None = None
    """Seconds after which the call counts as hung."""


class ToolCompleted(ToolEvent, tag="tool_completed", kw_only=True):
    """A call returned."""

    result: Any = None
    duration: float | None = None


class ToolFailed(ToolEvent, tag="tool_failed", kw_only=True):
    """A call raised, reported an error, or was stopped."""

    error: Any = None
    error_type: str | None = None
    status_code: int | None = None
    retry_after: float | None = None
    refused: str | None = None
    """Set when the tool is not to blame: blocked, throttled, interrupted, cancelled, or deferred (to a person)."""
    duration: float | None = None


class Retry(ExecutionEvent, tag="retry", kw_only=True):
    """An attempt failed and another is about to be made, inside a call or step or between them."""

    attempt: int = 2
    """The number of the attempt to come."""
    tool_name: str | None = None
    tool_call_id: str | None = None
    dependency: str | None = None
    layer: str | None = None
    """Who retries, such as "tenacity". Several layers at once multiply the attempts."""
    delay: float | None = None
    """The back-off before the attempt, if known."""
    error: Any = None
    error_type: str | None = None
    status_code: int | None = None
    retry_after: float | None = None


class Progress(ExecutionEvent, tag="progress", kw_only=True):
    """The agent says that it has got somewhere."""

    text: Any = None


class Waiting(ExecutionEvent, tag="waiting", kw_only=True):
    """The execution began or ceased to wait."""

    on: str | None = None
    """person, pause or throttle. None when the wait is over."""
    text: Any = None


class UserMessage(ExecutionEvent, tag="user_message", kw_only=True):
    """A person said something, so earlier repetition no longer counts."""

    text: Any = None


class Receipt(Event, tag="receipt", kw_only=True):
    """The answer to a delivery. A duplicate delivery gets the same answer again."""

    id: str
    """Of the command or finding."""
    status: str
    """applied, stale (the agent has moved on), unknown (no such execution here) or unsupported."""
    execution_id: str | None = None
    """As in the command's target, or the finding."""


class OpenExecution(Struct, kw_only=True, omit_defaults=True):
    """What one execution is doing at the moment of a heartbeat."""

    execution_id: str
    root_execution_id: str
    calls: dict[str, float] = {}
    """For each open call's id, the seconds that it has run since its gate, its last retry, progress or wait."""
    step_silence: float | None = None
    """The same for the open step, where a streamed chunk counts too. None with no step open."""
    waiting: bool = False
    loop_lag: float = 0.0
    """Seconds for which the execution's event loop has not answered."""


class Heartbeat(Event, tag="heartbeat", kw_only=True):
    """The process is alive. Each partition gets the part that lists its own executions.

    A heartbeat is never queued or sent again: a late one would vouch for the past.
    """

    executions: list[OpenExecution] = []
    interval: float = 5.0
    host: str = ""
    pid: int = 0
    cpu: float = 0.0
    """Share of one core since the last heartbeat."""
    memory: int = 0
    """Resident bytes."""
    dropped: int = 0
    """Events dropped since the process began."""


AnyEvent = (
    ExecutionStarted
    | ExecutionEnded
    | StepStarted
    | StepCompleted
    | StepFailed
    | ToolStarted
    | ToolCompleted
    | ToolFailed
    | Retry
    | Progress
    | Waiting
    | UserMessage
    | Receipt
    | Heartbeat
)
EVENTS: tuple[type[Event], ...] = AnyEvent.__args__
