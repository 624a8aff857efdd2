"""Turns the events of a tree into a lane of rows for each execution."""

import math

from msgspec import Struct

from halfhalt_processor.blind_spots import BlindSpot
from halfhalt_processor.reading.rows import Attempt, Row
from halfhalt_processor.summaries import SilenceInForce
from halfhalt_protocol import events as e
from halfhalt_protocol.events import Fingerprint
from halfhalt_protocol.log import Batch

_MOST_ERRORS = 10
_INSTANTS = {e.Progress: "progress", e.UserMessage: "message"}


class Lane(Struct, kw_only=True, omit_defaults=True):
    """One execution."""

    execution_id: str
    agent: str
    emitter: str
    status: str
    """running, lost, unknown (no processor watches it), completed, cancelled or error."""
    started_at: float
    ended_at: float | None = None
    parent_execution_id: str | None = None
    correlation_id: str | None = None
    session_id: str | None = None
    labels: dict[str, str] | None = None
    depth: int = 0
    """In the tree as drawn."""
    prompt: str = ""
    response: str = ""
    """Or the error."""
    cancelled_by: str | None = None
    stopping: str | None = None
    """cancel or wrap_up, if it has been told to end and has not yet."""
    pausing: bool = False
    """A pause holds for it, whether or not it has come to a gate."""
    waiting: str | None = None
    wrapped_up: str | None = None
    """The detector, or "operator", whose wrap-up it ended by."""
    troubled: bool = False
    silences: list[SilenceInForce] = []
    """Those in force that cover it."""
    blind_spots: list[BlindSpot] = []
    steps: int = 0
    calls: int = 0
    failures: int = 0
    """Its own steps and calls that failed or were refused, if only at first."""
    tokens: int = 0
    cost: float = 0.0
    dependencies: set[str] = set()
    """What its steps and calls rely on."""
    rows: list[Row] = []


def lanes_of(batches: list[tuple[float, Batch]]) -> dict[str, Lane]:
    """`batches` come with the times at which they were stored."""
    # An agent's wall clock may be anywhere. Its promptest event ties its monotonic clock to the log's.
    offsets: dict[str, float] = {}
    for stored_at, batch in batches:
        for event in batch.events:
            if event.mono is not None and math.isfinite(event.mono):
                offsets[batch.emitter] = min(offsets.get(batch.emitter, math.inf), stored_at - event.mono)
    builders: dict[str, _Builder] = {}
    for stored_at, batch in batches:
        for event in batch.events:
            if isinstance(event, e.ExecutionEvent):
                timed = event.mono is not None and math.isfinite(event.mono)
                at = max(0.0, (event.mono or 0.0) + offsets[batch.emitter]) if timed else stored_at
                if event.execution_id not in builders:
                    builders[event.execution_id] = _Builder(event, batch.emitter, at)
                builders[event.execution_id].add(event, batch.emitter, at)
    return {id: builder.lane for id, builder in builders.items()}


class _Builder:
    def __init__(self, event: e.ExecutionEvent, emitter: str, at: float) -> None:
        self.lane = Lane(
            execution_id=event.execution_id,
            agent=event.agent,
            emitter=emitter,
            status="running",
            started_at=at,
            parent_execution_id=event.parent_execution_id,
            correlation_id=event.correlation_id,
            session_id=event.session_id,
            labels=event.labels,
        )
        self._open: dict[tuple[str, object], Row] = {}

    def add(self, event: e.ExecutionEvent, emitter: str, at: float) -> None:
        lane = self.lane
        if isinstance(event, e.ExecutionStarted):
            if lane.rows or lane.ended_at is not None:
                self._abandon(at)
                lane.rows.append(Row(kind="restart", start=at))
            lane.status, lane.ended_at, lane.emitter, lane.prompt = "running", None, emitter, _text(event.input)
            lane.wrapped_up = None
        elif isinstance(event, e.ExecutionEnded):
            self._abandon(at)
            lane.status, lane.ended_at, lane.cancelled_by = event.status, at, event.cancelled_by
            lane.response, lane.wrapped_up = output_of(event), event.wrapped_up
        elif isinstance(event, e.ReplyRepeating):
            if step := self._open.get(("step", event.step)):
                step.repeating, step.output = True, _text(event.output)
        elif isinstance(event, e.StepEvent):
            self._work(("step", event.step), event.model or "", event, at)
        elif isinstance(event, e.ToolEvent):
            self._work(("call", event.tool_call_id), event.tool_name, event, at)
        elif isinstance(event, e.Retry):
            self._retry(event, at)
        elif isinstance(event, e.Waiting):
            if wait := self._open.pop(("wait", None), None):
                wait.end, wait.outcome = at, "ok"
            lane.waiting = event.on
            if event.on:
                wait = Row(kind="wait", start=at, name=event.on, outcome="open", output=_text(event.output))
                self._open["wait", None] = wait
                lane.rows.append(wait)
        elif kind := _INSTANTS.get(type(event)):
            hashes = (0, _hash(event.output)), (0, _exact(event.output))
            lane.rows.append(Row(kind=kind, start=at, output=_text(event.output), content=hashes[0], exact=hashes[1]))

    def _work(self, key: tuple[str, object], name: str, event: e.StepEvent | e.ToolEvent, at: float) -> None:
        self.lane.dependencies.add(event.dependency or name or "model")
        starts = isinstance(event, e.StepStarted | e.ToolStarted)
        row = self._open.pop(key, None)
        if row and starts:
            row.end, row.outcome = at, "unfinished"
        if row is None or starts:
            row = Row(kind=key[0], start=at, name=name, step=event.step, attempts=event.attempt, outcome="open")
            if isinstance(event, e.ToolEvent):
                row.id, row.input, row.content = event.tool_call_id, _text(event.input), (_hash(event.input), 0)
                row.exact = _exact(event.input), 0
                self.lane.calls += 1
            else:
                self.lane.steps += 1
            self.lane.rows.append(row)
        if starts:
            self._open[key] = row
            return
        row.end, row.attempts = at, max(row.attempts, event.attempt)
        row.content, row.exact = (row.content[0], _hash(event.output)), (row.exact[0], _exact(event.output))
        row.outcome = (event.refused or "failed") if isinstance(event, e.StepFailed | e.ToolFailed) else "ok"
        row.cut = row.repeating and row.outcome == "interrupted"
        row.output = row.output if row.cut else output_of(event)
        if isinstance(event, e.ToolCompleted) and event.output:
            row.fault = event.output.fault
        if isinstance(event, e.StepCompleted):
            row.repeating |= bool(event.output and event.output.repeating)
            row.tokens, row.cost = event.input_tokens + event.output_tokens, event.cost
            self.lane.tokens += row.tokens
            self.lane.cost += row.cost

    def _retry(self, event: e.Retry, at: float) -> None:
        self.lane.dependencies.update(filter(None, [event.dependency]))
        key = ("call", event.tool_call_id) if event.tool_call_id else ("step", event.step)
        if row := self._open.get(key):
            row.errors.append(Attempt(row.attempts, output_of(event)))
            row.attempts += 1
            if len(row.errors) > _MOST_ERRORS:
                del row.errors[_MOST_ERRORS // 2]
            return
        name = event.tool_name or event.dependency or ""
        content = 0, _hash(event.output)
        self.lane.rows.append(
            Row(kind="retry", start=at, name=name, attempts=event.attempt, output=output_of(event), content=content)
        )

    def _abandon(self, at: float) -> None:
        for row in self._open.values():
            row.end, row.outcome = at, "ok" if row.kind == "wait" else "unfinished"
        self._open.clear()
        self.lane.waiting = None


def _text(fingerprint: Fingerprint | None) -> str:
    return fingerprint.preview if fingerprint else ""


def _hash(fingerprint: Fingerprint | None) -> int:
    return fingerprint.masked if fingerprint else 0


def _exact(fingerprint: Fingerprint | None) -> int:
    return fingerprint.exact if fingerprint else 0


def output_of(event: e.ExecutionEvent) -> str:
    """The preview of what came back. An error has its type and status in front, since its text may say little."""
    text = _text(event.output)
    if getattr(event, "refused", None) and text:  # the words are ours
        return text
    told = (getattr(event, name, None) for name in ("error_type", "status_code"))
    name = " ".join(str(part) for part in told if part and str(part) not in text)
    return ": ".join(filter(None, (name, text)))
