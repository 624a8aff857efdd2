"""Keeps viewers out of detection's way.

All reading happens on a thread and a connection of its own, so the daemon's loop never waits for a large answer to be
made. The two still share the interpreter, so the thread has an allowance of CPU time, and viewers share answers.
The allowance is what detection leaves over. It is a tenth of a core at least, unless detection needs nearly all of it.
"""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass

import msgspec
import nats.errors

from halfhalt_processor.connection import Unreachable, close_connection, limit_in, open_connection
from halfhalt_processor.daemon import Settings
from halfhalt_processor.web.dashboard.view import FRESH_FOR, View

CPU_SHARE = 0.1
_CPU_BURST = 1.0
_BUSY = 0.6  # of a core: viewers may fill the process up to this
_FULL = 0.85  # and take their tenth up to this
_LEAST_SHARE = 0.02
_LONG_READING = 10.0
IDLE_AFTER = 60.0
_AT_ONCE = 4
_MAX_WAITING = 64
_GIVE_UP_AFTER = 30.0

Job = Callable[[View], Awaitable[object]]
_began: ContextVar[float] = ContextVar("began")


class Busy(Exception):
    """Too many different questions are waiting."""


@dataclass
class _Answer:
    body: asyncio.Future[bytes]
    stale_at: float = math.inf


class Reader:
    """Call it on the daemon's loop. Jobs run on the other, and what they return comes back as JSON."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._settings, self._name = settings, name
        self._answers: dict[str, _Answer] = {}
        self._worker: _Worker | None = None

    async def read(self, question: str, job: Job) -> bytes:
        now = time.monotonic()
        self._answers = {key: one for key, one in self._answers.items() if one.stale_at > now}
        if question not in self._answers:
            if sum(not one.body.done() for one in self._answers.values()) >= _MAX_WAITING:
                raise Busy("the dashboard is busy, and detection comes first; try again in a moment")
            answer = self._answers[question] = _Answer(asyncio.ensure_future(self._answer(question, job)))
            answer.body.add_done_callback(lambda body: body.cancelled() or body.exception())
        return await asyncio.shield(self._answers[question].body)

    async def act(self, job: Job) -> bytes:
        """An operator's order waits for no allowance."""
        worker = self._started()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(worker.run(job), worker.loop))

    async def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            await asyncio.to_thread(worker.stop)

    async def _answer(self, question: str, job: Job) -> bytes:
        worker, answer, cost = self._started(), self._answers[question], 0.0
        try:
            body, cost = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(worker.run_paced(job), worker.loop))
            return body
        finally:  # one costly page must not use up everyone's allowance
            answer.stale_at = time.monotonic() + min(max(FRESH_FOR / 2, cost / CPU_SHARE), _GIVE_UP_AFTER)

    def _started(self) -> "_Worker":
        self._worker = self._worker or _Worker(self._settings, self._name)
        return self._worker


class _Worker:
    def __init__(self, settings: Settings, name: str) -> None:
        self._settings, self._name = settings, name
        self._view: View | None = None
        self._connecting = asyncio.Lock()
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._stopping = asyncio.Event()
        self._used_at = self._counted_at = time.monotonic()
        self._allowance, self._spent, self._spent_by_all = _CPU_BURST, 0.0, time.process_time()
        self._leaving: asyncio.Task[None] | None = None
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._main, name="halfhalt-dashboard", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self.loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(5)

    async def run(self, job: Job) -> bytes:
        self._used_at = time.monotonic()
        _began.set(self._used_at)
        try:
            async with asyncio.timeout(_GIVE_UP_AFTER):
                return msgspec.json.encode(await job(await self._connected()))
        except (TimeoutError, nats.errors.Error, Unreachable) as error:
            if limit := limit_in(self._view.client.last_error if self._view else None):
                raise limit from None
            if isinstance(error, Unreachable):
                raise
            raise Unreachable(f"NATS at {self._settings.access.shown_url} stopped answering") from None

    async def run_paced(self, job: Job) -> tuple[bytes, float]:
        """Also gives the CPU time that it took."""
        async with self._turns:
            while (debt := self._debt()) > 0:
                await asyncio.sleep(min(debt / CPU_SHARE, FRESH_FOR / 4))
            before = time.thread_time()
            return await self.run(job), time.thread_time() - before

    def _debt(self) -> float:
        now, spent, spent_by_all = time.monotonic(), time.thread_time(), time.process_time()
        passed, detection = now - self._counted_at, spent_by_all - self._spent_by_all - (spent - self._spent)
        tenth = min(passed * CPU_SHARE, passed * _FULL - detection)
        earned = max(passed * _LEAST_SHARE, tenth, passed * _BUSY - detection)
        self._allowance = min(_CPU_BURST, self._allowance + earned - (spent - self._spent))
        self._counted_at, self._spent, self._spent_by_all = now, spent, spent_by_all
        return -self._allowance

    def _tired(self) -> bool:
        return self._debt() > 0 or time.monotonic() > _began.get() + _LONG_READING

    def _main(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._stopping.wait())
            runner.run(self._disconnect())

    async def _connected(self) -> View:
        async with self._connecting:
            if not (self._view and self._view.client.is_connected):
                await self._disconnect()
                self._view = View(
                    await open_connection(self._settings.access, self._settings.timeout, name=self._name), self._tired
                )
            if self._leaving is None or self._leaving.done():
                self._leaving = asyncio.create_task(self._leave_when_idle())
            return self._view

    async def _leave_when_idle(self) -> None:
        while (left := self._used_at + IDLE_AFTER - time.monotonic()) > 0:
            await asyncio.sleep(left)
        async with self._connecting:
            await self._disconnect()

    async def _disconnect(self) -> None:
        if view := self._view:
            self._view = None
            await close_connection(view.client)
