"""Logs, once for each service, that it is only observed, and what its spans lack for a loop to be seen."""

from dataclasses import dataclass

import structlog

from halfhalt_processor.replay.blind_spots import is_comparable
from halfhalt_processor.replay.formats.spans import Span

_MAX_SERVICES = 1024
_EMPTY_CALLS = 4
_ASKING_STEPS = 16  # of a busy service, several may arrive before the first of their calls has ended

log = structlog.get_logger()


@dataclass
class _Service:
    empty_calls: int = 0
    """In a row, until there are enough to warn of."""
    asking_steps: int = 0
    """That asked for a call, while no tool span had come."""
    has_calls: bool = False


class Services:
    def __init__(self) -> None:
        self._seen: dict[str, _Service] = {}

    def see(self, name: str, span: Span) -> None:
        if not (span.call or span.step) or (name not in self._seen and len(self._seen) >= _MAX_SERVICES):
            return
        if name not in self._seen:
            log.info("runs from this service's traces are only observed: nothing can reach them", service=name)
        service = self._seen.setdefault(name, _Service())
        service.has_calls |= span.call is not None
        if span.call and service.empty_calls < _EMPTY_CALLS:
            service.empty_calls = 0 if is_comparable(span.call) else service.empty_calls + 1
            if service.empty_calls == _EMPTY_CALLS:
                log.warning(
                    "this service's tool spans lack arguments or results, so its loops cannot be seen; "
                    "turn on the capture of content in its instrumentation",
                    service=name,
                )
        elif span.asked and not service.has_calls:
            service.asking_steps += 1
            if service.asking_steps == _ASKING_STEPS:
                log.warning(
                    "this service's model asks for calls that have no spans, so its loops cannot be seen; "
                    "trace its tools too, or send its requests through `halfhalt gateway`",
                    service=name,
                )
