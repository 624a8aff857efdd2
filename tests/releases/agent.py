"""Scripted agents that use only what the first release had. `python agent.py KIND ID` prints how the run went."""

import asyncio
import itertools
import json
import sys
import time

import halfhalt


async def looping(run, seen):
    async def build(target):
        return "make: nothing to be done for 'all'"

    for _ in range(200):
        await think(run, seen)
        seen["results"].append(await run.acall("build", build, {"target": "all"}))


async def working(run, seen, pages=range(30)):
    async def fetch(page):
        return f"chapter {page}: " + " ".join(chr(97 + int(digit)) * 5 for digit in str(page * 7919))

    for page in pages:
        await think(run, seen)
        seen["results"].append(await run.acall("fetch", fetch, {"page": page}))


async def endless(run, seen):
    await working(run, seen, itertools.count())


async def hanging(run, seen):
    await think(run, seen)
    try:
        async with run.tool_call("download", {"url": "a.example"}, deadline=0.5):
            await asyncio.sleep(60)
    except halfhalt.ToolInterrupted:
        seen["results"].append("interrupted")


async def think(run, seen):
    async with run.step(model="scripted") as step:
        now = time.monotonic()
        seen["longest_gap"], seen["at"] = max(seen["longest_gap"], now - seen.get("at", now)), now
        seen["nudges"] += step.nudges
        await asyncio.sleep(0.1)
        step.record("", input_tokens=100, output_tokens=10)


async def main(kind, id):
    seen = {"nudges": [], "results": [], "longest_gap": 0.0, "ended": "completed"}
    try:
        async with halfhalt.execution(kind, id=id, prompt="Do the job.") as run:
            await globals()[kind](run, seen)
    except halfhalt.ExecutionCancelled as cancelled:
        seen |= {"ended": "cancelled", "reason": cancelled.reason}
    print(json.dumps(seen))


if __name__ == "__main__":
    halfhalt.connect()
    asyncio.run(main(*sys.argv[1:]))
