"""A process of agents under steady load. It writes what each run did to standard output, a JSON object a line.

Arguments: the broker's address, a name, a seed, and the kinds of run to keep going. When its input closes it begins no
more runs, waits for the open ones and for the broker's acknowledgements, and exits.
"""

import asyncio
import contextlib
import itertools
import json
import random
import sys
import time

import halfhalt
from halfhalt_protocol.events import ExecutionEvent, Progress, Receipt
from tests.chaos.witness import fold

WORDS = ["amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heath", "inlet", "kelp", "larch", "marsh"]
ledger = {}


def write(**line):
    sys.stdout.write(json.dumps(line) + "\n")
    sys.stdout.flush()


def note(event):
    entry = ledger[event.execution_id]
    entry["events"] += 1
    entry["steps"] += isinstance(event, halfhalt.StepStarted)
    entry["calls"] += isinstance(event, halfhalt.ToolStarted)
    entry["tokens"] += getattr(event, "input_tokens", 0)
    entry["folded"] = fold(entry["folded"], event)
    if isinstance(event, Progress):
        entry["digest"] = entry["folded"]
    elif isinstance(event, halfhalt.ExecutionEnded):
        skew = event.time - time.time_ns() / 1e9
        write(**ledger.pop(event.execution_id), status=event.status, cancelled_by=event.cancelled_by, skew=skew)


def begin(id, kind):
    ledger[id] = {"id": id, "kind": kind, "began": time.monotonic()}
    ledger[id] |= dict.fromkeys(("events", "steps", "calls", "tokens", "folded"), 0)
    return halfhalt.execution(kind, id=id, prompt=f"Task {id}", session_id="shared" if kind == "spender" else None)


def prose(rng, words=12):
    return " ".join(rng.choice(WORDS) + rng.choice(WORDS) for _ in range(words))


async def turn(run, rng, tool, args, result, *, think=0.2, took=0.05, kind=None):
    async def call(**_):
        await asyncio.sleep(took)
        return result

    async with run.step(model="model") as step:
        await asyncio.sleep(think * rng.uniform(0.5, 1.5))
        step.record(None, input_tokens=rng.randrange(1, 1_000_000))
    await run.acall(tool, call, args, kind=kind)


async def worker(run, rng):
    for _ in range(rng.randint(2, 8)):
        await turn(run, rng, "read", {"path": prose(rng, 2)}, prose(rng))


async def poller(run, rng):
    for _ in range(rng.randint(4, 8)):
        await turn(run, rng, "job_status", {"job": run.id}, "still running", kind="poll")
        await asyncio.sleep(1)
    await turn(run, rng, "job_status", {"job": run.id}, prose(rng), kind="poll")


async def flaky(run, rng):
    """Retries with back-off, which would look like a storm if a backlog's time of arrival counted."""

    async def fetch(page):
        raise ConnectionError("connection reset")

    await worker(run, rng)
    for attempt in range(rng.randint(1, 3)):
        with contextlib.suppress(ConnectionError):
            await run.acall("fetch", fetch, {"page": run.id})
        await asyncio.sleep(0.5 * 2**attempt)
    await run.acall("fetch", lambda page: prose(rng), {"page": run.id})


async def slow(run, rng):
    await turn(run, rng, "build", {"target": prose(rng, 1)}, prose(rng), took=rng.uniform(3, 7))


async def lead(run, rng):
    await turn(run, rng, "plan", {"goal": prose(rng, 2)}, prose(rng))
    await asyncio.gather(*(one_run(f"{run.id}.{n}", "worker", rng.random()) for n in range(2)))


async def looper(run, rng):
    while True:
        await turn(run, rng, "search", {"query": "needle"}, "no matches found", think=0.1, took=0)


async def doomed(run, rng):
    """Waits to be killed, with all that it did acknowledged."""
    await worker(run, rng)
    async with run.tool_call("wait", {}, kind="human"):
        run.progress("waiting")
        while not await asyncio.to_thread(halfhalt.flush):
            pass
        write(**ledger[run.id] | {"status": "lost"})
        await asyncio.Future()


KINDS = {kind.__name__: kind for kind in (worker, flaky, poller, slow, lead, looper, doomed)} | {"spender": worker}


async def one_run(id, kind, seed):
    try:
        async with begin(id, kind) as run:
            await KINDS[kind](run, random.Random(seed))
            run.progress("done")
    except halfhalt.ExecutionCancelled:
        await asyncio.sleep(0.5)


async def keep_going(name, kind, seed, closed):
    for number in itertools.count():
        if closed.done():
            return
        await one_run(f"{name}-{number}", kind, f"{seed} {name} {number}")


def skew_clock(seed):
    """The wall clock jumps by up to a day, forwards or back, every second."""
    real = time.time
    time.time = lambda: real() + random.Random(f"{seed} {int(real())}").uniform(-86400, 86400)


async def main(url, name, seed, *kinds):
    if name == "skewed":
        skew_clock(seed)
    halfhalt.connect(url, heartbeat=1)
    for kind in halfhalt.EVENTS:
        if issubclass(kind, ExecutionEvent):
            halfhalt.on(kind, note)
    halfhalt.on(Receipt, lambda receipt: write(receipt=receipt.id, run=receipt.execution_id))
    closed = asyncio.ensure_future(asyncio.to_thread(sys.stdin.read))
    closed.add_done_callback(lambda _: "doomed" in kinds and sys.exit())
    await asyncio.gather(*(keep_going(f"{name}-{kind}{n}", kind, seed, closed) for n, kind in enumerate(kinds)))
    while not await asyncio.to_thread(halfhalt.flush):
        pass


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
