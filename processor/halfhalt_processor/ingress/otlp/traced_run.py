"""The events of one agent in a trace, told as replay tells a recording."""

from collections.abc import Iterable

from halfhalt_processor.replay.events import Narrator
from halfhalt_processor.replay.formats.span_tree import is_answer
from halfhalt_processor.replay.formats.spans import Span
from halfhalt_processor.replay.run import Run, Step
from halfhalt_protocol.events import ExecutionEnded, ExecutionEvent, ExecutionStarted
from halfhalt_protocol.subjects import hash_id

LABELS = {"via": "otlp"}
"""By this the engine knows that no command can reach the run."""

Told = tuple[Step, list[Span]]
"""A step, and the spans that it is made of."""


class TracedRun:
    def __init__(self, service: str, session_id: str, steps: list[Told]) -> None:
        """`steps` are its first, which show whether it has times."""
        first = steps[0][1][0]
        self.id = hash_id(f"{first.trace_id}/{first.id}")
        self.answered = False
        """The latest step called nothing."""
        self._trace_id, self._session_id = first.trace_id, session_id or None
        self._narrator = Narrator(Run(id=self.id, agent=service, steps=[step for step, _ in steps]))
        self._count = 0

    def tell(self, steps: list[Told]) -> list[ExecutionEvent]:
        events = [] if self._count else list(self._narrator.begin())
        for step, spans in steps:
            events += self._narrator.tell_step(step)
            self.answered = is_answer(spans)
        return self._stamp(events)

    def end(self, failed: bool) -> list[ExecutionEvent]:
        events = self._stamp(self._narrator.end())
        if failed and isinstance(last := events[-1], ExecutionEnded):
            last.status = "error"
        return events

    def _stamp(self, told: Iterable[ExecutionEvent]) -> list[ExecutionEvent]:
        events = list(told)
        for event in events:
            self._count += 1  # so that the engine skips a message that had to be sent twice
            event.seq, event.time = self._count, event.mono or 0.0  # a span's clock counts from the epoch
            event.labels, event.session_id = LABELS, self._session_id
            if isinstance(event, ExecutionStarted):
                event.trace_id = self._trace_id
        return events
