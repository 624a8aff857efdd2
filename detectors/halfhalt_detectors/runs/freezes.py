"""Measures the time in which a run could not work, because its process or machine was frozen.

A live process sends something at least once in each heartbeat interval, so a longer silence is taken for a freeze. It
could also be a lost connection or a broker that was down. That is excused too, since it can only delay a verdict.
"""

from msgspec import Struct

_USUAL_INTERVAL = 5.0
_JITTER = 1.0
_MAX_SILENCES = 8


class Freezes(Struct, omit_defaults=True, gc=False):
    """The freezes that were seen, all measured on one clock."""

    interval: float | None = None
    """The time between heartbeats, or None before the first."""
    alive_at: float | None = None
    silences: list[tuple[float, float]] = []
    """The latest silences. When two are merged, the result has the later end and the sum of their lengths."""

    def note(self, now: float | None, interval: float | None = None) -> None:
        """Take a sign of life, with its interval if it is a heartbeat."""
        if interval is not None:
            if self.interval is None:  # so far, the interval was a guess
                self.silences = [(start, end) for start, end in self.silences if end - start > interval + _JITTER]
            self.interval = interval
        before = self.alive_at
        if now is None or (before is not None and now <= before):
            return
        self.alive_at = now
        usual = _USUAL_INTERVAL if self.interval is None else self.interval
        if before is None or now - before <= usual + _JITTER:
            return
        # Heartbeats that are always somewhat late must not stop the clock for good.
        self.silences.append((before if now - before > 3 * usual else before + usual, now))
        if len(self.silences) > _MAX_SILENCES:
            (first, first_end), (second, end) = self.silences[:2]
            self.silences[:2] = [(second - (first_end - first), end)]

    def awake(self, seconds: float, until: float | None) -> float:
        """The part of the last `seconds` in which it was not frozen."""
        if until is None or not self.silences:
            return seconds
        silences = self.silences
        if self.interval is None:
            # A client that sends no heartbeats is silent in every long call. So this holds only until one is overdue.
            silences = [one for one in silences[-1:] if until - one[1] <= _USUAL_INTERVAL + _JITTER]
        return seconds - sum(max(0.0, min(end, until) - max(start, until - seconds)) for start, end in silences)
