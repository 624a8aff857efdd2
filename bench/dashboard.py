"""The dashboard in Chromium while 10,000 runs are at work: `make bench-dashboard`."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable
from statistics import median

import aiohttp
from playwright.sync_api import Page, expect, sync_playwright

from bench import fleet
from bench.rig import beside, cpu_of, running_broker, running_processor
from halfhalt_processor.web.dashboard.reader import IDLE_AFTER
from tests.support.daemon import DaemonProcess

_RUNS = 10_000
_ROUNDS = 9
_WATCH_FOR = 20.0
_VIEWERS = 5
_ASK_EVERY = 1.5  # as in main.js


def measure(step_seconds: float) -> None:
    expect.set_options(timeout=60_000)
    load = os.getloadavg()[0]
    rate = _RUNS * fleet.EVENTS_PER_STEP / step_seconds
    with (
        running_broker() as broker,
        running_processor(broker) as processor,
        beside(fleet.load, broker.url, rate, "", _RUNS),
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        time.sleep(step_seconds + 10)
        print("| Measure | Result |\n|---|--:|")
        _row("The processor with no viewer", _effort(processor))
        page = browser.new_page()
        _row("The first viewer's first table, in a browser that has just started", _first_table(page, processor))
        expect(page.locator(".pager")).to_contain_text(f"of {_RUNS:,}")
        for name, times in _browse(page, processor.http).items():
            _row(name, f"{median(times)} ms, at worst {max(times)} ms")

        pages = [page, *(browser.new_page() for _ in range(_VIEWERS - 1))]
        for viewer, page in enumerate(pages):
            page.goto(f"{processor.http}/#/runs?offset={50 * viewer}")
        _row(f"The processor with {_VIEWERS} browsers on its cores, each on another page", _effort(processor))
        for page in pages:
            page.close()

        page = browser.new_page()  # it has a cache of its own, which is empty
        time.sleep(IDLE_AFTER)  # the processor forgets its table
        _row("The processor with no viewer again", _effort(processor))
        _row("The first viewer's first table, in a browser that is at rest", _first_table(page, processor))
        page.close()
        with beside(_view, processor.http):
            _row(f"The processor with the requests of {_VIEWERS} viewers, as from other machines", _effort(processor))
    print(f"\n{_RUNS:,} runs, {rate:,.0f} events a second, {os.cpu_count()} cores. The load before was {load:.1f}.")


def _row(name: str, result: str) -> None:
    print(f"| {name} | {result} |", flush=True)


def _first_table(page: Page, processor: DaemonProcess) -> str:
    return f"{_timed(page, lambda: page.goto(processor.http), 'tbody tr')} ms"


def _view(ready: Callable[[None], None], url: str) -> None:
    """Asks what the viewers' pages would, as often as they ever do, and draws nothing."""

    async def viewer(session: aiohttp.ClientSession, number: int) -> None:
        await asyncio.sleep(_ASK_EVERY * number / _VIEWERS)
        while True:
            for path in ("status", f"runs?offset={50 * number}&limit=50"):
                async with session.get(f"/api/v1/{path}") as response:
                    await response.read()
            await asyncio.sleep(_ASK_EVERY)

    async def viewers() -> None:
        async with aiohttp.ClientSession(url, raise_for_status=True) as session:
            ready(None)
            await asyncio.gather(*(viewer(session, number) for number in range(_VIEWERS)))

    asyncio.run(viewers())


def _browse(page: Page, url: str) -> dict[str, list[int]]:
    times: dict[str, list[int]] = {}
    for round in range(_ROUNDS):
        listed = page.request.get(f"{url}/api/v1/runs?offset={_RUNS // _ROUNDS * round}&limit=1").json()
        id = listed["runs"][0]["execution_id"]
        page.goto("about:blank")
        for name, act, shown in [
            ("Opening the table", lambda: page.goto(url), "tbody tr"),
            (
                "Filtering, with 200 ms of waiting for more keys",
                lambda id=id: page.fill("#search", id),
                "tr:only-child td",
            ),
            ("Opening a run", lambda: page.locator("tbody .name").dispatch_event("click"), ".lanes"),
        ]:
            time.sleep(1)
            times.setdefault(name, []).append(_timed(page, act, shown))
    return times


def _timed(page: Page, act: Callable[[], object], shown: str) -> int:
    began = time.monotonic()
    act()
    page.wait_for_function("shown => document.querySelector(shown)", arg=shown, timeout=60_000)
    return round(1000 * (time.monotonic() - began))


def _effort(processor: DaemonProcess) -> str:
    began, cpu, lags = time.monotonic(), cpu_of(processor), []
    while time.monotonic() - began < _WATCH_FOR:
        time.sleep(1)
        lags.append(processor.metric("lag_seconds"))
    share = (cpu_of(processor) - cpu) / (time.monotonic() - began)
    return f"{share:.0%} of a core, lag at worst {1000 * max(lags):.0f} ms"


if __name__ == "__main__":
    for seconds in (30.0, fleet.STEP_SECONDS):
        measure(seconds)
