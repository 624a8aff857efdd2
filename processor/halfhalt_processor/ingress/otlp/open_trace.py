"""A trace that is still arriving, and which of its steps are complete.

A span is exported when it ends, so an agent's own span comes after all of its work. Until then its id is known only as
a parent that has not arrived. Such a parent may also be a wrapper around one turn, so it counts as an agent only once
it has several steps.
"""

import math

from halfhalt_processor.ingress.otlp.traced_run import Told, TracedRun
from halfhalt_processor.replay.formats.span_tree import group_by_agent, steps_of, without_content
from halfhalt_processor.replay.formats.spans import Span
from halfhalt_protocol.content.copy import Copy, copy_of
from halfhalt_protocol.events import ExecutionEvent
from halfhalt_protocol.limits import MAX_NAME_CHARS

SPAN_BYTES = 1024
"""What is reckoned for a span without its content."""
_STEPS_OF_AN_AGENT = 3
_MAX_TEXT = 16_000  # of each end
_NO_OWNER = ""


class OpenTrace:
    def __init__(self, id: str) -> None:
        self.id = id
        self.heard_at = 0.0
        self.bytes = 0
        self.runs: dict[str, TracedRun] = {}
        """Those that have begun and not ended, by the id of the span that owns them."""
        self._spans: dict[str, Span] = {}
        self._arrived: dict[str, float] = {}
        self._untold: dict[str, tuple[str, int]] = {}
        """For each step and call, its service and the bytes of its content."""
        self._session_id = self._root = ""
        self._has_steps = False

    @property
    def is_idle(self) -> bool:
        return not (self._untold or self.runs)

    def add(self, service: str, span: Span, now: float) -> None:
        self.heard_at = now
        if span.id in self._arrived:  # an exporter sends a batch again when an answer is lost
            return
        self._arrived[span.id] = now
        if not span.parent_id:
            self._arrived.setdefault(_NO_OWNER, now)
            self._root = span.id
        elif span.parent_id not in self._spans:
            self._spans[span.parent_id] = Span(trace_id=self.id, id=span.parent_id, parent_id="", start=None, agent="")
            self.bytes += SPAN_BYTES
        self.bytes += SPAN_BYTES * (span.id not in self._spans)
        self._spans[span.id] = span
        self._session_id = self._session_id or span.session_id[:MAX_NAME_CHARS]
        self._has_steps |= span.step is not None
        size = _shrink(span)
        if span.step or span.call:
            self._untold[span.id] = service, size
            self.bytes += size
        elif span.id in self.runs:
            span.agent = ""  # whatever it calls itself, it has been taken for one

    def tell(self, settled: float) -> list[ExecutionEvent]:
        """What ended before a span that arrived by `settled` has had time to arrive too. With `math.inf`, tell all."""
        events: list[ExecutionEvent] = []
        groups = group_by_agent([self._spans[id] for id in self._untold], self._spans, self.runs)
        grouped = {span.id for group in groups.values() for span in group.spans}
        for id in [id for id in self._untold if id not in grouped and self._is_settled(id, settled)]:
            self._release(id)
        for owner, group in groups.items():
            run = self.runs.get(owner)
            steps = self._complete(owner, list(steps_of(group.spans, bool(run and run.answered))), settled)
            if steps:
                service, _ = self._untold[steps[0][1][0].id]
                self.runs[owner] = run = run or TracedRun(service, self._session_id, steps)
                events += run.tell(steps)
            for span in (span for _, spans in steps for span in spans):
                self._release(span.id)
        for owner in [owner for owner in self.runs if self._is_settled(owner, settled)]:
            own = self._spans.get(owner or self._root)
            events += self.runs.pop(owner).end(failed=bool(own and own.failed))
        return events

    def _complete(self, owner: str, steps: list[Told], settled: float) -> list[Told]:
        if self._is_settled(owner, settled):
            return steps
        if owner not in self.runs:
            counted = sum(bool(spans[0].step) or not self._has_steps for _, spans in steps)
            if owner == _NO_OWNER or counted < _STEPS_OF_AN_AGENT:
                return []
        # A step has all its calls once a later one has begun.
        begun = [place for place, (_, spans) in enumerate(steps) if self._is_settled(spans[0].id, settled)]
        return steps[: max(begun, default=0)]

    def _is_settled(self, id: str, settled: float) -> bool:
        return self._arrived.get(id, math.inf) <= settled

    def _release(self, id: str) -> None:
        self.bytes -= self._untold.pop(id)[1]
        self._spans[id] = without_content(self._spans[id])


def _shrink(span: Span) -> int:
    """Keeps no more of its content than an emitter would. Returns about how many bytes that is."""
    span.agent, span.session_id = span.agent and span.agent[:MAX_NAME_CHARS], ""
    if step := span.step:
        step.model = step.model and step.model[:MAX_NAME_CHARS]
        step.reply, step.user_text = _ends(step.reply), _ends(step.user_text)
        return sum(text.__sizeof__() for text in (step.reply, step.user_text))
    if call := span.call:
        call.tool = call.tool[:MAX_NAME_CHARS]
        copies: list[Copy] = [copy_of(call.args), copy_of(call.result)]
        call.args, call.result = copies
        return sum(copy.size for copy in copies)
    return 0


def _ends(text: str | None) -> str | None:
    return text[:_MAX_TEXT] + text[-_MAX_TEXT:] if text and len(text) > 2 * _MAX_TEXT else text
