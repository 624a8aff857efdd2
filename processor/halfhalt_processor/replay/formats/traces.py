"""Runs from OpenTelemetry GenAI and OpenInference spans: one for each agent in a trace that calls tools."""

from collections.abc import Iterator
from typing import Any

from halfhalt_processor.replay.formats.fields import table
from halfhalt_processor.replay.formats.span_tree import group_by_agent, steps_of, without_content
from halfhalt_processor.replay.formats.spans import Span, find_spans, read_span
from halfhalt_processor.replay.run import Run
from halfhalt_processor.replay.source import InputError, Source
from halfhalt_processor.replay.spool import Spool, spooled

# Spans come in any order and nothing marks a trace's end, so the trace that has been quiet longest makes room.
MAX_HELD_SPANS = 50_000
_ENVELOPES = ("resourceSpans", "resource_spans", "batches")
_OTHER_SIGNALS = ("resourceMetrics", "resourceLogs")


def claims(value: Any) -> bool:
    return any(key in table(value) for key in _ENVELOPES) or any(find_spans(value))


class _Trace:
    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}
        self._whole: Spool[Span] = Spool()
        self._places: dict[str, int] = {}

    def add(self, span: Span) -> None:
        """Texts, arguments and results are most of a trace, so they wait apart."""
        if span.step or span.call:
            self._places[span.id] = len(self._whole)
            self._whole.append(span)
        self.spans[span.id] = without_content(span)

    def whole(self, span: Span) -> Span:
        whole = self._whole[self._places[span.id]]
        if whole.call and span.call:
            whole.call.waits_on = span.call.waits_on
        return whole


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


def _runs(trace: _Trace) -> Iterator[Run]:
    for number, (key, group) in enumerate(group_by_agent(trace.spans.values(), trace.spans).items()):
        spans = group.spans
        id = f"{spans[0].trace_id}/{key}" if number else spans[0].trace_id
        unseen = max(0, sum(span.asked - bool(span.call) for span in spans))
        steps = spooled(step for step, _ in steps_of(map(trace.whole, spans)))
        yield Run(id=id, agent=group.agent, steps=steps, unseen_calls=unseen)
