"""The events that an agent publishes.

Content (`prompt`, `args`, `result`, `response`, `error`, `text`) is for hooks, and for clients that send JSON.
`content.seal` replaces it with the `input` and `output` fingerprints, which are all that detectors see.

Fields are only ever added. Open sets (`status`, `kind`, `refused`) are strings, so old readers accept new values.
"""

from typing import Any

from msgspec import Struct

from halfhalt_protocol.limits import Amount, Count, Instant, Labels, Name

TOOL_KINDS = ("read", "write", "poll", "human")


class Fingerprint(Struct, kw_only=True, omit_defaults=True, gc=False):
    """All that detectors know of a piece of content.

    Hashes have 53 bits, so that they survive any JSON reader. One that is 0 does not apply.
    """

    exact: int = 0
    masked: int = 0
    """With run-time noise left out. Equal to `exact` if there is none."""
    size: int = 0
    """In bytes; 0 for content that is blank."""
    partial: bool = False
    fault: str | None = None
    """If it reads as an error: transient, rate_limit, quota, auth, permanent or unknown."""
    preview: str = ""

    outline: int = 0
    """Without the numbers that may be counters: all of an error, and those of a header or trailer."""
    form: int = 0
    """Of a short result or task: what is left without its numbers and ids."""
    ids: list[int] = []
    """The numbers and ids of a short result or task, which show a call that feeds on the one before."""

    intent: str | None = None
    """Of arguments with a command: search, read, write, wait or run."""
    target: int = 0
    """Of arguments that choose a window, such as a range of lines: the rest of them."""
    query: int = 0
    """Of arguments that ask something: the question alone, without its numbers."""
    labels: int = 0
    """Of arguments: ids left out of `masked` that may yet be the point of the call, such as a request id."""
    remarks: int = 0
    """Of arguments: the same for words, such as a description."""
    aim: str | None = None
    """Of arguments with labels or narration: named, if the rest name a target; or bare, if there is hardly any rest."""
    subject: int = 0
    """Of arguments with sentences in them: the rest of them."""
    delays: list[float] = []
    """Of arguments: the numbers that may say how long the call is to wait."""
    timeout: float = 0.0
    """Of arguments: the longest time in seconds that they allow the call."""

    gist: int = 0
    """Of a result: what it says in any order, without what it quotes of the arguments. For an error, the cause."""
    lines: bytes = b""
    """Of a result with several lines: a sample of their hashes, two bytes each."""
    says: str | None = None
    """Of a short result: pending (it is still under way), nothing (was found), or already (it was done before)."""

    intended: str | None = None
    """Of a reply with a line that begins `INTENDED:`, the reason that it gives. Empty if no text is captured."""
    repeating: bool = False
    """Of a reply that fell into repeating itself."""


class Event(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    """Something that happened in an agent's process."""

    time: Instant = 0.0
    """Seconds since the epoch by the agent's clock. For people only: clocks differ."""
    mono: Instant | None = None
    """Seconds on the process's monotonic clock. Every interval comes from this; None in a recording without times."""


class ExecutionEvent(Event, kw_only=True):
    """Something that happened in one execution."""

    execution_id: Name
    root_execution_id: Name
    parent_execution_id: Name | None = None
    correlation_id: Name | None = None
    session_id: Name | None = None
    agent: Name = ""
    labels: Labels | None = None
    seq: Count = 0
    """Counts from 1 for each emitter and root, so that a gap shows a loss. 0 means not counted."""
    step: Count = 0
    """The latest step, counted from 1. It stays 0 where no steps are reported."""
    input: Fingerprint | None = None
    output: Fingerprint | None = None


class ExecutionStarted(ExecutionEvent, tag="execution_started", kw_only=True):
    """An execution began."""

    prompt: Any = None
    depth: Count = 0
    trace_id: Name | None = None
    resumed: bool = False
    """It carries on the earlier run with its id. Otherwise a root is a new run, whatever its id."""


class ExecutionEnded(ExecutionEvent, tag="execution_ended", kw_only=True):
    """An execution ended. Sent exactly once, on every exit path."""

    status: Name
    """completed, cancelled or error."""
    response: Any = None
    error: Any = None
    error_type: Name | None = None
    cancelled_by: Name | None = None
    """The id of the cancel command, or "agent" for its own `cancel()`. Either ends the descendants too.

    None when the host cancelled its task, which says nothing about work that the execution started elsewhere.
    """
    wrapped_up: Name | None = None
    """The detector, or "operator", whose `wrap_up` it obeyed."""
    duration: Amount | None = None


class StepEvent(ExecutionEvent, kw_only=True):
    """Part of a model call."""

    model: Name | None = None
    dependency: Name | None = None
    """By default the model."""
    attempt: Count = 1


class StepStarted(StepEvent, tag="step_started", kw_only=True):
    """A model call began."""


class StepCompleted(StepEvent, tag="step_completed", kw_only=True):
    """The model replied. The calls that it asked for follow, under the same `step`."""

    response: Any = None
    duration: Amount | None = None
    input_tokens: Count = 0
    """All of them, also those that were read from a cache or written to one."""
    output_tokens: Count = 0
    """All of them, also those of reasoning."""
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0
    reasoning_tokens: Count = 0
    cost: Amount = 0.0


class ReplyRepeating(StepEvent, tag="reply_repeating", kw_only=True):
    """The reply that is being streamed has fallen into repeating itself. An `interrupt` for its step cuts it."""

    text: Any = None
    """The part that repeats."""


class StepFailed(StepEvent, tag="step_failed", kw_only=True):
    """A model call raised, or was stopped."""

    error: Any = None
    error_type: Name | None = None
    status_code: Count | None = None
    retry_after: Amount | None = None
    refused: Name | None = None
    """As on `ToolFailed`."""
    duration: Amount | None = None


class ToolEvent(ExecutionEvent, kw_only=True):
    """Part of a tool call."""

    tool_name: Name
    tool_call_id: Name
    args: Any = None
    """Also on the call's end, where it lets an error that echoes the arguments be recognised."""
    kind: Name | None = None
    dependency: Name | None = None
    """By default the tool."""
    attempt: Count = 1


class ToolStarted(ToolEvent, tag="tool_started", kw_only=True):
    """A call began. It gets its end also when it is refused."""

    deadline: Amount | None = None
    """Seconds after which the call counts as hung."""


class ToolCompleted(ToolEvent, tag="tool_completed", kw_only=True):
    """A call returned."""

    result: Any = None
    duration: Amount | None = None


class ToolFailed(ToolEvent, tag="tool_failed", kw_only=True):
    """A call raised, reported an error, or was stopped."""

    error: Any = None
    error_type: Name | None = None
    status_code: Count | None = None
    retry_after: Amount | None = None
    refused: Name | None = None
    """Set when the tool is not to blame: blocked, throttled, interrupted, cancelled, or deferred (to a person)."""
    duration: Amount | None = None


class Retry(ExecutionEvent, tag="retry", kw_only=True):
    """An attempt failed and another is about to be made, inside a call or step or between them."""

    attempt: Count = 2
    """The number of the attempt to come."""
    tool_name: Name | None = None
    tool_call_id: Name | None = None
    dependency: Name | None = None
    layer: Name | None = None
    """Who retries, such as "tenacity". Several layers at once multiply the attempts."""
    delay: Amount | None = None
    """The back-off before the attempt, if known."""
    error: Any = None
    error_type: Name | None = None
    status_code: Count | None = None
    retry_after: Amount | None = None


class Progress(ExecutionEvent, tag="progress", kw_only=True):
    """The agent says that it has got somewhere."""

    text: Any = None


class Waiting(ExecutionEvent, tag="waiting", kw_only=True):
    """The execution began or ceased to wait."""

    on: Name | None = None
    """person, pause, throttle, harness, compaction, or another word. None when the wait is over."""
    text: Any = None


class UserMessage(ExecutionEvent, tag="user_message", kw_only=True):
    """A person said something, so earlier repetition no longer counts."""

    text: Any = None


class Receipt(Event, tag="receipt", kw_only=True):
    """The answer to a delivery. A duplicate delivery gets the same answer again."""

    id: Name
    """Of the command or finding."""
    status: Name
    """applied, stale (the agent has moved on), unknown (no such execution here) or unsupported."""
    execution_id: Name | None = None
    """As in the command's target, or the finding."""


class OpenExecution(Struct, kw_only=True, omit_defaults=True):
    """What one execution is doing at the moment of a heartbeat."""

    execution_id: Name
    root_execution_id: Name
    calls: dict[Name, Amount] = {}
    """For each open call's id, the seconds that it has run since its gate, its last retry, progress or wait."""
    step_silence: Amount | None = None
    """The same for the open step, where a streamed chunk counts too. None with no step open."""
    waiting: bool = False
    loop_lag: Amount = 0.0
    """Seconds for which the execution's event loop has not answered."""


class Heartbeat(Event, tag="heartbeat", kw_only=True):
    """The process is alive. Each partition gets the part that lists its own executions.

    A heartbeat is never queued or sent again: a late one would vouch for the past.
    """

    executions: list[OpenExecution] = []
    interval: Amount = 5.0
    host: Name = ""
    pid: Count = 0
    cpu: Amount = 0.0
    """Share of one core since the last heartbeat."""
    memory: Count = 0
    """Resident bytes."""
    dropped: Count = 0
    """Events dropped since the process began."""
    joining: bool = False
    """The process has just connected, and asks for the commands that hold for whole processes."""


AnyEvent = (
    ExecutionStarted
    | ExecutionEnded
    | StepStarted
    | StepCompleted
    | ReplyRepeating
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
