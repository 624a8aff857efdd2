"""Tells fresh events from a backlog that has only just arrived, even if the agent's clock is wrong."""

from msgspec import Struct

from halfhalt_protocol.events import Event, Heartbeat
from halfhalt_protocol.log import Batch

_LATE = 5.0
_CREEP = 1.0
_FORGET_AFTER = 900.0
_MAX_CLOCKS = 4096


class Clock(Struct, array_like=True, gc=False):
    """The clock of a process whose wall clock disagrees with the log's."""

    offset: float
    """The log's time less the process's `mono`."""
    seen_at: float


class Clocks(Struct, omit_defaults=True):
    skewed: dict[tuple[str, str], Clock] = {}
    """By namespace and emitter."""

    def note(self, batch: Batch, heartbeat: Heartbeat, now: float) -> None:
        """Learn the clock's offset from a heartbeat. Heartbeats are never queued, so they are not part of a backlog."""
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
