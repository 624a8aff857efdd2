"""Counts the time that an agent waits: asleep, at a gate or inside a call. A slow model is not waiting."""

from msgspec import Struct

from halfhalt_detectors.runs.state import OpenCall
from halfhalt_protocol.content.faults import PASSING
from halfhalt_protocol.events import Fingerprint, ToolCompleted, ToolFailed

# In seconds.
_PAUSE = 2.0  # of waiting for each step make a repeat a poll
_BACK_OFF = 4.0  # after an error that can pass, and that names no time
_LONG_CALL = 10.0
_LONG_GAP = 6.0
_MAX_GAP = 3600.0


class Pace(Struct, omit_defaults=True, gc=False):
    waited: float = 0.0
    """Seconds so far."""
    rested_in: int = 0
    """The latest turn with a call whose purpose was to wait."""
    toiled_in: int = 0
    """The latest turn with a call that took long to fail, as a wait that runs out does, and a slow test too."""
    busy_until: float | None = None
    thought: float | None = None
    """The model's time since the last call, where steps are timed."""
    held_up: bool = False
    """Since the last call, the harness has taken time of its own, which the agent did not choose to wait."""
    gap: float = 0.0
    """Seconds before the latest call, where nothing says whose time they were."""
    usual: float | None = None
    """Such a gap before a call that was new, which is about what the model needs. It leans to the low side."""
    timer: tuple[float, int] = (0.0, 0)
    """The latest long gap, and how many in a row have been as long as the one before, or much longer."""
    asked: float = 0.0
    """Seconds to wait after the latest error."""

    def think(self, seconds: float | None) -> None:
        if seconds is not None:
            self.thought = (self.thought or 0.0) + _bounded(seconds)

    def note_gap(
        self,
        started: float | None,
        ended: float | None,
        expects: bool = False,
        wordy: bool = False,
        empty: bool = False,
    ) -> None:
        """Count the time before a call or step.

        `expects` if the result says "not yet", `wordy` after a long reply, `empty` if the result says "nothing".
        """
        since, thought, held_up = self.busy_until, self.thought, self.held_up
        self.busy_until, self.thought, self.held_up = ended, None, False
        if started is None or since is None:
            return
        gap = _bounded(started - since)
        if 0 < self.asked <= gap - (thought or 0.0) + _bounded((ended or started) - started):
            self.waited += _PAUSE  # however short, it is as long as the service wanted
        if thought is not None and not held_up:
            self.waited += _bounded(gap - thought)
            return
        self.gap = gap
        expects = expects or (empty and gap > 2 * min(self.usual or 0.0, _LONG_CALL))
        if gap >= _LONG_GAP and (expects or (not held_up and self._is_timer(gap) and not wordy)):
            self.waited += gap * _PAUSE / _LONG_GAP

    def _is_timer(self, gap: float) -> bool:
        """A timer takes much longer than the model did, and is steady or backs off."""
        before, streak = self.timer
        self.timer = gap, (streak + 1) * (abs(gap - before) <= max(3.0, 0.1 * gap) or gap >= 1.5 * before)
        return self.timer[1] > 1 and gap > 2 * (self.usual or 0.0)

    def learn(self) -> None:
        if self.gap:
            self.usual = min(self.gap, 1.1 * (self.usual or self.gap))

    def note_call(
        self, call: OpenCall, end: ToolCompleted | ToolFailed, output: Fingerprint, intent: str | None
    ) -> bool:
        """Count the time inside a call. Returns whether it slept for as long as one of its arguments said."""
        took, asked_for = end.duration, end.retry_after if type(end) is ToolFailed else None
        self.asked = asked_for or (_BACK_OFF if output.fault in PASSING else 0.0)
        if took is None:  # only words are left to go by
            slept, rested = False, intent == "wait" or (end.mono is None and expects_change(output))
        else:
            asked = (delay * unit for delay in call.args.delays for unit in (1, 0.001))
            slept = took >= 1 and not output.fault and any(0.99 * delay <= took <= 1.15 * delay for delay in asked)
            rested = slept or (took >= _PAUSE and intent in ("wait", "ask"))
            if took >= _LONG_CALL and output.fault and not expects_change(output):
                self.toiled_in = call.turn
            elif took >= (2 * _PAUSE if output.says else _LONG_CALL):
                self.waited += _bounded(took)
        if rested or call.kind == "poll":
            self.rested_in = call.turn
        return slept

    def paused(self, turn: int, since_turn: int, waited_then: float) -> bool:
        return self.rested_in >= since_turn > 0 or self.waited - waited_then >= _PAUSE * max(turn - since_turn, 1)


def expects_change(output: Fingerprint) -> bool:
    """Whether the outcome says "not yet", or is an error that can pass."""
    return output.fault in PASSING or (output.says == "pending" and output.fault in (None, "unknown"))


def _bounded(seconds: float) -> float:
    return min(seconds, _MAX_GAP) if seconds > 0 else 0.0
