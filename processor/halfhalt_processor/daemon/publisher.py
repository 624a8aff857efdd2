"""Publishes what an engine produces: records, forwards and deliveries."""

from collections.abc import Callable

from nats.js.errors import NotFoundError

from halfhalt_detectors.journal import Output
from halfhalt_detectors.respond.outbox import Addressed
from halfhalt_detectors.spend.quotes import quote_subject
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.report import Report
from halfhalt_processor.stream_names import AUDIT
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import Record
from halfhalt_protocol.log import Quote


class Publisher:
    """Stores messages one at a time and in order, so if a record is in the audit stream, all earlier ones are too."""

    def __init__(self, link: Link, partition: str, report: Report, recorded: Callable[[Record], None]) -> None:
        self._link = link
        self._partition = partition
        self._report = report
        self._recorded = recorded
        self._last_position, self._last_stamp = (0, 0), 0

    async def resume(self) -> tuple[int, float]:
        """Find where the last owner stopped. Returns a sequence and time up to which all output is stored."""
        try:
            last = await self._link.js.get_last_msg(AUDIT, f"{subjects.ALL_AUDIT[:-1]}{self._partition}.>")
            _, sequence, index, stamp = (last.headers or {}).get("Nats-Msg-Id", "").split(".")
            self._last_position, self._last_stamp = (int(sequence), int(index)), int(stamp)
        except (NotFoundError, ValueError):
            return 0, 0.0
        return self._last_position[0] - 1, self._last_stamp / 1e9

    async def store(self, output: Output, stamp: int) -> None:
        """Store the output of the entry that the log stored at the time `stamp`."""
        for record in output.records:
            # The time tells this log from an earlier one that had the same sequences.
            if record.position > self._last_position or stamp > self._last_stamp:
                subject = subjects.audit(self._partition, record.namespace, record.root_execution_id)
                if await self._store(subject, codec.encode_record(record), record.position, stamp):
                    self._recorded(record)
        for destination, forwarded in output.forwards:
            subject = quote_subject(destination) if type(forwarded.entry) is Quote else subjects.internal(destination)
            await self._store(subject, codec.encode_entry(forwarded), forwarded.position, stamp)

    async def deliver(self, deliveries: list[Addressed]) -> None:
        for one in deliveries:
            data = codec.encode_delivery(one.delivery, one.address.json)
            if self._fits(data):
                await self._link.send(subjects.commands(one.address.namespace, one.address.emitter), data)
                self._report.metrics.deliveries.inc()

    async def _store(self, subject: str, data: bytes, position: tuple[int, int], stamp: int) -> bool:
        # Message ids are shared by the whole stream. Ours include the time, so that no agent can guess one and use it
        # first.
        message_id = f"{self._partition}.{position[0]}.{position[1]}.{stamp}"
        return self._fits(data) and await self._link.store(subject, data, message_id)

    def _fits(self, data: bytes) -> bool:
        if len(data) > self._link.max_bytes:
            self._report.problem("too_large", self._partition, bytes=len(data), limit=self._link.max_bytes)
        return len(data) <= self._link.max_bytes
