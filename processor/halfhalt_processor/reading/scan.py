"""Reads part of a stream through a throwaway consumer."""

import contextlib
import datetime
import secrets
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NamedTuple

import nats.errors
from nats.aio.client import Client
from nats.aio.subscription import Subscription
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy
from nats.js.errors import NotFoundError, ServiceUnavailableError

from halfhalt_processor.connection import SetupError, Unreachable, delivery_numbers, heeding_cancel

_BATCH = 1000
_WAIT = 2.0
_ALL_THERE_IS = b'{"batch":%d,"max_bytes":%d,"no_wait":true}' % (_BATCH, 8 * 1024 * 1024)
_LOOK_AGAIN = _ALL_THERE_IS.replace(b"}", b',"expires":%d}' % 0.1e9)  # with an expiry, it does not go by its count
_NEXT = b'{"batch":1,"expires":%d}' % (_WAIT * 1e9)
_ASK_AGAIN_AFTER = 0.2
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
            # word if a message arrives just as it expires.
            if not (follow and answered and client.is_connected):
                raise


def _after(sequence: int) -> dict[str, Any]:
    return {"deliver_policy": DeliverPolicy.BY_START_SEQUENCE, "opt_start_seq": sequence + 1}


async def _read(
    client: Client, stream: str, subject: str, start: dict[str, Any], follow: bool, timeout: float
) -> AsyncGenerator[list[Message], None]:
    consumer = await _add_consumer(client, stream, timeout, filter_subject=subject, **start)
    name, promised = consumer.name, bool(consumer.num_pending)
    subscription = await client.subscribe(client.new_inbox())
    request = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{name}"
    caught_up = False
    try:
        while True:
            pull = _NEXT if caught_up else _ALL_THERE_IS
            messages, caught_up = await _pull(client, request, subscription, pull, timeout)
            if promised and caught_up and not messages:  # 2.15 may say so wrongly while keys are being overwritten
                messages, caught_up = await _pull(client, request, subscription, _LOOK_AGAIN, timeout)
            promised = False
            if messages:
                yield messages
            if caught_up and not follow:
                return
            if caught_up:
                yield []
    except nats.errors.Error as error:
        raise Unreachable(f"NATS stopped answering ({error})") from None
    finally:
        with contextlib.suppress(nats.errors.Error):  # the server removes an abandoned consumer by itself
            await subscription.unsubscribe()
            await _delete_consumer(client, stream, name)


async def read_all(client: Client, stream: str, subject: str, since: float | None = None) -> list[Message]:
    return [message async for messages in scan(client, stream, subject, since=since) for message in messages]


async def broker_time(client: Client, stream: str) -> float:
    """Now, on the clock that stamps `stream`. A new consumer's birth is the one reading that every server gives."""
    info = await _add_consumer(client, stream, 5.0, deliver_policy=DeliverPolicy.NEW)
    await _delete_consumer(client, stream, info.name)
    return info.created.timestamp()


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns the errors of a JetStream request into ours, which name the fix."""
    try:
        yield
    except NotFoundError:
        raise SetupError("halfhalt has not run on this NATS; start `halfhalt serve`, or check --server") from None
    except (ServiceUnavailableError, nats.errors.NoRespondersError):
        raise Unreachable("JetStream is not available; start nats-server with -js, or wait for a quorum") from None
    except (nats.errors.Error, TimeoutError) as error:
        raise Unreachable(f"JetStream did not answer ({error}); check this user's permissions") from None


async def _add_consumer(client: Client, stream: str, timeout: float, **settings: Any) -> ConsumerInfo:
    config = ConsumerConfig(
        name=f"halfhalt-reader-{secrets.token_hex(6)}",
        ack_policy=AckPolicy.NONE,
        inactive_threshold=_ABANDONED_AFTER,
        num_replicas=1,
        mem_storage=True,
        **settings,
    )
    with explained():
        return await client.jetstream(timeout=timeout).add_consumer(stream, config)


async def _delete_consumer(client: Client, stream: str, name: str) -> None:
    await client.publish(f"$JS.API.CONSUMER.DELETE.{stream}.{name}", reply=client.new_inbox())


async def _pull(
    client: Client, request: str, inbox: Subscription, pull: bytes, timeout: float
) -> tuple[list[Message], bool]:
    """The next messages, and whether the server then had no more.

    Its count of pending ones can be too high for a wildcard, and on a busy stream no pull is ever empty.
    """
    batch, patience = (1, _WAIT + timeout) if pull is _NEXT else (_BATCH, _ASK_AGAIN_AFTER)
    messages: list[Message] = []
    await client.publish(request, pull, reply=inbox.subject)
    while len(messages) < batch:
        try:
            message = await heeding_cancel(inbox.next_msg(patience))
        except nats.errors.TimeoutError:
            if patience >= timeout / 2:
                raise
            # With its count too high, nats-server 2.9 leaves a pull unanswered. It corrects the count for the next.
            patience *= 2
            await client.publish(request, pull, reply=inbox.subject)
            continue
        if message.reply:
            sequence, _, stamp, _ = delivery_numbers(message.reply.encode())
            messages.append(Message(message.subject, message.data, sequence, stamp / 1e9))
            continue
        status, description = ((message.headers or {}).get(name, "") for name in ("Status", "Description"))
        if description == "Batch Completed":  # from a newer server, about a pull that we have counted out
            continue
        if "maxbytes" in description.lower():
            break
        if status not in ("404", "408"):
            raise Unreachable(f"NATS stopped the reading: {description or status}")
        if description != "Requests Pending":
            return messages, True
    return messages, False
