"""The dashboard in the system's Chromium, with a real daemon and real agents."""

import contextlib
import itertools
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

import halfhalt

expect.set_options(timeout=15_000)


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.fail("needs Chromium: `apt install chromium`", pytrace=False)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page. An exception in it, a breach of the content policy or a request elsewhere fails the test."""
    faults = []
    with contextlib.ExitStack() as stack:

        def open_page(url, route="", **options):
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
            page.on("request", lambda sent: sent.url.removeprefix("blob:").startswith(url) or faults.append(sent.url))
            page.goto(f"{url}/#/{route}")
            return page

        yield open_page
    assert not faults


class Agents:
    """Each agent is a thread."""

    def __init__(self):
        self.over = threading.Event()
        self.threads = []
        self.nudges = []

    def start(self, agent, work=None, **options):
        """Returns the execution, once it has begun."""
        begun, runs = threading.Event(), []

        def main():
            ending = contextlib.suppress(halfhalt.ExecutionCancelled, halfhalt.Cancelled)
            with ending, halfhalt.execution(agent, **options) as run:
                runs.append(run)
                begun.set()
                (work or self.working)(run)

        self.threads.append(threading.Thread(target=main, daemon=True))
        self.threads[-1].start()
        assert begun.wait(30)
        return runs[0]

    def working(self, run, metered=True):
        for page in itertools.count():
            with run.step(model="scripted") as step:
                self.nudges += step.nudges
                if metered:
                    step.record(input_tokens=100, cost=0.001)
            run.call("read", lambda page: f"The text of page {page}: {'abcdefg'[page % 7] * page}", {"page": page})
            if self.over.wait(0.3):
                return

    def looping(self, times, tool="search", text="needle"):
        def work(run):
            for _ in range(times):
                with run.step(model="scripted"):
                    self.over.wait(0.1)
                run.call(tool, lambda query: f"No matches found for {query}.", {"query": text})
            self.over.wait()

        return work

    def hanging(self, run):
        with run.tool_call("fetch", {"url": "/prices"}):
            self.over.wait()


@pytest.fixture
def agents(nats_url):
    halfhalt.connect(nats_url, heartbeat=0.5)
    agents = Agents()
    yield agents
    agents.over.set()
    for thread in agents.threads:
        thread.join(5)
