"""Tells an agent that waits between calls from one whose model is slow."""

from msgspec import Struct

from halfhalt_detectors.runs.state import OpenCall
from halfhalt_protocol.content.faults import PASSING
from halfhalt_protocol.events import Event, Fingerprint

_QUICKEST_MODEL = 1.5
_PAUSE = 4.0  # seconds of waiting per step that make a repeat a poll
_MAX_GAP = 3600.0


class Pace(Struct, omit_defaults=True, gc=False):
    waited: float = 0.0
    """Seconds so far that the agent chose to wait."""
    rested_in: int = 0
    """The latest turn with a call whose purpose was to wait."""
    gap: float = 0.0
    """Seconds between the latest call and the one before."""
    usual: float | None = None
    """The time that the model takes to choose a call when it gets somewhere. It leans to the low side."""
    thought: float | None = None
    """The model's time since the last call, where steps are reported."""
    busy_until: float | None = None
    retry_at: float | None = None
    """When the latest error that can pass said to come back."""
    held_up: bool = False
    """Since the last call, the harness has taken time of its own, which the agent did not choose to wait."""

    def think(self, seconds: float | None) -> None:
        if seconds is not None:
            self.thought = (self.thought or 0.0) + _bounded(seconds)

    def took_a_while(self, call: OpenCall, end: Event) -> bool:
        return call.started is None or end.mono is None or end.mono - call.started >= _PAUSE / 2

    def slept(self, call: OpenCall, end: Event) -> bool:
        """Whether it took as many seconds or milliseconds as an argument said, whatever the tool is called."""
        if not call.args.delays or call.started is None or end.mono is None:
            return False
        took = end.mono - call.started
        return took >= _PAUSE and any(0 <= took - d * unit + 0.01 <= 1 for d in call.args.delays for unit in (1, 0.001))

    def waited_as_asked(self, end: Event, output: Fingerprint) -> bool:
        """Whether this error comes no sooner than the one before asked for, wherever the time was spent."""
        if output.fault not in PASSING or end.mono is None:
            return False
        asked = getattr(end, "retry_after", None) or (_PAUSE if output.fault == "rate_limit" else None)
        due, self.retry_at = self.retry_at, end.mono + max(asked, 1.0) if asked else None
        return due is not None and end.mono >= due

    def call(self, started: float | None, ended: float | None, output: Fingerprint) -> float | None:
        """Count in a call and the gap before it. Returns the model's share of that gap, if there was one."""
        thought, self.thought = self.thought, None
        held_up, self.held_up = self.held_up, False
        if started is None or ended is None:
            return None
        since, self.busy_until = started if self.busy_until is None else self.busy_until, ended
        if output.says:  # a long poll
            self.waited += _bounded(ended - max(started, since))
        if started < since:
            return None
        self.gap = _bounded(started - since)
        if held_up:
            return None
        thinking = self.gap if thought is None else min(thought, self.gap)
        # Time outside any step is surely waiting. Inside one, only what is far beyond the model's habit.
        self.waited += 2 * (self.gap - thinking)
        if self.usual is not None:
            self.waited += max(0.0, thinking - 2 * max(self.usual, _QUICKEST_MODEL))
        return thinking

    def learn(self, thinking: float | None, progress: bool) -> None:
        if thinking is None or not (progress or self.usual is None):
            return
        usual = thinking if self.usual is None else self.usual
        self.usual = usual + (thinking - usual) * (0.5 if thinking < usual else 0.1)

    def paused(self, turn: int, since_turn: int, waited_then: float, pending: bool) -> bool:
        """Whether the agent has waited since an earlier call. Of a result that says "not yet", any delay will do."""
        if self.rested_in >= since_turn > 0 or (pending and (self.busy_until is None or self.gap >= _PAUSE)):
            return True
        return self.waited - waited_then >= _PAUSE * max(turn - since_turn, 1)


def _bounded(seconds: float) -> float:
    return min(seconds, _MAX_GAP) if seconds > 0 else 0.0
