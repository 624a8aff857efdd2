"""Events and audit records as they are stored, merged in order of time."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Sequence

from msgspec import Struct
from nats.aio.client import Client

from halfhalt_processor.reading.audit import decode_records
from halfhalt_processor.reading.scan import Message, scan
from halfhalt_processor.stream_names import AUDIT, EVENTS
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import Record
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.events import ExecutionEvent

_BACKLOG = 10_000  # of each source
_GATHER = 0.15  # seconds, in which a finding and the event that caused it have both come


class Item(Struct, kw_only=True):
    """An event or a record."""

    time: float
    """The log's."""
    namespace: str | None
    event: ExecutionEvent | None = None
    record: Record | None = None


async def feed(
    client: Client, since: float, namespace: str | None, event_subjects: Sequence[str]
) -> AsyncGenerator[list[Item], None]:
    """First the latest of what was stored from the time `since`; then the news, if any, several times a second."""
    sources = [(AUDIT, subjects.ALL_AUDIT), *((EVENTS, subject) for subject in event_subjects)]
    async with contextlib.AsyncExitStack() as stack:
        readings = [
            await stack.enter_async_context(contextlib.aclosing(scan(client, *source, since=since, follow=True)))
            for source in sources
        ]
        news: list[Item] = []
        for reading in readings:
            backlog: deque[Item] = deque(maxlen=_BACKLOG)
            while messages := await anext(reading):
                backlog += _decode(messages, namespace)
            news += backlog

        async def listen(reading: AsyncGenerator[list[Message], None]) -> None:
            async for messages in reading:
                news.extend(_decode(messages, namespace))

        listeners = [asyncio.create_task(listen(reading)) for reading in readings]
        try:
            while True:
                items, news[:] = sorted(news, key=lambda item: (item.time, item.event is None)), []
                yield items
                for ended in (await asyncio.wait(listeners, timeout=_GATHER, return_when=asyncio.FIRST_COMPLETED))[0]:
                    ended.result()
        finally:
            for listener in listeners:
                listener.cancel()
            await asyncio.gather(*listeners, return_exceptions=True)


def _decode(messages: list[Message], namespace: str | None) -> list[Item]:
    if messages and messages[0].subject.startswith(subjects.ALL_AUDIT[:-1]):
        records = decode_records(messages, namespace)
        return [Item(time=record.time, namespace=record.namespace, record=record) for record in records]
    items = []
    for message in messages:
        with contextlib.suppress(ProtocolError):
            batch = codec.decode_entry(message.subject, message.data)
            for event in getattr(batch, "events", ()):
                if isinstance(event, ExecutionEvent):
                    items.append(Item(time=message.time, namespace=message.subject.split(".")[3], event=event))
    return items
