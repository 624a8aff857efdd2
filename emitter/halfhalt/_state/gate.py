"""Decides what the commands in force mean for one step, call or retry. It is built only while there are some."""

import math
import random
import time

from halfhalt import _hooks
from halfhalt._answers import GO_ON, Answer, Refuse, Wait
from halfhalt._errors import Throttled, ToolBlocked
from halfhalt._host.threads import lock
from halfhalt._state.holds import VERDICT, Hold
from halfhalt._state.run import Run
from halfhalt._state.work import Work

_LONGEST_WAIT = 3600.0
_VERDICT_WITHIN = 0.5
_BLOCKED = "This call is blocked for now."
_random = random.SystemRandom()  # the host's seeded generator is not ours to draw from, and forks must differ


class Excuse:
    """A time in which a run, and some of its open work, is not expected to get anywhere."""

    def __init__(self, run: Run, works: list[Work]) -> None:
        self._run, self._works = run, works

    def begin(self, on: str, text: object = None) -> _hooks.Due | None:
        for work in self._works:
            work.waits |= {self}
        return self._run.set_wait(self, on, text)

    def end(self) -> _hooks.Due | None:
        if self not in self._run.waits:
            return None
        for work in self._works:
            work.waits -= {self}
            work.restart_clock()
        return self._run.set_wait(self, None)


class Gate:
    def __init__(self, run: Run, work: Work | None, dependency: str, retry_after: float | None = None) -> None:
        self._run, self._work, self._dependency = run, work, dependency
        self._slots: dict[Hold, float] = {}
        """For each throttle, when it lets this caller through."""
        self._patience = run.max_wait
        self.excuse = Excuse(run, [work] if work else [])
        # Callers that were all told to wait would all come back together, unless the breaker's throttle reaches them
        # before they go to sleep.
        transport = run.registry.transport
        listens = min(retry_after / 2, _VERDICT_WITHIN) if retry_after and transport and transport.answering else 0.0
        self._listens_until = time.monotonic() + min(listens, math.inf if run.max_wait is None else run.max_wait)

    def ask(self) -> tuple[Answer, _hooks.Due | None]:
        answer = self._run.cancel or self._decide()
        if isinstance(answer, Wait) and answer.on != VERDICT:
            return answer, self.excuse.begin(answer.on)
        return answer, self.excuse.end()

    def _decide(self) -> Answer:
        run = self._run
        with lock:
            now = time.monotonic()
            holds: dict[str, list[Hold]] = {VERDICT: [], "pause": [], "block": [], "throttle": []}
            for hold in run.holds.in_force(now) + run.registry.holds.in_force(now):
                if hold.covers(run.agent, self._dependency, (above.agent for above in run.ancestors())):
                    holds[hold.command.action].append(hold)
            for on in ("pause", VERDICT):
                if holds[on]:
                    self._slots.clear()  # or all that queued behind a rate would leave the pause together
                    return Wait(on, min(max(hold.until for hold in holds[on]) - now, _LONGEST_WAIT))
            for hold in holds["block"]:
                if self._work and self._work.is_named_by(hold.command):
                    return Refuse(ToolBlocked(hold.command.text or hold.command.reason or _BLOCKED))
            if now < self._listens_until and not holds["throttle"]:
                return Wait(VERDICT, self._listens_until - now)
            return self._queue(holds["throttle"], now)

    def _queue(self, throttles: list[Hold], now: float) -> Answer:
        before = max([now, *self._slots.values()])
        new = {hold: _slot(hold, now) for hold in throttles if hold not in self._slots}
        if new and self._patience is not None:
            latest = max(before, *new.values())
            if latest - before > self._patience:
                return Refuse(Throttled(latest - now))
            self._patience -= latest - before
        for hold, slot in new.items():
            if rate := hold.command.rate:
                hold.next_slot = slot + 1 / rate
        # A slot outlasts its throttle by the jitter, but not if the throttle was lifted.
        self._slots = {hold: slot for hold, slot in (self._slots | new).items() if hold.until > -math.inf}
        seconds = max(self._slots.values(), default=now) - now
        return Wait("throttle", min(seconds, _LONGEST_WAIT)) if seconds > 0 else GO_ON


def _slot(hold: Hold, now: float) -> float:
    if hold.command.rate and hold.next_slot < hold.until:
        return max(now, hold.next_slot)
    return hold.until + _random.uniform(0, hold.command.jitter)
