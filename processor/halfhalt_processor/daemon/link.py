"""The broker as an owner sees it: every write checks the lease first."""

import asyncio
import math
import re
from collections import OrderedDict
from dataclasses import dataclass, field
from datetime import datetime

from nats.aio.client import Client
from nats.js import JetStreamContext
from nats.js.api import StreamInfo
from nats.js.errors import APIError, NotFoundError
from nats.js.kv import KeyValue

from halfhalt_processor import stream_names
from halfhalt_processor.connection import ask_jetstream
from halfhalt_processor.daemon.lease import Lease

_HEADER_ROOM = 256
_MAX_REVISIONS = 20_000  # one that is forgotten costs a round trip
_WRONG_REVISION = re.compile(r"wrong last sequence: (\d+)")


class StreamReplaced(Exception):
    """A stream was deleted, so sequences no longer mean what they did."""


def max_bytes_of(client: Client) -> int:
    """Of one message. nats-py leaves headers out of its own check, and the server hangs up on what is too long."""
    return client.max_payload - _HEADER_ROOM


@dataclass
class Link:
    client: Client
    js: JetStreamContext
    lease: Lease
    snapshots: KeyValue
    events: StreamInfo
    """The events stream's info, as of the last time that we asked."""
    timeout: float = 5.0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Consumers are made one at a time. On a long backlog each holds up the server, and all our other requests."""
    backlogs: int = 0
    """Owners that are waiting for their turn."""
    _revisions: OrderedDict[str, int] = field(default_factory=OrderedDict)

    async def take_turn(self) -> None:
        """Owners with a backlog queue here, so that together they cannot starve the lease's renewal."""
        self.backlogs += 1
        try:
            async with self.turn:
                await asyncio.sleep(0)
        finally:
            self.backlogs -= 1

    @property
    def max_bytes(self) -> int:
        return max_bytes_of(self.client)

    async def store(self, subject: str, data: bytes, message_id: str | None = None) -> bool:
        """Publish to a stream and wait for its acknowledgement. False if the stream had the message already."""
        self.lease.check()
        ack = await self.js.publish(subject, data, headers={"Nats-Msg-Id": message_id} if message_id else None)
        return not ack.duplicate

    async def put(self, subject: str, data: bytes, final: bool = False) -> None:
        """Replace a key's value, by compare-and-set: a write that is held up on its way cannot undo a successor's.

        `final` says that the key is unlikely to be written again.
        """
        revision = self._revisions.pop(subject, 0)
        while True:
            self.lease.check()
            try:
                expected = {"Nats-Expected-Last-Subject-Sequence": str(revision)}
                ack = await self.js.publish(subject, data, headers=expected)
                break
            except APIError as error:
                if not (actual := _WRONG_REVISION.search(error.description or "")):
                    raise
                revision = int(actual[1])
        if not final:
            self._revisions[subject] = ack.seq
            if len(self._revisions) > _MAX_REVISIONS:
                self._revisions.popitem(last=False)

    async def send(self, subject: str, data: bytes) -> None:
        self.lease.check()
        await self.client.publish(subject, data)

    async def look_at(self, stream: str) -> StreamInfo:
        try:
            return await self.js.stream_info(stream)
        except NotFoundError:
            raise StreamReplaced(f"the stream {stream} was deleted") from None

    async def oldest_event_time(self) -> float:
        """nats-py leaves this out of a stream's info."""
        state = (await ask_jetstream(self.client, f"STREAM.INFO.{stream_names.EVENTS}", self.timeout))["state"]
        return datetime.fromisoformat(state["first_ts"]).timestamp() if state["messages"] else math.inf

    async def look_at_events(self) -> None:
        known = self.events
        info = await self.look_at(stream_names.EVENTS)
        if info.created != known.created or info.state.last_seq < known.state.last_seq:
            raise StreamReplaced(f"the stream {stream_names.EVENTS} was replaced")
        if info.state.last_seq >= self.events.state.last_seq:  # the answers to two requests may arrive out of order
            self.events = info
