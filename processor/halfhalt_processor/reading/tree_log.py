"""The events of one tree, within a bound on memory."""

import contextlib
import math
from collections import deque
from typing import NamedTuple

from nats.aio.client import Client

from halfhalt_processor.reading.prices import Prices, read_prices
from halfhalt_processor.reading.scan import Message, scan
from halfhalt_processor.stream_names import EVENTS
from halfhalt_protocol import codec, subjects
from halfhalt_protocol import events as e
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.log import Batch

HEAD_BYTES = 1024 * 1024
BODY_BYTES = 16 * 1024 * 1024
_TELLING = (e.ExecutionStarted, e.ExecutionEnded, e.StepFailed, e.ToolFailed, e.Retry)
# Every encoding spells these out, so that most messages need not be decoded to be passed over.
_TAGS = [str(kind.__struct_config__.tag).encode() for kind in _TELLING]


class TreeLog(NamedTuple):
    batches: list[tuple[float, Batch]]
    """Each with the time at which it was stored."""
    holes: list[tuple[float, float]]
    """The stretches of which only failures, and the starts and ends of executions, were read."""
    left_out: int
    """How many messages those hold."""


async def read_tree_log(client: Client, namespace: str, root: str, start: float | None, whole: bool) -> TreeLog:
    """Of a huge tree, the beginning and one more part: from the time `start`, or else the end."""
    head, body = _Part(math.inf if whole else HEAD_BYTES), _Part(BODY_BYTES)
    before, after = _Hole(), _Hole()
    async for messages in scan(client, EVENTS, subjects.events(namespace, root)):
        for message in messages:
            if not head.full:
                head.add(message)
            elif start is None or not (body.full or after.count):
                body.add(message)
                # What lies before `start` stays only while there is room for it.
                while body.full and len(body.messages) > 1 and (start is None or body.messages[0].time < start):
                    before.add(body.take())
            else:
                after.add(message)
    batches = []
    prices = (
        await read_prices(client, subjects.partition_of(root), head.messages[0].time) if head.messages else Prices([])
    )
    for part in (head, before, body, after):
        for message in part.messages:
            with contextlib.suppress(ProtocolError):
                batch = codec.decode_batch(namespace, message.data)
                if isinstance(part, _Hole):
                    batch.events = [event for event in batch.events if isinstance(event, _TELLING)]
                batch.events = prices.fill(batch.events, message.time)
                batches.append((message.time, batch))
    holes = [(hole.start, hole.end) for hole in (before, after) if hole.count]
    return TreeLog(batches, holes, before.count + after.count)


class _Part:
    def __init__(self, room: float) -> None:
        self.messages: deque[Message] = deque()
        self._room = room

    @property
    def full(self) -> bool:
        return self._room <= 0

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self._room -= len(message.data)

    def take(self) -> Message:
        self._room += len(self.messages[0].data)
        return self.messages.popleft()


class _Hole(_Part):
    def __init__(self) -> None:
        super().__init__(BODY_BYTES)
        self.count, self.start, self.end = 0, 0.0, 0.0

    def add(self, message: Message) -> None:
        self.count, self.start, self.end = self.count + 1, self.start or message.time, message.time
        if any(tag in message.data for tag in _TAGS):
            super().add(message)
            while self.full:
                self.take()
