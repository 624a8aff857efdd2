"""Publishes events as an emitter does, and keeps each message until JetStream has it."""

import os
import time
from collections import defaultdict, deque

from halfhalt._transports.sealing import Sealer
from halfhalt_processor.ingress.connection import LazyConnection
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.events import ExecutionEvent, Heartbeat, OpenExecution
from halfhalt_protocol.limits import MAX_MESSAGE_BYTES

MAX_BYTES = 16 * 1024 * 1024
BEAT_EVERY = 5.0
_RUNS_IN_A_BEAT = 1000


class Sender:
    def __init__(self, connection: LazyConnection) -> None:
        """Raises ValueError for a bad HALFHALT_CAPTURE or HALFHALT_NAMESPACE."""
        self._connection, self._sealer = connection, Sealer()
        namespace = os.environ.get("HALFHALT_NAMESPACE", "").strip() or subjects.DEFAULT_NAMESPACE
        self._namespace, self._emitter = subjects.check_namespace(namespace), f"otlp-{os.urandom(8).hex()}"
        self._messages: deque[tuple[str, bytes]] = deque()
        self._queued = self._sent = 0
        """Bytes. They are counted apart because `put` runs on another thread than `send`."""

    @property
    def is_full(self) -> bool:
        return self._queued - self._sent > MAX_BYTES

    def put(self, events: list[ExecutionEvent]) -> None:
        subject, size, batch = "", 0, list[bytes]()
        for event in events:
            encoded = codec.encode_event(self._sealer.seal(event))
            own = subjects.events(self._namespace, event.root_execution_id)
            if own != subject or size + len(encoded) > MAX_MESSAGE_BYTES // 2:
                self._queue(subject, batch)
                subject, size, batch = own, 0, []
            batch.append(encoded)
            size += len(encoded)
        self._queue(subject, batch)

    async def send(self) -> None:
        """Raises what `LazyConnection.client` and nats-py do."""
        while self._messages:
            subject, payload = self._messages[0]
            await (await self._connection.client()).jetstream().publish(subject, payload)
            self._messages.popleft()
            self._sent += len(payload)

    async def vouch_for(self, runs: list[str]) -> None:
        """They are waiting for more spans, and so are neither lost nor stalled."""
        by_partition = defaultdict(list)
        for id in runs:
            waiting = OpenExecution(execution_id=id, root_execution_id=id, waiting=True)
            by_partition[subjects.partition_of(id)].append(waiting)
        for partition, own in by_partition.items():
            for start in range(0, len(own), _RUNS_IN_A_BEAT):
                beat = Heartbeat(executions=own[start : start + _RUNS_IN_A_BEAT], interval=BEAT_EVERY, time=time.time())
                payload = codec.encode_batch(self._emitter, [codec.encode_event(beat)])
                client = await self._connection.client()
                await client.publish(subjects.process_events(self._namespace, partition), payload)

    def _queue(self, subject: str, batch: list[bytes]) -> None:
        if batch:
            self._messages.append((subject, payload := codec.encode_batch(self._emitter, batch)))
            self._queued += len(payload)
