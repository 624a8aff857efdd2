"""The dashboard in Chromium while 10,000 runs are at work: `make bench-dashboard`."""

import os
import shutil
import time
from collections.abc import Callable
from statistics import median

from playwright.sync_api import Page, expect, sync_playwright

from bench import fleet
from bench.rig import beside, cpu_of, running_broker, running_processor
from tests.support.daemon import DaemonProcess

_RUNS = 10_000
_ROUNDS = 9
_WATCH_FOR = 20.0
_VIEWERS = 5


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
        print(f"| The processor with no viewer | {_effort(processor)} |")
        page = browser.new_page()
        print(f"| The first viewer's first table | {_timed(page, lambda: page.goto(processor.http), 'tbody tr')} ms |")
        expect(page.locator(".pager")).to_contain_text(f"of {_RUNS:,}")
        for name, times in _browse(page, processor.http).items():
            print(f"| {name} | {median(times)} ms, at worst {max(times)} ms |")
        for viewer in range(_VIEWERS):
            (browser.new_page() if viewer else page).goto(f"{processor.http}/#/runs?offset={50 * viewer}")
        print(f"| The processor with {_VIEWERS} viewers, each on another page of the table | {_effort(processor)} |")
    print(f"\n{_RUNS:,} runs, {rate:,.0f} events a second, {os.cpu_count()} cores. The load before was {load:.1f}.")


def _browse(page: Page, url: str) -> dict[str, list[int]]:
    times: dict[str, list[int]] = {}
    for round in range(_ROUNDS):
        id = f"{1000 * round + 1:016x}"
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
