"""Runs from OpenTelemetry GenAI and OpenInference spans: one for each agent in a trace that calls tools."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from halfhalt_processor.replay.formats.fields import table
from halfhalt_processor.replay.formats.spans import Span, find_spans, read_span
from halfhalt_processor.replay.run import Call, Run, Step
from halfhalt_processor.replay.source import InputError, Source
from halfhalt_processor.replay.spool import Spool

# Spans come in any order and nothing marks a trace's end, so the trace that has been quiet longest makes room.
MAX_HELD_SPANS = 50_000
_MAX_ANCESTORS = 256
_ENVELOPES = ("resourceSpans", "resource_spans", "batches")
_OTHER_SIGNALS = ("resourceMetrics", "resourceLogs")


def claims(value: Any) -> bool:
    return any(key in table(value) for key in _ENVELOPES) or any(find_spans(value))


class _Trace:
    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}
        self._contents: Spool[tuple[Any, Any]] = Spool()

    def add(self, span: Span) -> None:
        """Arguments and results are most of a trace, so they wait apart. `args` holds their place."""
        if call := span.call:
            self._contents.append((call.args, call.result))
            call.args, call.result = len(self._contents) - 1, None
        self.spans[span.id] = span

    def whole(self, call: Call) -> Call:
        args, result = self._contents[call.args]
        return replace(call, args=args, result=result)


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    traces: dict[str, _Trace] = {}
    judged: set[int] = set()
    held = 0
    for value in values:
        if not claims(value) and not any(key in table(value) for key in _OTHER_SIGNALS):
            raise InputError("no span here, though the file has them elsewhere")
        for span in map(read_span, find_spans(value)):
            if span.call and hash(span.trace_id) in judged:
                source.lose(
                    f"a trace goes on after {MAX_HELD_SPANS:,} spans, and is judged in parts; sort them by trace"
                )
            trace = traces[span.trace_id] = traces.pop(span.trace_id, _Trace())
            held += span.id not in trace.spans
            trace.add(span)
            if held > MAX_HELD_SPANS and len(traces) > 1:
                oldest = traces.pop(id := next(iter(traces)))
                judged.add(hash(id))
                held -= len(oldest.spans)
                yield from _runs(oldest)
    for trace in traces.values():
        yield from _runs(trace)


def _ancestors(span: Span, trace: dict[str, Span]) -> Iterator[Span]:
    """Only agents, steps and calls; the nearest first."""
    above = span
    for _ in range(min(len(trace), _MAX_ANCESTORS)):  # bad ids may form a ring
        parent = trace.get(above.parent_id)
        if parent is None or parent is span:
            return
        if parent.agent is not None or parent.step or parent.call:
            yield parent
        above = parent


def _runs(trace: _Trace) -> Iterator[Run]:
    work: list[tuple[Span, list[Span]]] = []
    for span in sorted(trace.spans.values(), key=lambda span: span.start or 0.0):
        above = list(_ancestors(span, trace.spans)) if span.step or span.call else []
        # Two layers of instrumentation give a span inside another of its kind.
        if (span.step and not (above and above[0].step)) or (
            span.call and not (above and above[0].call and above[0].call.tool == span.call.tool)
        ):
            work.append((span, [one for one in above if not one.step]))

    # Graph frameworks call the node around each model call an agent. Only one that has tools is a run of its own.
    owners = {above[0].id for span, above in work if span.call and above}
    groups: dict[str, list[Span]] = {}
    names: dict[str, str] = {}
    for span, above in work:
        owner = next((one for one in above if one.call or one.id in owners), None)
        if owner and owner.id not in owners:
            continue  # a model call that a tool makes for itself
        key = owner.id if owner else ""
        groups.setdefault(key, []).append(span)
        names.setdefault(key, next((one.agent for one in above if one.agent and (one is owner or not owner)), ""))
        for one in above:
            if one.call:
                one.call.waits_on = "sub-agent"
    for number, (key, spans) in enumerate(groups.items()):
        id = f"{spans[0].trace_id}/{key}" if number else spans[0].trace_id
        spans = _without_twins(spans)
        unseen = max(0, sum(span.asked - bool(span.call) for span in spans))
        yield Run(id=id, agent=names[key], steps=_steps(spans, trace), unseen_calls=unseen)


def _without_twins(spans: list[Span]) -> list[Span]:
    """Two instrumentations side by side give two spans for one thing, each by its own convention."""
    kept: list[Span] = []
    single: dict[str | None, Span] = {}
    for span in spans:
        tool = span.call.tool if span.call else None
        other = single.pop(tool, None)
        if not (other and other.convention != span.convention and (span.start or 0.0) < _end(other)):
            single[tool] = span
            kept.append(span)
    return kept


def _end(span: Span) -> float:
    if span.call:
        return (span.call.start or 0.0) + (span.call.duration or 0.0)
    return (span.step and span.step.replied) or 0.0


def _steps(spans: list[Span], trace: _Trace) -> Sequence[Step]:
    steps: Spool[Step] = Spool()
    reported = False
    busy_until = 0.0
    for span in spans:
        if span.step:
            steps.append(replace(span.step, calls=[]))
            reported = True
        elif call := span.call:
            # Where no steps are reported, calls that overlap are one batch.
            if not reported and (not steps or call.start is None or call.start >= busy_until):
                steps.append(Step())
            if not steps[-1].calls:
                steps[-1].replied = call.start  # a model's span may stay open around its calls
            steps[-1].calls.append(trace.whole(call))
            busy_until = max(busy_until, _end(span))
    return steps.simplest()
