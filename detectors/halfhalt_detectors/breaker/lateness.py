"""Tells events that have just happened from a backlog that has just arrived, whatever the agent's clock says."""

from msgspec import Struct

from halfhalt_protocol.events import Event, Heartbeat
from halfhalt_protocol.log import Batch

_LATE = 5.0
_CREEP = 1.0
_FORGET_AFTER = 900.0
_MAX_CLOCKS = 4096


class Clock(Struct, array_like=True, gc=False):
    """Of a process whose wall clock disagrees with the log's."""

    offset: float
    """The log's time less the process's `mono`."""
    seen_at: float


class Clocks(Struct, omit_defaults=True):
    skewed: dict[tuple[str, str], Clock] = {}
    """By namespace and emitter."""

    def note(self, batch: Batch, heartbeat: Heartbeat, now: float) -> None:
        """A heartbeat is never queued, so it shows how the clocks stand."""
        if heartbeat.mono is None or abs(now - heartbeat.time) <= _LATE:
            return
        key, offset = (batch.namespace, batch.emitter), now - heartbeat.mono
        if known := self.skewed.pop(key, None):
            offset = min(offset, known.offset + _CREEP)  # a frozen broker delays heartbeats too
        self.skewed[key] = Clock(offset, now)
        if len(self.skewed) > _MAX_CLOCKS:
            del self.skewed[next(iter(self.skewed))]

    def is_late(self, batch: Batch, event: Event, now: float) -> bool:
        if abs(now - event.time) <= _LATE:
            return False
        clock = self.skewed.get((batch.namespace, batch.emitter))
        if clock and event.mono is not None:
            return not now - event.mono - clock.offset <= _LATE
        return bool(event.time)

    def sweep(self, now: float) -> None:
        self.skewed = {key: clock for key, clock in self.skewed.items() if now - clock.seen_at < _FORGET_AFTER}
