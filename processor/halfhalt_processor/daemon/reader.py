"""Reads one partition's log in order, from a throwaway consumer that is never acknowledged."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable

import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.api import DeliverPolicy

from halfhalt_processor.connection import Unreachable, delivery_numbers, set_shortcut
from halfhalt_processor.consumers import add_consumer, delete_consumer
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.stream_names import EVENTS
from halfhalt_protocol import subjects

WHOLE_LOG = "all"
"""Pass this in place of a partition to read all of them."""

_BATCH = 512
_BATCH_BYTES = 1024 * 1024
_EXPIRES = 2.0
# nats-server 2.9 drops a pull without a word if a message arrives just as it expires. So a pull that has brought
# anything is replaced before then.
_RENEW_AFTER = 0.75 * _EXPIRES
_SILENCE = 2 * _EXPIRES
_REOPEN_EVERY = 0.25
_ABANDONED_AFTER = 30.0
_SHARED_ABANDONED_AFTER = 5.0  # consumers are scarce there, and a successor needs this one's place
_DEAF_AFTER = 3  # pulls in a row that were refused or got no answer
_EXPIRED, _TOO_MUCH = "408", "409"

Stored = tuple[str, bytes, int, int]
"""A message's subject, payload, stream sequence, and time of storing in nanoseconds."""


class Reader:
    """Messages gather in `inbox`. Call `pull` whenever it is empty, and by `deadline` at the latest."""

    def __init__(self, link: Link, partition: str, position: int, wake: Callable[[], None]) -> None:
        self.inbox: deque[Stored] = deque()
        self.read_through = position
        """Every message of this partition up to this stream sequence has reached the inbox."""
        self._link = link
        self._partition = partition
        self._wake = wake
        self.position = position
        """The sequence of the last message that reached the inbox."""
        self._pending = 0
        self._consumer = ""
        self._subscription: Subscription | None = None
        self._broken = True
        self._reopen_at = 0.0
        self._delivered = 0
        self._awaited = 0
        self._replies = ""
        self._pulls = 0
        self._pulled_at = 0.0
        self._delivered_at_pull = 0
        self._last_at_pull = 0
        self._oversized = False
        self._batch = _BATCH
        self._failures = 0
        self._refusal = ""

    @property
    def behind(self) -> int:
        """Messages that are stored and not yet taken from the inbox, as far as we know."""
        return self._pending + len(self.inbox)

    @property
    def deadline(self) -> float:
        return self._pulled_at + (_RENEW_AFTER if self._delivered > self._delivered_at_pull else _SILENCE)

    async def pull(self) -> None:
        overdue = self._awaited > 0 and time.monotonic() >= self.deadline
        if overdue and not self._broken and self._delivered == self._delivered_at_pull:
            self._fail("no answer")
        if self._failures >= _DEAF_AFTER:
            raise Unreachable(f"NATS does not deliver the log: {self._refusal}")
        if self._broken:
            await self._open()
        if (self._awaited > 0 and not overdue) or self._subscription is None:
            return
        self._awaited, limit = (1, 0) if self._oversized else (self._batch, _BATCH_BYTES)
        self._oversized = False
        self._delivered_at_pull, self._last_at_pull = self._delivered, self._link.events.state.last_seq
        self._pulls, self._pulled_at = self._pulls + 1, time.monotonic()
        request = b'{"batch":%d,"max_bytes":%d,"expires":%d}' % (self._awaited, limit, _EXPIRES * 1e9)
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{EVENTS}.{self._consumer}"
        await self._link.client.publish(subject, request, reply=f"{self._replies}.{self._pulls}")

    async def close(self) -> None:
        subscription, self._subscription = self._subscription, None
        if subscription:
            set_shortcut(self._link.client, subscription, None)
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()
        if consumer := self._consumer:
            self._consumer = ""
            await delete_consumer(self._link.client, EVENTS, consumer)

    def _fail(self, reason: str) -> None:
        self._broken, self._failures, self._refusal = True, self._failures + 1, reason

    async def _open(self) -> None:
        await self.close()
        await asyncio.sleep(self._reopen_at - time.monotonic())  # a server that refuses every pull is not hammered
        self._reopen_at = time.monotonic() + _REOPEN_EVERY
        whole = self._partition == WHOLE_LOG
        async with self._link.opening:
            consumer = await add_consumer(
                self._link.client,
                EVENTS,
                self._partition,
                self._link.timeout,
                filter_subject=None if whole else subjects.log(self._partition),
                deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
                opt_start_seq=self.position + 1,
                inactive_threshold=_SHARED_ABANDONED_AFTER if whole else _ABANDONED_AFTER,
            )
        self._consumer, self._batch = consumer.name, consumer.batch(_BATCH)
        await self._link.look_at_events()  # the last consumer may have gone with its stream
        self._broken, self._delivered, self._awaited, self._pending = False, 0, 0, consumer.pending
        self._replies = self._link.client.new_inbox()
        self._subscription = await self._link.client.subscribe(f"{self._replies}.*", cb=self._on_status)
        set_shortcut(self._link.client, self._subscription, self._receive)

    async def _on_status(self, message: Msg) -> None:
        if not self._broken and message.subject == f"{self._replies}.{self._pulls}":
            self._end_pull((message.headers or {}).get("Status"), (message.headers or {}).get("Description", ""))

    def _receive(self, subject: str, reply: bytes, data: bytes) -> None:
        try:
            sequence, number, stamp, self._pending = delivery_numbers(reply)
        except ValueError:  # not from the stream
            return
        if self._broken:
            return
        self._failures = 0
        self._delivered += 1
        self._awaited -= 1
        if not self.inbox:
            self._wake()
        if number != self._delivered:  # one was lost on the way
            self._broken = True
        elif sequence > self.position:
            self.position = self.read_through = sequence
            self.inbox.append((subject, data, sequence, stamp))

    def _end_pull(self, status: str | None, description: str) -> None:
        if description == "Batch Completed":  # a newer server sends this about a pull that we already know is complete
            return
        if status == _EXPIRED:
            self.read_through = max(self.read_through, self._last_at_pull)
            self._pending = self._failures = 0
        elif status == _TOO_MUCH and "maxbytes" in description.lower():
            self._oversized = self._delivered == self._delivered_at_pull
        else:
            self._fail(description or f"status {status}")
        self._awaited = 0
        self._wake()
