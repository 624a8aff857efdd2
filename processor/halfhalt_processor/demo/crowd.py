"""The fleet behind `halfhalt demo --dashboard`: `python -m halfhalt_processor.demo.crowd URL [doomed]`.

These agents are slower than the short demo's and start again for ever, so there is time to look and to act.
"""

import asyncio
import contextlib
import logging
import os
import random
import secrets
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import halfhalt

POLICY = """
lost_after = "10s"
stall.report_after = "8s"
stall.interrupt_after = "50s"

[[rule]]
agent = "summariser"
budget.cost = 0.25
"""
SHORTENED = "To save you the wait, a stall is reported after 8 s and interrupted after 50 s."
_OUTAGE_EVERY, _OUTAGE_LASTS = 90.0, 50.0
_BEGAN = time.monotonic()
_TOPICS = ("refund", "invoice", "login", "shipping", "warranty", "export", "upgrade", "password", "coupon", "address")

_Work = Callable[[halfhalt.Execution], Awaitable[str]]


class _Told(NamedTuple):
    nudges: list[str]
    final: bool


class _Unavailable(Exception):
    status_code = 503


async def _think(run: halfhalt.Execution, seconds: float = 2.0, tokens: int = 2400) -> _Told:
    async with run.step(model="scripted") as step:
        await asyncio.sleep(seconds * random.uniform(0.7, 1.3))
        tokens += random.randrange(900)
        step.record(input_tokens=tokens, output_tokens=90, cost=tokens * 3e-6)
    return _Told(step.nudges, step.final)


async def _use(run: halfhalt.Execution, name: str, result: object, takes: float = 0.8, /, **args: Any) -> None:
    async def tool(**_: Any) -> object:
        await asyncio.sleep(takes * random.uniform(0.7, 1.3))
        return result

    await run.acall(name, tool, args)


async def _support(run: halfhalt.Execution) -> str:
    for topic in random.sample(_TOPICS, random.randint(4, 10)):
        await _think(run)
        tool = random.choice(("search_docs", "read_ticket", "query_orders"))
        await _use(run, tool, f"Found the {topic} rules, and two earlier cases about {topic}.", 2.0, topic=topic)
    return "Answered the customer."


async def _coder(run: halfhalt.Execution) -> str:
    for path, text in (("build.py", "import yaml, pathlib"), ("ci.toml", "steps = ['python build.py']")):
        await _think(run, 0.8)
        await _use(run, "read_file", text, 0.3, path=path)
    for attempt in range(40):
        await _think(run, 0.8 if attempt < 4 else 4.0)
        await _use(run, "shell", "ModuleNotFoundError: No module named 'yaml'", command="python build.py")
    return "Gave up."


async def _researcher(run: halfhalt.Execution) -> str:
    for _ in range(40):
        if (await _think(run, 1.2)).nudges:
            break
        await _use(run, "search", {"hits": [], "request_id": secrets.token_hex(16)}, query="acme q3 revenue")
    for page, text in (("investors", "Reports by quarter."), ("investors/q3", "Revenue rose to 4.2M in Q3.")):
        await _use(run, "open_page", text, 1.5, url=f"https://acme.example/{page}")
        await _think(run)
    return "Revenue was 4.2M."


async def _crawler(run: halfhalt.Execution) -> str:
    for host, takes in (("news", 0.6), ("shop", 600.0), ("mirror", 0.6)):
        await _think(run, 0.8)
        await _use(run, "fetch", f"<html>Prices from the {host}</html>", takes, url=f"https://{host}.example/prices")
    return "Got the price list from the mirror."


async def _writer(run: halfhalt.Execution) -> str:
    for section in ("Summary", "Market", "Pricing", "Risks", "Outlook"):
        await _think(run, 3.5, 5000)
        await _use(run, "write_section", f"Wrote the section {section}.", 1.2, title=section)
    return "The draft is ready."


async def _planner(run: halfhalt.Execution) -> str:
    await _think(run, 1.5)
    async with asyncio.TaskGroup() as group:
        for agent in ("researcher", "coder", "crawler", "writer"):
            group.create_task(_once(agent))
            await asyncio.sleep(0.7)
    await _think(run, 3.0)
    return "Sent the report."


async def _billing(run: halfhalt.Execution) -> str:
    await _think(run)
    back_at = time.monotonic() + 25
    async with run.tool_call("get_invoice", {"number": 1042}, dependency="billing-api") as call:
        while time.monotonic() < back_at:
            await asyncio.sleep(0.05)
            await run.aretry(_Unavailable("503 Service Unavailable"))
        call.record({"number": 1042, "total": "120.00"})
    return "Sent the invoice."


async def _checkout(run: halfhalt.Execution) -> str:
    """Each backs off, and is no trouble alone. Together they open the breaker."""
    for item in random.sample(_TOPICS, 5):
        await _think(run, 1.5)
        async with run.tool_call("charge_card", {"for": item}, dependency="payments-api") as call:
            delay = 0.3
            while (time.monotonic() - _BEGAN) % _OUTAGE_EVERY < _OUTAGE_LASTS:
                await asyncio.sleep(delay)
                await run.aretry(_Unavailable("503 Service Unavailable"))
                delay = min(1.6 * delay, 3.0)
            call.record(f"Charged for the {item}.")
    return "The order is paid."


async def _poller(run: halfhalt.Execution) -> str:
    for state in ["running"] * 14 + ["done"]:
        await _think(run, 0.4)
        await _use(run, "job_status", {"job": "export-7", "status": state}, 0.2, job="export-7")
        await asyncio.sleep(4)
    return "The export is done."


async def _approver(run: halfhalt.Execution) -> str:
    await _think(run)
    async with run.waiting("Refund 240.00 to the customer?"):
        await asyncio.sleep(70)
    run.user_message("Yes, go ahead.")
    await _use(run, "refund", "Refunded 240.00.", amount="240.00")
    return "Refunded."


async def _summariser(run: halfhalt.Execution) -> str:
    for done, topic in enumerate(_TOPICS):
        if (await _think(run, 2.5, 14_000)).final:
            return f"Summarised the calls about {', '.join(_TOPICS[:done])}. Left to do: {', '.join(_TOPICS[done:])}."
        await _use(run, "read_file", f"All that was said about {topic}.", path=f"calls/{topic}.txt")
    return "Summarised."


async def _indexer(run: halfhalt.Execution) -> str:
    await _think(run, 1.0)
    async with run.tool_call("build_index", {"shard": 3}):
        await asyncio.to_thread(halfhalt.flush)
        os._exit(0)  # as if it had run out of memory


_CAST: dict[str, tuple[int, _Work, str]] = {
    "support": (5, _support, "Answer the customer's ticket."),
    "checkout": (6, _checkout, "Take payment for the order."),
    "planner": (1, _planner, "Write the quarterly report on Acme."),
    "coder": (1, _coder, "Make the build pass."),
    "researcher": (0, _researcher, "Find Acme's revenue for Q3."),
    "crawler": (0, _crawler, "Collect Acme's prices."),
    "writer": (0, _writer, "Draft the report."),
    "billing": (1, _billing, "Send invoice 1042."),
    "poller": (1, _poller, "Wait for the export."),
    "approver": (1, _approver, "Refund the order, once a person agrees."),
    "summariser": (1, _summariser, "Summarise last week's calls."),
    "indexer": (0, _indexer, "Rebuild the search index."),
}
"""How many of each run at the top, what they do, and their prompt."""


async def _once(agent: str) -> None:
    _, work, prompt = _CAST[agent]
    labels = {"region": random.choice(("eu", "us"))}
    with contextlib.suppress(halfhalt.ExecutionCancelled, halfhalt.ToolBlocked, halfhalt.ToolInterrupted):
        async with halfhalt.execution(agent, prompt=prompt, labels=labels) as run:
            run.record(await work(run))


async def _for_ever(agent: str) -> None:
    while True:
        await _once(agent)
        await asyncio.sleep(random.uniform(2, 8))


async def _everyone() -> None:
    await asyncio.gather(*(_for_ever(agent) for agent, (count, _, _) in _CAST.items() for _ in range(count)))


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def main(url: str, doomed: str = "") -> None:
    logging.getLogger("halfhalt").setLevel(logging.ERROR)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    halfhalt.connect(url, heartbeat=1.0)
    asyncio.run(_once("indexer") if doomed else _everyone())


if __name__ == "__main__":
    main(*sys.argv[1:])
