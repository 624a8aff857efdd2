"""Runs from OpenTelemetry GenAI and OpenInference spans: one for each agent in a trace that calls tools."""

from collections.abc import Iterator
from typing import Any

from halfhalt_processor.replay.formats.fields import table
from halfhalt_processor.replay.formats.spans import Span, find_spans, read_span
from halfhalt_processor.replay.run import Run, Step
from halfhalt_processor.replay.source import InputError, Source

# Spans come in any order and nothing marks a trace's end, so the trace that has been quiet longest makes room.
MAX_HELD_SPANS = 50_000
_MAX_ANCESTORS = 256
_ENVELOPES = ("resourceSpans", "resource_spans", "batches")
_OTHER_SIGNALS = ("resourceMetrics", "resourceLogs")


def claims(value: Any) -> bool:
    return any(key in table(value) for key in _ENVELOPES) or any(find_spans(value))


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    traces: dict[str, dict[str, Span]] = {}
    held = 0
    for value in values:
        if not claims(value) and not any(key in table(value) for key in _OTHER_SIGNALS):
            raise InputError("no span here, though the file has them elsewhere")
        for span in map(read_span, find_spans(value)):
            trace = traces[span.trace_id] = traces.pop(span.trace_id, {})
            held += span.id not in trace
            trace[span.id] = span
            if held > MAX_HELD_SPANS:
                oldest = traces.pop(next(iter(traces)))
                held -= len(oldest)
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


def _runs(trace: dict[str, Span]) -> Iterator[Run]:
    work: list[tuple[Span, list[Span]]] = []
    for span in sorted(trace.values(), key=lambda span: span.start or 0.0):
        above = list(_ancestors(span, trace)) if span.step or span.call else []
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
        yield Run(id=id, agent=names[key], steps=_steps(spans))


def _steps(spans: list[Span]) -> list[Step]:
    steps: list[Step] = []
    reported = False
    busy_until = 0.0
    for span in spans:
        if span.step:
            steps.append(span.step)
            reported = True
        elif call := span.call:
            # Where no steps are reported, calls that overlap are one batch.
            if not reported and (not steps or call.start is None or call.start >= busy_until):
                steps.append(Step())
            if not steps[-1].calls:
                steps[-1].replied = call.start  # a model's span may stay open around its calls
            steps[-1].calls.append(call)
            busy_until = max(busy_until, (call.start or 0.0) + (call.duration or 0.0))
    return steps
