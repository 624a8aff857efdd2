"""Throwaway pull consumers, made within whatever limits the server has."""

import asyncio
import contextlib
import datetime
import random
import secrets
from typing import Any, NamedTuple

import nats.errors
from nats.aio.client import Client
from nats.js.api import AckPolicy, ConsumerConfig
from nats.js.errors import APIError

from halfhalt_processor.connection import Crowded, ask_jetstream

_ASK_AGAIN_AFTER = 0.5
_TOO_MANY, _NO_TIER, _KEPT_TOO_LONG = 10026, 10120, 10153

_Config = dict[str, Any]


class Consumer(NamedTuple):
    name: str
    pending: int
    created: float
    """By the broker's clock."""
    max_batch: int | None
    """The most messages that one pull may ask for."""

    def batch(self, wanted: int) -> int:
        return min(wanted, self.max_batch or wanted)


async def add_consumer(client: Client, stream: str, purpose: str, timeout: float, **settings: Any) -> Consumer:
    """Raises Crowded if the stream has had all the consumers that it may have for the whole of `timeout`.

    A cluster may place a consumer on a frozen node, and then never answers. So an unanswered request is soon joined
    by another, and the first answer wins. The gaps double, since a server that is only slow must not be swamped.
    """
    config = ConsumerConfig(ack_policy=AckPolicy.NONE, num_replicas=1, mem_storage=True, **settings).as_dict()
    asked: dict[asyncio.Task[Consumer], tuple[str, _Config]] = {}
    failure: Exception = nats.errors.TimeoutError()
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout
    try:
        while loop.time() < deadline:
            name = f"halfhalt-{purpose}-{secrets.token_hex(6)}"
            asked[asyncio.create_task(_create(client, stream, config | {"name": name}, timeout))] = name, config
            gap = min(_ASK_AGAIN_AFTER * 2 ** (len(asked) - 1), deadline - loop.time())
            done, _ = await asyncio.wait(asked, timeout=max(gap, _ASK_AGAIN_AFTER), return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                _, refused = asked.pop(task)
                try:
                    return task.result()
                except APIError as error:
                    if error.err_code == _TOO_MANY:
                        failure = _crowded(stream)
                        await asyncio.sleep(random.uniform(0.02, 0.2))  # most readings are short
                    elif (config := await _given_way(client, stream, config, error, timeout)) == refused:
                        raise
        raise failure
    finally:
        for task in asked:
            task.cancel()
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
        for name, _ in asked.values():
            await delete_consumer(client, stream, name)


async def delete_consumer(client: Client, stream: str, name: str) -> None:
    with contextlib.suppress(nats.errors.Error):  # the server removes an abandoned consumer by itself
        await client.publish(f"$JS.API.CONSUMER.DELETE.{stream}.{name}", reply=client.new_inbox())


async def _given_way(client: Client, stream: str, config: _Config, error: APIError, timeout: float) -> _Config:
    """`config`, with the stream's own setting in place of one that was refused."""
    if error.err_code == _NO_TIER:
        info = await ask_jetstream(client, f"STREAM.INFO.{stream}", timeout)
        return config | {"num_replicas": info["config"]["num_replicas"]}
    if error.err_code == _KEPT_TOO_LONG:
        return config | {"inactive_threshold": 0}
    return config


async def _create(client: Client, stream: str, config: _Config, timeout: float) -> Consumer:
    request = ".".join(filter(None, ["CONSUMER.CREATE", stream, config["name"], config.get("filter_subject")]))
    info = await ask_jetstream(client, request, timeout, stream_name=stream, config=config)
    created = datetime.datetime.fromisoformat(info["created"]).timestamp()
    return Consumer(info["name"], info.get("num_pending", 0), created, info["config"].get("max_batch"))


def _crowded(stream: str) -> Crowded:
    return Crowded(
        f"the stream {stream} has all the consumers that NATS allows it; raise the account's max_consumers, "
        "to one for each processor and a few more for the CLI and the dashboard, or close a `tail`"
    )
