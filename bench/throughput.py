"""Events that a processor judges per CPU second, beside readers of the same log that only decode it."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
import nats
from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub
from nats.aio.msg import Msg
from nats.js import api

from bench.backlog import Backlog
from bench.fleet import Fleet, store
from bench.memory import engine_after
from bench.rig import apart, running_broker
from bench.table import Effort, Row, main, micros, number
from halfhalt_processor.stream_names import EVENTS
from halfhalt_protocol.events import AnyEvent
from halfhalt_protocol.subjects import ALL_EVENTS

_BATCH = 512  # as the processor's


class _Batch(msgspec.Struct):
    emitter: str
    events: list[AnyEvent]


class Count:
    """Decodes messages, and takes the CPU time from the first to the last."""

    def __init__(self, events: int) -> None:
        self.cpu: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self._decode = msgspec.msgpack.Decoder(_Batch).decode
        self._left = events
        self._began = 0.0

    def read(self, data: bytes) -> None:
        self._began = self._began or time.process_time()
        self._left -= len(self._decode(data).events)
        if not self._left:
            self.cpu.set_result(time.process_time() - self._began)


async def faststream(url: str, count: Count) -> None:
    """At its quickest: no logging, validation, dependency injection or acknowledgements."""
    broker = NatsBroker(url, logger=None, apply_types=False)

    @broker.subscriber(
        ALL_EVENTS,
        stream=JStream(EVENTS, declare=False),
        pull_sub=PullSub(_BATCH, timeout=0.5),
        config=api.ConsumerConfig(ack_policy=api.AckPolicy.NONE),
        ack_policy=AckPolicy.MANUAL,
        no_reply=True,
    )
    async def handle(body: bytes) -> None:
        count.read(body)

    await broker.start()
    await count.cpu
    await broker.stop()


async def pull_loop(url: str, count: Count) -> None:
    async with await nats.connect(url) as client:
        config = api.ConsumerConfig(filter_subject=ALL_EVENTS, ack_policy=api.AckPolicy.NONE)
        consumer, inbox = await client.jetstream().add_consumer(EVENTS, config), client.new_inbox()
        pull = partial(client.publish, f"$JS.API.CONSUMER.MSG.NEXT.{EVENTS}.{consumer.name}", b"%d" % _BATCH, inbox)
        received = 0

        async def receive(message: Msg) -> None:
            nonlocal received
            count.read(message.data)
            received += 1
            if received % _BATCH == 0:
                await pull()

        await client.subscribe(inbox, cb=receive)
        await pull()
        await count.cpu


def read_with(reader: Callable[[str, Count], Awaitable[None]], url: str, events: int) -> tuple[float]:
    async def read() -> float:
        count = Count(events)
        await asyncio.wait_for(reader(url, count), 300)
        return count.cpu.result()

    return (asyncio.run(read()) / events,)


def judge(backlog: Backlog, policy: str) -> tuple[float]:
    """Decoding and the engine alone, with no broker."""
    gc.disable()  # a processor seldom collects, and has no such list of messages to walk
    began = time.process_time()
    engine_after(backlog.messages, policy)
    cpu = time.process_time() - began
    gc.enable()
    return (cpu / backlog.events,)


def measure(effort: Effort) -> list[Row]:
    backlog = Backlog(Fleet(live=effort.size(500, 20), steps=effort.size(40, 10)))
    with running_broker() as broker:
        store(broker.url, backlog.messages)
        one, (framework,), (floor,), two, (engine,), (without_loops,) = effort.interleave(
            3,
            backlog.drain,
            partial(apart, read_with, faststream, broker.url, backlog.events),
            partial(apart, read_with, pull_loop, broker.url, backlog.events),
            partial(backlog.drain, processors=2),
            partial(judge, backlog, ""),
            partial(judge, backlog, "[loop]\nenabled = false"),
        )
    cpu = one[0]
    name = f"Processor's events per CPU second, {backlog.events / len(backlog.messages):.1f} to a message"
    rate, lead = number(1 / cpu), framework / cpu
    parts = {
        "the loop detector": engine - without_loops,
        "decoding, the table of runs and the other detectors": without_loops,
        "reading from NATS, summaries, the ledger and snapshots": cpu - engine,
    }
    return [
        Row(name, rate, f"FastStream, decoding only: {number(1 / framework)}", lead, "3 or more", lead >= 3),
        Row("The same", rate, f"a bare pull loop, decoding only: {number(1 / floor)}", floor / cpu, "aim: 0.35"),
        Row("Processor's CPU per event", micros(cpu), f"the pull loop: {micros(floor)}", cpu / floor),
        *(Row(f"Of that: {part}", micros(spent), ratio=spent / floor) for part, spent in parts.items()),
        Row("Two processors, events per second", number(1 / two[1]), f"one: {number(1 / one[1])}", one[1] / two[1]),
        Row("Two processors, events per CPU second", number(1 / two[0]), f"one: {rate}", cpu / two[0]),
    ]


if __name__ == "__main__":
    main(measure)
