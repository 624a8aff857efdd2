"""An outage, closed-loop: what does a fleet of agents do to a service that fails, and how does it come back?

    python bench/breaker.py [--guard none pybreaker halfhalt] [--repeat 1] [--plot docs/breaker.png]

The agents run in several processes against a real HTTP service on loopback. Every figure but `finished` and
`cancelled` is taken from the service's own record of requests. Exits 1 if halfhalt misses a target.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import sys
import time
from asyncio.subprocess import PIPE
from bisect import bisect_left
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from statistics import median

import aiohttp
import pybreaker
from aiohttp import web

import halfhalt
from halfhalt_processor.local_broker import local_broker

GUARDS = {"none": "No guard", "pybreaker": "A breaker in each agent (pybreaker)", "halfhalt": "halfhalt"}
AGENTS, PROCESSES, PROCESSORS = 200, 4, 2
TASKS = 32  # for each agent: a thought of 0.5 to 1.5 s, then one request
SLOTS, SERVICE_TIME = 32, 0.1  # 320 requests a second; the agents need about 180
DOWN_AT, UP_AT = 10.0, 30.0
WARM_AT = 4.0
FULL_SPEED, SPIKE = 0.9, 1.25  # one second's requests, against the rate before the outage


async def with_retries(attempt: Callable[[], Awaitable[str]], chance: random.Random) -> str:
    """The back-off that model providers' clients use: from 0.5 s, doubling up to 8 s, less up to a quarter."""
    delay = 0.5
    while True:
        try:
            return await attempt()
        except (aiohttp.ClientError, pybreaker.CircuitBreakerError):
            await asyncio.sleep(delay * chance.uniform(0.75, 1))
            delay = min(2 * delay, 8)


async def agent(guard: str, fetch: Callable[[int], Awaitable[str]], seed: int) -> str:
    chance = random.Random(seed)
    breaker = pybreaker.CircuitBreaker(fail_max=3, reset_timeout=10)

    async def attempt() -> str:
        if guard == "pybreaker":
            with breaker.calling():
                return await fetch(page)
        return await run.acall("search", fetch, {"page": page})

    await asyncio.sleep(chance.random())
    try:
        # Without `connect`, these blocks only run hooks, and there are none.
        async with halfhalt.execution("reader") as run:
            for page in range(TASKS):
                async with run.step(model="model") as step:
                    await asyncio.sleep(chance.uniform(0.5, 1.5))
                    step.record(f"Read page {page}.")
                if not (await with_retries(attempt, chance)).startswith("Page"):
                    return "refused"
    except halfhalt.ExecutionCancelled:
        return "cancelled"
    return "finished"


async def work(guard: str, service: str, broker: str, seeds: range) -> None:
    if guard == "halfhalt":
        halfhalt.connect(broker)
    async with aiohttp.ClientSession(service, raise_for_status=True) as session:

        async def fetch(page: int) -> str:
            async with session.get(f"/{page}") as response:
                return await response.text()

        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        print(json.dumps(await asyncio.gather(*(agent(guard, fetch, seed) for seed in seeds))))


class Service:
    def __init__(self) -> None:
        self.began = 0.0
        self.busy = 0
        self.requests: list[tuple[float, str]] = []

    async def handle(self, request: web.Request) -> web.Response:
        now = time.monotonic() - self.began
        outcome = "down" if DOWN_AT <= now < UP_AT else "overloaded" if self.busy >= SLOTS else "ok"
        self.requests.append((now, outcome))
        if outcome != "ok":
            return web.Response(status=503)
        self.busy += 1
        await asyncio.sleep(SERVICE_TIME)
        self.busy -= 1
        return web.Response(text=f"Page {request.match_info['page']} of the results.")


@dataclass
class Result:
    requests: list[tuple[float, str]]
    agents: Counter[str]

    def rate(self, start: float, end: float, *outcomes: str) -> float:
        span = self.requests[bisect_left(self.requests, (start,)) : bisect_left(self.requests, (end,))]
        return sum(not outcomes or outcome in outcomes for _, outcome in span) / (end - start)

    def figures(self) -> dict[str, float]:
        usual = self.rate(WARM_AT, DOWN_AT)
        ends = [UP_AT + n / 10 for n in range(10, 250)]
        back = (end - UP_AT for end in ends if self.rate(end - 1, end, "ok") >= FULL_SPEED * usual)
        outcomes = Counter(outcome for _, outcome in self.requests)
        return {
            "usual rate": round(usual),
            "requests in outage": outcomes["down"],
            "s to full speed": round(next(back, float("inf")), 1),
            "peak after / usual": round(max(self.rate(end - 1, end) for end in ends) / usual, 2),
            "overloaded": outcomes["overloaded"],
            "finished": self.agents["finished"],
            "cancelled": self.agents["cancelled"],
        }


@contextlib.asynccontextmanager
async def python(*arguments: str, **pipes: int) -> AsyncIterator[asyncio.subprocess.Process]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NATS_", "HALFHALT_"))}
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, env=environment, **pipes)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def start_daemon(stack: contextlib.AsyncExitStack) -> str:
    url = (await stack.enter_async_context(local_broker())).url
    for _ in range(PROCESSORS):
        serve = python("-m", "halfhalt_processor", "serve", "-s", url, "--http", "127.0.0.1:0", stderr=PIPE)
        log = (await stack.enter_async_context(serve)).stderr
        while json.loads(await log.readline())["event"] != "ready":
            pass
        stack.callback(asyncio.create_task(log.read()).cancel)  # a full pipe would stop the processor
    return url


async def measure(guard: str, seed: int) -> Result:
    service = Service()
    app = web.Application()
    app.router.add_get("/{page}", service.handle)
    async with contextlib.AsyncExitStack() as stack:
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        broker = await start_daemon(stack) if guard == "halfhalt" else ""
        workers = []
        for n in range(PROCESSES):
            seeds = [seed * AGENTS + n, (seed + 1) * AGENTS, PROCESSES]
            job = json.dumps([guard, f"http://127.0.0.1:{runner.addresses[0][1]}", broker, seeds])
            workers.append(await stack.enter_async_context(python(__file__, "--work", job, stdin=PIPE, stdout=PIPE)))
            await workers[-1].stdout.readline()
        service.began = time.monotonic()
        async with asyncio.timeout(300):
            outputs = await asyncio.gather(*(worker.communicate(b"go\n") for worker in workers))
    return Result(service.requests, Counter(end for output, _ in outputs for end in json.loads(output)))


def missed(figures: dict[str, list[dict[str, float]]]) -> list[str]:
    """The targets that any run of halfhalt missed, against the best run of each other guard."""
    fewest = {guard: min(run["requests in outage"] for run in runs) for guard, runs in figures.items()}
    unguarded, per_agent = (fewest.get(guard, float("inf")) for guard in ("none", "pybreaker"))
    targets = {
        "10 times fewer requests than with no guard": lambda run: 10 * run["requests in outage"] <= unguarded,
        "fewer requests than with pybreaker": lambda run: run["requests in outage"] < per_agent,
        "every agent finishes": lambda run: run["finished"] == AGENTS,
        "full speed within 10 s": lambda run: run["s to full speed"] <= 10,
        "no second spike": lambda run: run["peak after / usual"] <= SPIKE,
    }
    return [name for name, met in targets.items() if not all(map(met, figures.get("halfhalt", [])))]


def plot(results: dict[str, Result], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.5 + 1.9 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), sharex=True, sharey=True, squeeze=False)[:, 0]
    seconds = range(50)
    for panel, (guard, result) in zip(panels, results.items(), strict=True):
        served, failed = (
            [result.rate(t, t + 1, *outcomes) for t in seconds] for outcomes in (["ok"], ["down", "overloaded"])
        )
        panel.axvspan(DOWN_AT, UP_AT, color="#e8e8e8", label="service down")
        panel.bar(seconds, served, 0.9, align="edge", color="#4c78a8", label="served")
        panel.bar(seconds, failed, 0.9, served, align="edge", color="#e45756", label="failed")
        title = f"{GUARDS[guard]}: {result.figures()['requests in outage']:,} requests during the outage"
        panel.set_title(title, loc="left", fontsize=11)
        panel.set(ylabel="requests a second", xlim=(0, len(seconds)))
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", frameon=False, ncols=3)
    panels[-1].set_xlabel("seconds")
    figure.savefig(path, dpi=120)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--guard", nargs="+", choices=GUARDS, default=list(GUARDS))
    parser.add_argument("--repeat", type=int, default=1, help="runs of each guard, each with its own seed")
    parser.add_argument("--plot", metavar="FILE", help="draw each guard's first run")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        guard, service, broker, seeds = json.loads(options.work)
        asyncio.run(work(guard, service, broker, range(*seeds)))
        return 0
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")

    results: dict[str, list[Result]] = {guard: [] for guard in options.guard}
    for seed in range(options.repeat):
        for guard, runs in results.items():
            runs.append(asyncio.run(measure(guard, seed)))
            print(f"{guard}: {runs[-1].figures()}, load {os.getloadavg()[0]:.1f}", file=sys.stderr, flush=True)
    figures = {guard: [run.figures() for run in runs] for guard, runs in results.items()}
    print(f"{'median (range)':20}", *(f"{guard:>22}" for guard in figures))
    for name in figures[options.guard[0]][0]:
        columns = ([run[name] for run in runs] for runs in figures.values())
        print(f"{name:20}", *(f"{f'{median(c):g} ({min(c):g} to {max(c):g})':>22}" for c in columns))
    if options.plot:
        plot({guard: runs[0] for guard, runs in results.items()}, options.plot)
    for target in (failures := missed(figures)):
        print(f"missed: {target}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
