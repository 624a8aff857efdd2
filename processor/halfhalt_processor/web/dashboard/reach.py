"""How far back a table goes, and how far it has read."""

import contextlib
from collections.abc import AsyncGenerator

from nats.aio.client import Client

from halfhalt_processor.reading.scan import Message, scan

_OVERLAP = 0.001  # stored times are rounded


class Reach:
    """It goes by time, which unlike a sequence still means the same in a stream that was deleted and made again."""

    def __init__(self, stream: str, subject: str, least: float) -> None:
        self._stream, self._subject = stream, subject
        self._wanted = least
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
                yield messages
                self._read_until = messages[-1].time
