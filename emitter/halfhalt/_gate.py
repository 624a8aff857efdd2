"""The gate before each step, call and retry. It is built only while some command is in force."""

import asyncio
import contextlib
import random
import threading
import time
from typing import TYPE_CHECKING

from halfhalt import _hooks, _log
from halfhalt._block import shielded
from halfhalt._errors import Throttled, ToolBlocked
from halfhalt._holds import Hold
from halfhalt._process import process

if TYPE_CHECKING:
    from halfhalt._execution import Execution
    from halfhalt._work import Work

_LONGEST_SLEEP = 3600.0
_random = random.SystemRandom()  # the host's seeded generator is not ours to draw from, and forks must differ


class Gate:
    def __init__(self, run: "Execution", work: "Work | None", dependency: str) -> None:
        self._run = run
        self._work = work
        self._dependency = dependency
        self._turns: dict[Hold, float] = {}
        """For each throttle, when it lets this caller through."""
        self._patience = run._max_wait

    def wait(self) -> None:
        if (first := self._look()) is None:
            return
        if first[0] != "join" and asyncio._get_running_loop():
            _log.warn("a pause or throttle is holding sync code on an event loop; use `async with` or `acall` there")
        woken = threading.Event()
        process.waiters[woken.set] = None
        wait = Wait(self._run, [self._work] if self._work else [])
        try:
            while held := self._look():
                _hooks.run(wait.begin(held[0]))
                woken.wait(held[1])
                woken.clear()
        finally:
            process.waiters.pop(woken.set, None)
            _hooks.run(wait.end())

    async def await_(self) -> None:
        if self._look() is None:
            return
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(woken.set)

        process.waiters[wake] = None
        wait = Wait(self._run, [self._work] if self._work else [])
        try:
            while held := self._look():
                await _hooks.arun(wait.begin(held[0]))
                timer = loop.call_later(held[1], woken.set)
                try:
                    await woken.wait()
                finally:
                    timer.cancel()
                woken.clear()
        finally:
            process.waiters.pop(wake, None)
            await _hooks.arun(wait.end())

    def _look(self) -> tuple[str, float] | None:
        """Raise a refusal, or return what to wait on and for how long, or None to pass."""
        run = self._run
        if shielded.get():
            return None
        if run._cancel:
            raise run._cancel.as_error()
        with process.lock:
            now = time.monotonic()
            holds: dict[str, list[Hold]] = {"pause": [], "block": [], "throttle": [], "join": []}
            for hold in run._holds.in_force(now) + process.holds.in_force(now):
                if hold.covers(run.agent, self._dependency):
                    holds[hold.command.action].append(hold)
            if holds["join"]:
                return "join", holds["join"][0].until - now
            if holds["pause"]:
                self._turns.clear()  # or all that queued behind a rate would leave the pause together
                return "pause", min(max(hold.until for hold in holds["pause"]) - now, _LONGEST_SLEEP)
            for hold in holds["block"]:
                if self._work and self._work._is_named_by(hold.command):
                    raise ToolBlocked(hold.command.text or hold.command.reason or "This call is blocked for now.")
            seconds = self._take_turns(holds["throttle"], now) - now
        return ("throttle", min(seconds, _LONGEST_SLEEP)) if seconds > 0 else None

    def _take_turns(self, throttles: list[Hold], now: float) -> float:
        """When every throttle lets this caller through."""
        before = max([now, *self._turns.values()])
        new = {hold: _turn(hold, now) for hold in throttles if hold not in self._turns}
        if new and self._patience is not None:
            latest = max(before, *new.values())
            if latest - before > self._patience:
                raise Throttled(latest - now)
            self._patience -= latest - before
        for hold, turn in new.items():
            if rate := hold.command.rate:
                hold.next_turn = turn + 1 / rate
        # A turn outlasts its throttle by the jitter, but not if the throttle was lifted.
        self._turns = {hold: turn for hold, turn in (self._turns | new).items() if hold.until > -float("inf")}
        return max(self._turns.values(), default=now)


def _turn(hold: Hold, now: float) -> float:
    if hold.command.rate and hold.next_turn < hold.until:
        return max(now, hold.next_turn)
    return hold.until + _random.uniform(0, hold.command.jitter)


class Wait:
    """A time in which an execution, and some of its open work, is not expected to get anywhere."""

    def __init__(self, run: "Execution", works: "list[Work]") -> None:
        self._run = run
        self._works = works

    def begin(self, on: str, text: object = None) -> _hooks.Due | None:
        if on == "join":
            return None
        for work in self._works:
            work._waits |= {self}
        return self._run._set_wait(self, on, text)

    def end(self) -> _hooks.Due | None:
        for work in self._works:
            work._waits -= {self}
            work._restart_clock()
        return self._run._set_wait(self, None)


class PersonWait(Wait):
    """The block that `Execution.waiting` returns."""

    def __init__(self, run: "Execution", works: "list[Work]", text: object) -> None:
        super().__init__(run, works)
        self._text = text

    def __enter__(self) -> None:
        _hooks.run(self.begin("person", self._text))

    def __exit__(self, *error: object) -> None:
        _hooks.run(self.end())

    async def __aenter__(self) -> None:
        try:
            await _hooks.arun(self.begin("person", self._text))
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *error: object) -> None:
        await _hooks.arun(self.end())
