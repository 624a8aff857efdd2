"""The demo's agents. Their models and tools are scripted; they use halfhalt as any agent would."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import halfhalt
from halfhalt_processor.demo.notes import Answered, tell

_THINKING = 0.3
_OUTAGE = 6.0
_POLL_EVERY = 2.0
_JOB_TAKES = 13.0
_HOSTS = 40


class Agent(NamedTuple):
    about: str
    work: Callable[[halfhalt.Execution], Awaitable[str]]


async def _think(run: halfhalt.Execution, seconds: float = _THINKING) -> list[str]:
    """One model call. Returns the nudges that the model was shown."""
    async with run.step(model="scripted") as step:
        await asyncio.sleep(seconds)
        step.record(input_tokens=1800, output_tokens=60)
    return step.nudges


async def _researcher(run: halfhalt.Execution) -> str:
    def search(query: str) -> dict[str, Any]:
        return {"hits": [], "request_id": secrets.token_hex(16)}  # so no two answers are quite the same

    for _ in range(40):
        if await _think(run):
            await run.acall("open_page", lambda url: "Revenue rose to 4.2M in Q3.", {"url": "/investors/q3"})
            return "read the nudge, tried another tool and found the answer"
        await run.acall("search", search, {"query": "acme q3 revenue"})
    return "gave up"


async def _coder(run: halfhalt.Execution) -> str:
    def shell(command: str) -> str:
        return f"[{time.strftime('%H:%M:%S')}] ModuleNotFoundError: No module named 'yaml'"

    for _ in range(40):
        await _think(run, 2 * _THINKING)
        await run.acall("shell", shell, {"command": "python build.py"})
    return "gave up"


async def _analyst(run: halfhalt.Execution) -> str:
    sales = {"Europe": "1.9M", "America": "2.3M"}
    found: dict[str, str] = {}

    def read_sales(region: str) -> str:
        return f"Sales in {region} came to {sales[region]}." if region in sales else "The sheet is empty."

    for region in [*sales, *["Asia"] * 40]:
        async with run.step(model="scripted") as step:
            await asyncio.sleep(2 * _THINKING)
            step.record(input_tokens=1800, output_tokens=60)
            _, is_last = step.nudges, step.final  # it reads every nudge, and heeds only the wrap-up
        if is_last:
            return f'returned its work: "{" ".join(found.values())} Left to do: {region}."'
        result = await run.acall("read_sales", read_sales, {"region": region})
        if region in sales:
            found[region] = result
    return "gave up"


async def _auditor(run: halfhalt.Execution) -> str:
    for number in range(1, _HOSTS + 1):
        async with run.step(model="scripted") as step:
            await asyncio.sleep(_THINKING)
            reply = (
                f"INTENDED: I have to check all {_HOSTS} hosts, and clean is the usual result." if step.nudges else None
            )
            step.record(reply, input_tokens=1800, output_tokens=60)
        if reply:
            tell(Answered(run.agent, reply))
        await run.acall("search_logs", lambda host: "No matches found.", {"host": f"web-{number}"})
    return f"checked all {_HOSTS} hosts"


async def _crawler(run: halfhalt.Execution) -> str:
    async def fetch(url: str) -> str:
        await asyncio.sleep(0.1 if "mirror" in url else 20)
        return "<html>Price list</html>"

    for url in ("https://shop.example/prices", "https://mirror.example/prices"):
        await _think(run)
        if (await run.acall("fetch", fetch, {"url": url})).startswith("<html>"):
            break
    return f"got the page from {url}"


class _Unavailable(Exception):
    status_code = 503


async def _billing(run: halfhalt.Execution) -> str:
    await _think(run, 2.0)
    back_at = time.monotonic() + _OUTAGE
    requests = 1
    async with run.tool_call("get_invoice", {"number": 1042}, dependency="billing-api") as call:
        while time.monotonic() < back_at:
            await asyncio.sleep(0.02)
            await run.aretry(_Unavailable("503 Service Unavailable"))
            requests += 1
        call.record({"number": 1042, "total": "120.00"})
    return f"got through a {_OUTAGE:.0f} s outage with {requests} requests"


async def _poller(run: halfhalt.Execution) -> str:
    done_at = time.monotonic() + _JOB_TAKES
    polls = 0

    def job_status(job: str) -> dict[str, str]:
        return {"job": job, "status": "done" if time.monotonic() > done_at else "running"}

    while True:
        await _think(run, 0.1)
        polls += 1
        if await run.acall("job_status", job_status, {"job": "export-7"}) == {"job": "export-7", "status": "done"}:
            return f"made the same call {polls} times, until its job was done"
        await asyncio.sleep(_POLL_EVERY)


AGENTS = {
    "researcher": Agent("repeats a search that finds nothing, but listens to advice", _researcher),
    "coder": Agent("reruns a failing command, whatever it is told", _coder),
    "analyst": Agent("gets stuck with its work half done, and obeys a wrap-up", _analyst),
    "auditor": Agent("sweeps many hosts and rightly finds nothing, and says so when asked", _auditor),
    "crawler": Agent("waits on a call that does not answer", _crawler),
    "billing": Agent("retries a failing service with no back-off", _billing),
    "poller": Agent("polls a slow job, which is repetitive and healthy", _poller),
}
