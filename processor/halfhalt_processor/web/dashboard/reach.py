"""How far back a table goes, and how far it has read."""

import contextlib
from collections.abc import AsyncGenerator, Callable

from nats.aio.client import Client

from halfhalt_processor.reading.scan import Message, count_messages, scan

_OVERLAP = 0.001  # stored times are rounded
_READ_AT_ONCE = 20_000
_FURTHER = 3


class Reach:
    """It goes by time, which unlike a sequence still means the same in a stream that was deleted and made again."""

    def __init__(self, stream: str, subject: str, least: float) -> None:
        self._stream, self._subject = stream, subject
        self._wanted = self._least = least
        self.period = 0.0
        """The seconds that the table holds."""
        self._read_until = 0.0

    @property
    def enough(self) -> bool:
        return self.period >= self._wanted

    def want(self, period: float) -> None:
        self._wanted = max(self._wanted, period)

    async def news(self, client: Client, now: float) -> AsyncGenerator[list[Message], None]:
        """What is new, and some messages again; all of them again when the table must go further back."""
        if not self.enough:
            self.period, self._read_until = self._wanted, 0.0
        since = max(now - self.period, self._read_until - _OVERLAP)
        async with contextlib.aclosing(scan(client, self._stream, self._subject, since=since)) as reading:
            async for messages in reading:
                self._read_until = messages[-1].time
                yield messages

    async def newest_first(
        self, client: Client, now: float, full: Callable[[], bool]
    ) -> AsyncGenerator[list[Message], None]:
        """As `news`, but it goes further back a stretch at a time, and only until the table is `full`."""
        wanted = self._wanted
        if not self.enough and await count_messages(client, self._stream) > _READ_AT_ONCE:
            self._wanted = self.period or self._least
        try:
            async for messages in self.news(client, now):
                yield messages
        finally:
            self.want(wanted)
        while self.period < wanted and not full():
            until, further = now - self.period, min(wanted, self.period * _FURTHER)
            async with contextlib.aclosing(scan(client, self._stream, self._subject, since=now - further)) as reading:
                async for messages in reading:
                    yield [message for message in messages if message.time < until + _OVERLAP]
                    if messages[-1].time >= until:
                        break
            self.period = further
        self.period = max(self.period, wanted)
