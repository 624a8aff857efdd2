"""Keeps tests' emitter state apart, and stands in for a processor on a real broker."""

import asyncio
import threading

import nats
import pytest

import halfhalt.testing
from halfhalt._api.client import registry_of
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.commands import Delivery

registry = registry_of(halfhalt.default_client)
"""For tests that look inside."""


@pytest.fixture(autouse=True)
def swallowed():
    """An error that the emitter swallows fails the test, unless the test takes it out of this list."""
    with halfhalt.testing.isolated() as errors:
        yield errors


class Log:
    """The event stream, read directly. It has a thread of its own, so sync and async tests can both use it."""

    def __init__(self, url, **options):
        self.url = url
        self.options = options

    def create(self, **config):
        self._do(lambda client: client.jetstream().add_stream(name="EVENTS", subjects=[subjects.ALL_EVENTS], **config))
        return self

    def update(self, **config):
        self._do(lambda c: c.jetstream().update_stream(name="EVENTS", subjects=[subjects.ALL_EVENTS], **config))

    def messages(self):
        """Each stored message's subject and batch."""

        async def read(client):
            stream = client.jetstream()
            count = (await stream.stream_info("EVENTS")).state.messages
            stored = [await stream.get_msg("EVENTS", number) for number in range(1, count + 1)]
            return [(message.subject, codec.decode_entry(message.subject, message.data)) for message in stored]

        return self._do(read)

    def events(self, kind=halfhalt.ExecutionEvent):
        batches = [batch for _, batch in self.messages()]
        assert not any(batch.skipped for batch in batches)
        return [event for batch in batches for event in batch.events if isinstance(event, kind)]

    def deliver(self, reply=None, **content):
        """Send a command or finding, or raw `data`, to the emitter of the first stored message."""
        subject, batch = self.messages()[0]
        data = content.get("data") or codec.encode_delivery(Delivery(v=1, reply=reply or subject, **content))

        async def publish(client):
            await client.publish(subjects.commands(batch.namespace, batch.emitter), data)
            await client.flush()

        self._do(publish)

    def _do(self, work):
        async def connected():
            client = await nats.connect(self.url, allow_reconnect=False, **self.options)
            try:
                return await work(client)
            finally:
                await client.close()

        outcome = []

        def run():
            try:
                outcome.append(asyncio.run(connected()))
            except Exception as error:
                outcome.append(error)

        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]
