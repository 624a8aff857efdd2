"""The owner of one partition: it applies the log to an engine, publishes what comes out, and saves snapshots."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence

from nats.js.api import StreamInfo

from halfhalt_detectors.engine import Engine
from halfhalt_detectors.engine.base import BaseEngine, UnknownSnapshot
from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_detectors.journal import Output
from halfhalt_detectors.policy import Policy
from halfhalt_processor.daemon.lease import LeaseLost
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.observer import Observer, ObserverFactory
from halfhalt_processor.daemon.publisher import Publisher
from halfhalt_processor.daemon.reader import Reader
from halfhalt_processor.daemon.report import Report
from halfhalt_processor.daemon.settings import Settings
from halfhalt_processor.daemon.shared_reader import Branch, SharedReader
from halfhalt_processor.daemon.snapshots import Snapshots
from halfhalt_processor.daemon.ticker import Ticker, entry_of
from halfhalt_processor.roster import ALL_PARTITIONS
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import Record
from halfhalt_protocol.events import Receipt
from halfhalt_protocol.log import Batch, PolicyChanged

_SLICE = 0.005  # seconds of applying between chances for other tasks
_NEAR_THE_END = 32  # messages


class Owner:
    def __init__(
        self,
        partition: str,
        link: Link,
        settings: Settings,
        policy: Policy,
        report: Report,
        observers: Sequence[ObserverFactory],
        on_live: Callable[[], None],
        shared: SharedReader | None = None,
    ) -> None:
        self.partition = partition
        self.ticker = Ticker(link, partition, settings.tick, policy, self._caught_up)
        self.engine = self._new_engine()
        self._link = link
        self._settings = settings
        self._report = report
        self._factories = observers
        self._observers: list[Observer] = []
        self._snapshots = Snapshots(link, partition)
        self._publisher = Publisher(link, partition, report, self._recorded)
        self._wake = asyncio.Event()
        self._reader: Reader | Branch = Reader(link, partition, 0, self._wake.set)
        self._shared = shared
        self._on_live = on_live
        self._reading = False
        self._replaced: Policy | None = None
        self._alarm_at = math.inf
        self._saving: asyncio.Task[None] | None = None
        self._stopping = False
        self._rebuilding = False
        self._gap_counted_to = self._read_through = self._read_at_look = 0
        self._looked_at: StreamInfo | None = None

    @property
    def behind(self) -> int:
        """The number of messages that are waiting for this owner, not counting those of a shared reader."""
        return len(self._reader.inbox) if self._shared else self._reader.behind

    @property
    def watching(self) -> bool:
        """It has caught up once, and has not ended."""
        return self._reading

    def stop(self) -> None:
        """Make `run` save a snapshot and return."""
        self._stopping = True
        self._wake.set()

    def set_policy(self, policy: Policy) -> None:
        self.ticker.set_policy(policy)
        self._wake.set()

    async def run(self) -> None:
        await self._take_over()
        every = self._settings.snapshot_every
        save_at = time.monotonic() + every * (1 + ALL_PARTITIONS.index(self.partition)) / len(ALL_PARTITIONS)
        try:
            while not self._stopping:
                self._wake.clear()
                self._link.lease.check()
                await self.ticker.write(self.engine.needs_ticks)
                await self._read()
                await self._deliver()
                if self._saving and self._saving.done():
                    await self._finish_saving()
                if (late := time.monotonic() - save_at) >= 0:
                    await self._begin_saving()
                    save_at += every * (1 + late // every)
                await self._wait(save_at)
            await self._finish_saving()
            await self._begin_saving()
            await self._finish_saving()
        finally:
            self._reading = False
            if self._saving:
                self._saving.cancel()
            for observer in self._observers:
                observer.close()
            await self._reader.close()

    def _caught_up(self) -> None:
        self._reading = True
        if replaced := self._replaced:
            self._replaced = None
            self._report.policy_replaced(replaced, self.ticker.policy)
        self._on_live()

    def _new_engine(self) -> BaseEngine:
        if self.partition == subjects.FLEET:
            return FleetEngine(detectors=self.ticker.policy.detectors)
        return Engine(self.partition, self.ticker.policy.detectors)

    async def _take_over(self) -> None:
        published = await self._publisher.resume()
        if not await self._snapshots.fence(published):
            self._report.problem("snapshot_ignored", self.partition)
        try:
            await self._snapshots.restore(self.engine)
        except UnknownSnapshot as error:
            self._report.problem("snapshot_rebuilt", self.partition, reason=str(error))
            self.engine, self._rebuilding = self._new_engine(), True
        head = self._snapshots.head
        self._gap_counted_to = max(head.sequence, head.read_through) or self._link.events.state.first_seq - 1
        position = self.engine.journal.sequence
        if self._shared:  # an idle partition must not send all the others back to its last entry
            position = position if self._rebuilding else max(position, head.read_through)
            self._reader = self._shared.join(self.partition, position, self._wake.set)
        else:
            self._reader = Reader(self._link, self.partition, position, self._wake.set)
        self._observers = [make(self._link, self.engine) for make in self._factories]

    async def _read(self) -> None:
        inbox = self._reader.inbox
        if inbox:
            for output, stamp in self._apply_slice():
                await self._publisher.store(output, stamp)
            for observer in self._observers:
                await observer.flush(saving=False)
        if not inbox:
            await self._reader.pull()
        self._count_gap()

    def _apply_slice(self) -> list[tuple[Output, int]]:
        inbox, engine, outputs = self._reader.inbox, self.engine, []
        until = time.monotonic() + _SLICE
        events = 0
        while inbox and time.monotonic() < until:
            subject, data, sequence, stamp = inbox.popleft()
            if self._rebuilding and sequence > self._snapshots.head.sequence:
                self._end_rebuild()
            try:
                entry = codec.decode_entry(subject, data)
            except Exception as error:  # whatever it is, it would stop every successor at the same place
                self._report.skipped(self.partition, subject, sequence, error)
                engine.journal.advance(sequence, stamp / 1e9)
                continue
            if type(entry) is PolicyChanged:
                self._note_policy(entry)
            engine.apply(entry, sequence, stamp / 1e9)
            output = engine.take()
            if type(entry) is Batch:
                events += len(entry.events)
                if entry.skipped:
                    self._report.skipped_events(self.partition, subject, sequence, entry.skipped, entry.skipped_because)
            else:
                self.ticker.read(entry)
            for where, raised in output.errors:
                self._report.problem("fault", self.partition, where=where, sequence=sequence, exc_info=raised)
            for count, namespace in output.exceeded:
                self._report.exceeded(self.partition, count, namespace)
            if (output.records or output.forwards) and not self._rebuilding:
                outputs.append((output, stamp))
            for observer in self._observers:
                try:
                    observer.applied(entry, output)
                except Exception as error:
                    self._report.problem("observer_failed", self.partition, exc_info=error)
        self._report.applied(events, engine.journal.counts)
        return outputs

    def _note_policy(self, entry: PolicyChanged) -> None:
        """Keep the policy that ours replaces in the log, such as that of the processor before a restart."""
        engine, had_one = self.engine, self.ticker.log_policy or self._snapshots.head.sequence
        if isinstance(engine, Engine) and had_one and not self._reading and entry != entry_of(engine.policy):
            self._replaced = engine.policy

    def _end_rebuild(self) -> None:
        """Withdraw the verdicts reached while rebuilding.

        With a shorter log or other detectors, they may never have been sent.
        """
        self._rebuilding = False
        engine, journal = self.engine, self.engine.journal
        for one in engine.deliveries(resend=True):
            address, command = one.address, one.delivery.command
            verdict = command if command and command.finding_id else one.delivery.finding
            if verdict:
                receipt = Receipt(id=verdict.id, status="stale", execution_id=address.execution_id)
                batch = Batch(namespace=address.namespace, emitter=address.emitter, events=[receipt])
                engine.apply(batch, journal.sequence, journal.now)
        engine.take()

    def _recorded(self, record: Record) -> None:
        self._report.recorded(record)
        for observer in self._observers:
            try:
                observer.recorded(record)
            except Exception as error:
                self._report.problem("observer_failed", self.partition, exc_info=error)

    def _count_gap(self) -> None:
        """Detect messages that were deleted unread.

        A consumer skips them silently, so each look at the stream is compared with our position at the previous look.
        """
        read_before, self._read_through = self._read_through, self._reader.read_through
        if self._link.events is self._looked_at:
            return
        self._looked_at, first = self._link.events, self._link.events.state.first_seq
        safe_through, self._read_at_look = self._read_at_look, read_before
        if (missed := first - 1 - max(self._gap_counted_to, safe_through)) > 0:
            self._gap_counted_to = first - 1
            self._report.problem("log_gap", self.partition, at_most=missed, fix="raise --max-bytes or --retention")

    async def _deliver(self) -> None:
        ticker = self.ticker
        if ticker.live and (ticker.take_prompt() or self._reader.behind <= _NEAR_THE_END):
            await self._publisher.deliver(self.engine.deliveries(resend=ticker.take_resend()))

    async def _begin_saving(self) -> None:
        """Reading goes on while the broker stores the snapshot, so that a slow write delays no command."""
        if self._rebuilding or self._saving:
            return
        journal = self.engine.journal
        read_through = journal.sequence if self._reader.inbox else self._reader.read_through
        read_through = max(read_through, self._gap_counted_to)
        if journal.sequence == self._snapshots.head.sequence:
            saving = self._snapshots.advance(read_through)
        else:
            for observer in self._observers:
                await observer.flush(saving=True)
            try:
                saving = self._save(self.engine.snapshot(), journal.sequence, journal.now, read_through)
            except Exception as error:  # a detector's window may hold anything
                self._report.problem("snapshot_failed", self.partition, reason=str(error))
                return
        self._saving = asyncio.create_task(saving)
        self._saving.add_done_callback(lambda _: self._wake.set())

    async def _finish_saving(self) -> None:
        if self._saving:
            await self._saving
            self._saving = None

    async def _save(self, data: bytes, sequence: int, now: float, read_through: int) -> None:
        try:
            written = await self._snapshots.write(data, sequence, now, read_through)
        except LeaseLost:
            raise
        except Exception as error:  # the last snapshot still stands, so only a successor's replay gets longer
            self._report.problem("snapshot_failed", self.partition, reason=str(error))
            return
        await self._snapshots.commit(*written)
        self._report.metrics.snapshots.inc()

    async def _wait(self, save_at: float) -> None:
        if self._reader.inbox:
            await self._link.take_turn()
        elif not self._wake.is_set():
            due = min(save_at, self._reader.deadline, self.ticker.due(self.engine.needs_ticks))
            if due < self._alarm_at:  # one alarm serves many waits: a timer costs more than reading a message
                self._alarm_at = due
                asyncio.get_running_loop().call_later(due - time.monotonic(), self._ring)
            await self._wake.wait()

    def _ring(self) -> None:
        self._alarm_at = math.inf
        self._wake.set()
