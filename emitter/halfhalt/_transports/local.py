"""The transport of `local()`: the engine runs on the agent's own thread, so its verdicts come at once."""

import logging
import math
import os
import re
import time
from collections import deque

from halfhalt import _log
from halfhalt._host import threads
from halfhalt._host.threads import lock
from halfhalt._state.commands import Effects, receive
from halfhalt._state.registry import Registry, Root
from halfhalt._state.run import Run
from halfhalt._transports.heartbeat import Pulse
from halfhalt._transports.policy_file import load_policy
from halfhalt._transports.sealing import Sealer
from halfhalt_detectors.engine.embedded import Embedded
from halfhalt_detectors.policy import Policy, registry
from halfhalt_protocol.audit import CommandRecord, FindingRecord, Record
from halfhalt_protocol.events import Event, ExecutionEvent, Receipt
from halfhalt_protocol.log import Batch, Entry, Tick

_TICK = 1.0


def read_policy(source: str | os.PathLike[str] | Policy | None) -> Policy:
    """A string is a policy's text if it is empty, or has a line break, an `=` or a leading `[`; else it is a path."""
    if isinstance(source, Policy):
        return source
    if isinstance(source, str) and re.search(r"^$|^\[|[=\n]", source) and not os.path.isfile(source):
        return Policy(source, detectors=registry.installed())
    return load_policy(source)


class LocalTransport:
    answering = True

    def __init__(self, registry: Registry[Run], policy: Policy, sealer: Sealer, heartbeat: float) -> None:
        self._registry = registry
        self._policy, self._sealer, self._heartbeat = policy, sealer, heartbeat
        self._embedded = Embedded(policy)
        self._pulse = Pulse(registry, heartbeat)
        self._epoch = time.time() - time.monotonic()  # the engine's time must not jump with the wall clock
        self._entries: deque[Entry] = deque()
        self._busy = self._closed = self._ticking = False
        self._woken = threads.Flag()

    def send(self, root: Root, event: ExecutionEvent, size: int) -> None:
        copy = self._sealer.seal(event)
        assert isinstance(copy, ExecutionEvent)
        with lock:
            event.seq = copy.seq = root.seq = root.seq + 1
            after = self._read(self._batch(copy))
            must_tick, self._ticking = not self._ticking and not self._closed, True
        if must_tick:
            try:
                threads.start(self._keep_time)
            except RuntimeError as error:  # out of threads; the next event tries again
                self._ticking = False
                _log.swallow("starting the local engine's clock", error)
        self._follow_up(after)

    def answer(self, reply: str, receipt: Receipt) -> None:
        with lock:
            after = self._read(self._batch(receipt))
        self._follow_up(after)

    def _follow_up(self, after: tuple[Effects, list[Record]] | None) -> None:
        if after:
            self._report(after[1])
            after[0].run_here()

    def hurry(self) -> float:
        return 0.0

    def where(self, execution_id: str) -> str:
        return f"the warnings about {execution_id!r} in the `halfhalt` log"

    def expect(self, deadline: float) -> None:
        if self._pulse.expect(deadline):
            self._woken.set()

    def flush(self, timeout: float) -> bool:
        return True

    def close(self, timeout: float) -> None:
        self._closed = True
        self._woken.set()

    def forked(self) -> "LocalTransport":
        return LocalTransport(self._registry, self._policy, self._sealer, self._heartbeat)

    def _batch(self, event: Event) -> Batch:
        return Batch(namespace=self._registry.namespace, emitter=self._registry.emitter, events=[event])

    def _read(self, entry: Entry) -> tuple[Effects, list[Record]] | None:
        """Read an entry, and the receipts that follow from it. Hold the lock."""
        self._entries.append(entry)
        if self._busy:  # the garbage collector has closed a block while the engine was reading
            return None
        effects, records = Effects(), []
        self._busy = True
        try:
            while self._entries:
                output = self._embedded.apply(self._entries.popleft(), self._epoch + time.monotonic())
                records += output.records
                for where, error in output.errors:
                    _log.swallow(where, error)
                for count, _ in output.exceeded:
                    _log.warn(f"limit reached: {count}; see docs/limits.md")
                for addressed in self._embedded.deliveries():
                    if receipt := receive(self._registry, addressed.delivery, effects):
                        self._entries.append(self._batch(receipt))
        finally:
            self._busy = False
        return effects, records

    def _keep_time(self) -> None:
        """Supplies ticks and heartbeats, and ends when there is nothing left to watch."""
        next_tick = -math.inf
        while not self._closed:
            try:
                entries: list[Entry] = [self._batch(heartbeat) for _, heartbeat in self._pulse.beat()]
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + _TICK
                    entries.append(Tick())
                for entry in entries:
                    self._read_elsewhere(entry)
            except Exception as error:
                _log.swallow("the local engine's clock", error)
                threads.sleep(_TICK)
            with lock:
                if not self._registry.runs and not self._embedded.engine.needs_ticks:
                    self._ticking = False
                    return
            self._woken.wait(min(next_tick, self._pulse.due) - time.monotonic())

    def _read_elsewhere(self, entry: Entry) -> None:
        with lock:
            after = None if self._closed else self._read(entry)
        if after:
            if isinstance(entry, Batch):
                after[0].notify(entry.events[0])
            self._report(after[1])
            after[0].run_elsewhere()

    def _report(self, records: list[Record]) -> None:
        for record in records:
            if isinstance(record, FindingRecord):
                finding = record.finding
                values = finding.detector, finding.agent, finding.execution_id, finding.message
                _log.verdict(logging.WARNING, "%s in %r (%r): %r", *values)
            elif isinstance(record, CommandRecord):
                command = record.command
                level = logging.INFO if command.issuer == "agent" else logging.WARNING
                how = f"withheld ({record.withheld})" if record.withheld else "sent"
                _log.verdict(level, "%s %s for %r", command.action, how, command.target.execution_id)
