"""Real processors reading a backlog, so that they never wait for the sender."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from bench.fleet import Fleet, store
from bench.rig import cpu_of, running_broker, running_processor, stream_state
from halfhalt_processor import summaries

_OUTLAST_FREEZE = ("--lease", "300s", "--timeout", "300s")
_PATIENCE = 300
_CPU_TICK = 0.01  # a smoke run may take less


class Cost(NamedTuple):
    """In seconds for each event."""

    cpu: float
    wall: float


class Backlog:
    def __init__(self, fleet: Fleet) -> None:
        self.messages = list(fleet.messages())
        self.events = sum(message.events for message in self.messages)
        self._runs = fleet.live * fleet.generations

    def drain(self, processors: int = 1) -> Cost:
        """The processors start, and are frozen while the log is stored. The CPU includes every run's summary."""
        with running_broker() as broker, ExitStack() as stack:
            started = [stack.enter_context(running_processor(broker, *_OUTLAST_FREEZE)) for _ in range(processors)]
            for one in started:
                one.freeze()
            store(broker.url, self.messages)
            cpu, began = cpu_of(*started), time.monotonic()
            for one in started:
                one.thaw()
            _wait_for(self.events, lambda: sum(one.metric("events_total") for one in started))
            wall = time.monotonic() - began
            _wait_for(self._runs, lambda: stream_state(broker.url, f"KV_{summaries.BUCKET}").messages)
            return Cost(max(cpu_of(*started) - cpu, _CPU_TICK) / self.events, wall / self.events)


def _wait_for(total: int, count: Callable[[], float]) -> None:
    """Asks seldom until the end is near, because answering costs a processor CPU."""
    began = time.monotonic()
    while (done := count()) < total:
        spent = time.monotonic() - began
        assert spent < _PATIENCE, f"stuck at {done:.0f} of {total}"
        time.sleep(max(0.05, min(1, spent, spent * (total - done) / max(done, 1) / 2)))
