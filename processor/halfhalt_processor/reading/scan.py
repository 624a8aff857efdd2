"""Reads part of a stream through a throwaway consumer."""

import asyncio
import contextlib
import datetime
import json
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any, NamedTuple

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import DeliverPolicy
from nats.js.errors import NotFoundError, ServiceUnavailableError

from halfhalt._transports.nats import StreamClient
from halfhalt_processor.connection import SetupError, Unreachable, ask_jetstream, delivery_numbers
from halfhalt_processor.consumers import Consumer, add_consumer, delete_consumer

_BATCH = 1000
_WAIT = 2.0
_BATCH_BYTES = 8 * 1024 * 1024
_LOOK_AGAIN = 0.1
_ASK_AGAIN_AFTER = 0.2
_CHECK_EVERY = 0.5  # whether the connection is still open
_ABANDONED_AFTER = 60.0


class Message(NamedTuple):
    subject: str
    data: bytes
    sequence: int
    time: float


async def scan(
    client: Client,
    stream: str,
    subject: str,
    *,
    since: float | None = None,
    after: int | None = None,
    follow: bool = False,
    timeout: float = 5.0,
) -> AsyncGenerator[list[Message], None]:
    """The messages on `subject`, in runs: all of them, those stored from the time `since`, or `after` a sequence.

    With `follow` it never ends, and gives an empty run when it has caught up and now and then while nothing comes.
    """
    start: dict[str, Any] = {}
    if after is not None:
        start = _after(after)
    elif since is not None:
        at = datetime.datetime.fromtimestamp(max(since, 0), datetime.UTC)
        start = {"deliver_policy": DeliverPolicy.BY_START_TIME, "opt_start_time": at}
    while True:
        answered = False
        try:
            async with contextlib.aclosing(_read(client, stream, subject, start, follow, timeout)) as reading:
                async for messages in reading:
                    answered = True
                    if messages:
                        start = _after(messages[-1].sequence)
                    yield messages
            return
        except Unreachable:
            # The consumer goes with its node, or while we are suspended. And nats-server 2.9 drops a pull without a
            # word if a message arrives just as it expires. It also goes while the reader is busy with what it has.
            if not (answered and client.is_connected):
                raise


def _after(sequence: int) -> dict[str, Any]:
    return {"deliver_policy": DeliverPolicy.BY_START_SEQUENCE, "opt_start_seq": sequence + 1}


async def _read(
    client: Client, stream: str, subject: str, start: dict[str, Any], follow: bool, timeout: float
) -> AsyncGenerator[list[Message], None]:
    async with _consumer(client, stream, timeout, filter_subject=subject, **start) as consumer:
        try:
            async with _inbox(client) as inbox:
                puller = _Puller(client, stream, consumer, inbox, timeout)
                messages, caught_up = await puller.all_there_is()
                if consumer.pending and caught_up and not messages:
                    # 2.15 may say so wrongly while keys are overwritten. With an expiry, it does not go by its count.
                    messages, caught_up = await puller.all_there_is(expires=int(_LOOK_AGAIN * 1e9))
                while True:
                    if messages:
                        yield messages
                    if caught_up and not follow:
                        return
                    if caught_up:
                        yield []
                    messages, caught_up = await (puller.next() if caught_up else puller.all_there_is())
        except nats.errors.Error as error:
            raise Unreachable(f"NATS stopped answering ({error})") from None


async def read_all(client: Client, stream: str, subject: str, since: float | None = None) -> list[Message]:
    return [message async for messages in scan(client, stream, subject, since=since) for message in messages]


async def count_messages(client: Client, stream: str) -> int:
    with explained():
        count: int = (await ask_jetstream(client, f"STREAM.INFO.{stream}", 5.0))["state"]["messages"]
    return count


async def broker_time(client: Client, stream: str) -> float:
    """Now, on the clock that stamps `stream`. A new consumer's birth is the one reading that every server gives."""
    async with _consumer(client, stream, 5.0, deliver_policy=DeliverPolicy.NEW) as consumer:
        return consumer.created


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns the errors of a JetStream request into ours, which name the fix."""
    try:
        yield
    except NotFoundError:
        raise SetupError(
            "halfhalt has not run on this NATS; start `halfhalt serve`, or check --server and --js-domain"
        ) from None
    except (ServiceUnavailableError, nats.errors.NoRespondersError):
        raise Unreachable("JetStream is not available; start nats-server with -js, or wait for a quorum") from None
    except (nats.errors.Error, TimeoutError) as error:
        raise Unreachable(
            f"JetStream did not answer ({error}); check whether NATS is frozen, overloaded or cut off"
        ) from None


@contextlib.asynccontextmanager
async def _consumer(client: Client, stream: str, timeout: float, **settings: Any) -> AsyncIterator[Consumer]:
    with explained():
        consumer = await add_consumer(
            client, stream, "reader", timeout, inactive_threshold=_ABANDONED_AFTER, **settings
        )
    try:
        yield consumer
    finally:
        await delete_consumer(client, stream, consumer.name)


class _Inbox:
    """Where pulls are answered. A wait for each message, as nats-py has it, would cost more than all else together."""

    def __init__(self, client: Client) -> None:
        self._client, self.subject = client, client.new_inbox()
        self._came: deque[Message | Msg] = deque()
        self._news = asyncio.Event()

    def put(self, subject: str, reply: bytes, data: bytes) -> None:
        with contextlib.suppress(ValueError):  # not from the stream
            sequence, _, stamp, _ = delivery_numbers(reply)
            self._came.append(Message(subject, data, sequence, stamp / 1e9))
            self._news.set()

    async def receive(self, message: Msg) -> None:
        if message.reply:
            self.put(message.subject, message.reply.encode(), message.data)
        else:
            self._came.append(message)
            self._news.set()

    async def get(self, patience: float) -> Message | Msg | None:
        """A stored message, or the server's word about a pull; None if nothing comes in time."""
        while not self._came and patience > 0:
            if self._client.is_closed:
                raise nats.errors.ConnectionClosedError
            self._news.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(patience, _CHECK_EVERY)):
                    await self._news.wait()
            patience -= _CHECK_EVERY
        return self._came.popleft() if self._came else None


@contextlib.asynccontextmanager
async def _inbox(client: Client) -> AsyncIterator[_Inbox]:
    inbox = _Inbox(client)
    subscription = await client.subscribe(inbox.subject, cb=inbox.receive)
    if isinstance(client, StreamClient):
        client.set_shortcut(subscription, inbox.put)
    try:
        yield inbox
    finally:
        if isinstance(client, StreamClient):
            client.set_shortcut(subscription, None)
        with contextlib.suppress(nats.errors.Error):
            await subscription.unsubscribe()


class _Puller:
    """Each pull gives the next messages, and whether the server then had no more."""

    def __init__(self, client: Client, stream: str, consumer: Consumer, inbox: _Inbox, timeout: float) -> None:
        self._client, self._inbox, self._timeout = client, inbox, timeout
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer.name}"
        self._batch = consumer.batch(_BATCH)

    async def all_there_is(self, **more: int) -> tuple[list[Message], bool]:
        request = {"batch": self._batch, "max_bytes": _BATCH_BYTES, "no_wait": True, **more}
        return await self._pull(request, _ASK_AGAIN_AFTER)

    async def next(self) -> tuple[list[Message], bool]:
        return await self._pull({"batch": 1, "expires": int(_WAIT * 1e9)}, _WAIT + self._timeout)

    async def _pull(self, request: dict[str, int], patience: float) -> tuple[list[Message], bool]:
        """The server's count of pending ones can be too high for a wildcard, and on a busy stream no pull is empty."""
        messages: list[Message] = []
        await self._ask(request)
        while len(messages) < request["batch"]:
            message = await self._inbox.get(patience)
            if message is None:
                if patience >= self._timeout / 2:
                    raise nats.errors.TimeoutError
                # With its count too high, nats-server 2.9 leaves a pull unanswered. It corrects the count for the next.
                patience *= 2
                await self._ask(request)
                continue
            if isinstance(message, Message):
                messages.append(message)
                continue
            status, description = ((message.headers or {}).get(name, "") for name in ("Status", "Description"))
            if description == "Batch Completed":  # from a newer server, about a pull that we have counted out
                continue
            if status == "503" and patience < self._timeout / 2:  # in a cluster, word of a new consumer may be late
                await asyncio.sleep(patience / 4)
                patience *= 2
                await self._ask(request)
                continue
            if "maxbytes" in description.lower():
                break
            if status not in ("404", "408"):
                raise Unreachable(f"NATS stopped the reading: {description or status}")
            if description != "Requests Pending":
                return messages, True
        return messages, False

    async def _ask(self, request: dict[str, int]) -> None:
        await self._client.publish(self._subject, json.dumps(request).encode(), reply=self._inbox.subject)
