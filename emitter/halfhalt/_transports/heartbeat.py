"""Heartbeats: what each open execution is doing, at an interval, and early when a call's deadline passes."""

import contextlib
import math
import os
import socket
import sys
import time
from collections.abc import Iterator
from functools import partial

from halfhalt import _values
from halfhalt._host.loops import Loop, call_soon
from halfhalt._host.threads import lock
from halfhalt._state.registry import Registry
from halfhalt._state.run import Run
from halfhalt._state.work import CallState, open_work
from halfhalt_protocol.events import Heartbeat, OpenExecution

_MAX_CALLS = 256  # of one execution; the oldest, which are the ones that hang
_MAX_CHARS = 32 * 1024  # of ids in one message
_OVERHEAD = 24
_SLACK = 0.002  # timers may fire a little early


class Pulse:
    """Only the transport's thread calls `beat`."""

    def __init__(self, registry: Registry[Run], interval: float) -> None:
        self._registry = registry
        self._interval = interval
        self._regular = math.inf
        self._early = math.inf
        self._looked_at = -math.inf
        self._cpu = time.monotonic(), time.process_time()
        self._asked: dict[Loop, float] = {}
        """Loops that have yet to answer, and since when."""

    @property
    def due(self) -> float:
        """Infinite while no execution is open."""
        return min(self._regular, self._early)

    def expect(self, deadline: float) -> bool:
        """Look at the calls again when this deadline has passed. Returns whether that is sooner than was planned."""
        with lock:
            sooner = deadline + _SLACK < self._early
            if sooner:
                self._early = deadline + _SLACK
            return sooner

    def beat(self) -> list[tuple[str, Heartbeat]]:
        """The heartbeats that are due, if any, each with its partition."""
        now = time.monotonic()
        if self._regular == math.inf and self._registry.runs:
            self._regular = now + self._interval
        if now < self.due:
            return []
        with lock:
            runs, self._early = list(self._registry.runs), math.inf
        overdue = [run for run in runs if self._is_newly_overdue(run, now)]
        self._looked_at = now
        if now < self._regular:
            return list(self._messages(overdue, now))
        self._regular = now + self._interval if runs else math.inf
        messages = list(self._messages(runs, now))
        self._ask_loops({run.loop for run in runs if run.loop}, now)
        return messages

    def _is_newly_overdue(self, run: Run, now: float) -> bool:
        overdue = False
        for work in open_work(run):
            if work.deadline is not None and work.since is not None:
                deadline = work.since + work.deadline
                if deadline > now:
                    self.expect(deadline)
                overdue |= self._looked_at - _SLACK < deadline <= now
        return overdue

    def _ask_loops(self, loops: set[Loop], now: float) -> None:
        for loop in list(self._asked.keys() - loops):
            self._asked.pop(loop, None)
        for loop in loops:
            if loop not in self._asked and loop.is_running():
                self._asked[loop] = now
                if not call_soon(loop, partial(self._asked.pop, loop, 0.0)):
                    del self._asked[loop]

    def _messages(self, runs: list[Run], now: float) -> Iterator[tuple[str, Heartbeat]]:
        if not runs:
            return
        (then, used), self._cpu = self._cpu, (now, time.process_time())
        cpu, memory, host = (self._cpu[1] - used) / max(now - then, 1e-3), _memory(), _values.name(socket.gethostname())
        parts: dict[str, list[OpenExecution]] = {}
        sizes: dict[str, int] = {}
        full = []
        for run in runs:
            if root := run.root:
                part = self._describe(run, now)
                parts.setdefault(root.partition, []).append(part)
                size = sum(len(id) + _OVERHEAD for id in (run.id, run.root_id, *part.calls))
                sizes[root.partition] = sizes.get(root.partition, 0) + size
                if sizes[root.partition] > _MAX_CHARS:
                    full.append((root.partition, parts.pop(root.partition)))
                    del sizes[root.partition]
        for partition, executions in (*full, *parts.items()):
            heartbeat = Heartbeat(
                time=time.time(),
                mono=now,
                executions=executions,
                interval=self._interval,
                host=host,
                pid=os.getpid(),
                cpu=cpu,
                memory=memory,
                dropped=self._registry.dropped,
            )
            yield partition, heartbeat

    def _describe(self, run: Run, now: float) -> OpenExecution:
        part = OpenExecution(execution_id=run.id, root_execution_id=run.root_id, waiting=bool(run.waits))
        for work in open_work(run):
            if not isinstance(work, CallState):
                part.step_silence = max(part.step_silence or 0.0, work.silence(now))
            elif len(part.calls) < _MAX_CALLS:
                part.calls[work.id] = work.silence(now)
        if run.loop and run.loop.is_running():
            part.loop_lag = now - self._asked.get(run.loop, now)
        return part


def _memory() -> int:
    """Resident bytes; the peak where the system does not tell the present figure."""
    with contextlib.suppress(OSError), open("/proc/self/statm", "rb") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
