"""All the traces that are still arriving, within a bound on memory. Time is an input."""

import math
from collections import OrderedDict

import structlog

from halfhalt_processor.ingress.otlp.open_trace import OpenTrace
from halfhalt_processor.ingress.otlp.services import Services
from halfhalt_processor.replay.formats.spans import Span
from halfhalt_protocol.events import ExecutionEvent

SETTLE = 5.0
"""Seconds for which a span waits for those that it has overtaken."""
QUIET = 600.0
"""Seconds without a span after which a trace is over."""
MAX_BYTES = 64 * 1024 * 1024

log = structlog.get_logger()


class Traces:
    def __init__(self) -> None:
        self.bytes = 0
        # In each, the longest silent comes first. Idle ones go first, so that other traffic does not push agents out.
        self._idle: OrderedDict[str, OpenTrace] = OrderedDict()
        self._busy: OrderedDict[str, OpenTrace] = OrderedDict()
        self._unsettled: set[str] = set()
        self._services = Services()

    @property
    def open_runs(self) -> list[str]:
        return [run.id for trace in self._busy.values() for run in trace.runs.values()]

    def add(self, spans: list[tuple[str, Span]], now: float) -> list[ExecutionEvent]:
        """Returns the events of the traces that had to make room."""
        events, cut = [], 0
        for service, span in spans:
            self._services.see(service, span)
            trace = self._take(span.trace_id)
            trace.add(service, span, now)
            self._keep(trace)
            if not trace.is_idle:
                self._unsettled.add(trace.id)
            while self.bytes > MAX_BYTES:
                cut += not self._idle
                events += self._take(next(iter(self._idle or self._busy))).tell(math.inf)
        if cut:
            log.warning("too many spans are waiting, so traces are judged in parts", traces=cut, mib=MAX_BYTES >> 20)
        return events

    def tell(self, now: float) -> list[ExecutionEvent]:
        """With `math.inf`, every trace ends."""
        events = []
        for queue in (self._idle, self._busy):
            while queue and now - (oldest := next(iter(queue.values()))).heard_at > QUIET:
                events += self._take(oldest.id).tell(math.inf)
        for id in sorted(self._unsettled):
            trace = self._busy[id]
            if trace.heard_at <= now - SETTLE:
                self._unsettled.remove(id)
            self.bytes -= trace.bytes
            try:
                events += trace.tell(now - SETTLE)
            finally:
                self.bytes += trace.bytes
            if trace.is_idle:
                self._keep(self._take(id))
        return events

    def _take(self, id: str) -> OpenTrace:
        trace = self._busy.pop(id, None) or self._idle.pop(id, None) or OpenTrace(id)
        self._unsettled.discard(id)
        self.bytes -= trace.bytes
        return trace

    def _keep(self, trace: OpenTrace) -> None:
        (self._idle if trace.is_idle else self._busy)[trace.id] = trace
        self.bytes += trace.bytes
