"""From the event that gives a loop away to the nudge in force in the agent, while a fleet keeps the processor busy."""

import asyncio
import time
from collections.abc import Callable
from random import Random
from statistics import median, quantiles

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg

import halfhalt
from bench.calls import Call, calls
from bench.fleet import load
from bench.rig import beside, running_broker, running_processor
from bench.table import Effort, Row, main, millis

_RATE = 2000  # events a second
_PROBES_PER_SECOND = 20
_BETWEEN_CALLS = 0.3  # longer than the linger, so that each call waits it out
_MOST_CALLS = 200
_ECHO = "bench.echo"
_BAR = 0.1


async def probe(call: Call) -> float:
    """Repeat a call until a nudge comes. The time runs from the end of the call that the finding names."""
    receipts: list[halfhalt.Receipt] = []
    findings: list[halfhalt.LoopDetected] = []
    ends: list[halfhalt.ToolCompleted] = []
    async with halfhalt.execution("probe") as run:
        run.on(halfhalt.Receipt, receipts.append)
        run.on(halfhalt.LoopDetected, findings.append)
        run.on(halfhalt.ToolCompleted, ends.append)
        while len(receipts) < 2:  # one for the finding, one for the command
            assert len(ends) < _MOST_CALLS, "no nudge came"
            await run.acall(call.tool, lambda **_: call.result, call.args)
            await asyncio.sleep(_BETWEEN_CALLS)
        assert run.take_nudges(), f"the nudge was {receipts[1].status}; is the machine too busy for the processor?"
    trigger = next(end for end in ends if end.tool_call_id == findings[0].evidence[0].tool_call_id)
    return receipts[1].mono - trigger.mono


async def round_trip(client: Client) -> float:
    began = time.monotonic()
    await client.request(_ECHO, bytes(500), timeout=60)
    return time.monotonic() - began


async def sample(url: str, count: int) -> tuple[list[float], list[float]]:
    chance, probes, trips = Random(0), [], []
    async with await nats.connect(url) as client, asyncio.TaskGroup() as group:
        for call in calls(count):
            probes.append(group.create_task(probe(call)))
            await asyncio.sleep(chance.expovariate(_PROBES_PER_SECOND))
            trips.append(await round_trip(client))
    return [task.result() for task in probes], trips


def echo(ready: Callable[[None], None], url: str) -> None:
    async def answer(message: Msg) -> None:
        await message.respond(message.data)

    async def serve() -> None:
        client = await nats.connect(url)
        await client.subscribe(_ECHO, cb=answer)
        await client.flush()
        ready(None)
        await asyncio.Event().wait()

    asyncio.run(serve())


def measure(effort: Effort) -> list[Row]:
    count, rate = effort.size(600, 3), effort.size(_RATE, 50)
    with running_broker() as broker, running_processor(broker) as processor, beside(echo, broker.url):
        halfhalt.connect(broker.url)
        with beside(load, broker.url, rate):
            began, before = time.monotonic(), processor.metric("events_total")
            ours, trips = asyncio.run(sample(broker.url, count))
            reached = (processor.metric("events_total") - before) / (time.monotonic() - began)
        halfhalt.disconnect()
    p99, trip_p99 = (quantiles(times, n=100, method="inclusive")[-1] for times in (ours, trips))
    name = f"From event to command in force, at {reached:,.0f} events/s, with the 50 ms linger: p99"
    trip = "a bare NATS round trip"
    return [
        Row(name, millis(p99), f"{trip}: {millis(trip_p99)}", bar="under 100 ms", holds=p99 < _BAR),
        Row("The same: median", millis(median(ours)), f"{trip}: {millis(median(trips))}"),
    ]


if __name__ == "__main__":
    main(measure)
