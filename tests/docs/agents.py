"""The runs that the manual's examples talk about: a history of good ones, the troubled `run-7`, and `run-42`."""

import contextlib
import itertools
import threading
import time

import halfhalt


def read(run, page):
    with run.step(model="gpt-5") as step:
        step.record(f"Reading page {page}.", input_tokens=1000, output_tokens=50)
        step.nudges  # noqa: B018  # reading them is what confirms a nudge
    if not step.final:
        run.call("read", lambda page: f"The text of page {page}.", {"page": page})
    return step.final


def work():
    """An example may stop this run, and the next one needs it again."""
    while True:
        with contextlib.suppress(halfhalt.ExecutionCancelled), halfhalt.execution("researcher", id="run-42") as run:
            for page in itertools.count():
                if read(run, page):
                    break
                time.sleep(0.5)


def crawl():
    with contextlib.suppress(halfhalt.ExecutionCancelled), halfhalt.execution("crawler", id="run-7") as run:
        found = threading.Event()
        run.on(halfhalt.LoopDetected, lambda _: found.set())
        while not found.is_set():
            run.call("fetch", lambda url: "Not found.", {"url": "/report"})
            time.sleep(0.1)
        print("ready", flush=True)
        threading.Event().wait()


halfhalt.connect()
for _ in range(200):  # `calibrate` needs 199
    with halfhalt.execution("researcher") as good:
        read(good, 1)
threading.Thread(target=work).start()
assert halfhalt.flush(30)
crawl()
