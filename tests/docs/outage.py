"""Agents that fail on `payments-api` until its breaker opens."""

import contextlib
import threading
import time

import halfhalt


def refund():
    raise ConnectionError("connection refused")


def keep_trying():
    with halfhalt.execution("billing", max_wait=0) as run, contextlib.suppress(halfhalt.Throttled):
        while True:
            with contextlib.suppress(ConnectionError):
                run.call("refund", refund, dependency="payments-api")
            time.sleep(1.5)  # too slow for a retry storm, so only the breaker throttles it
    print("open", flush=True)


halfhalt.connect()
for _ in range(10):
    threading.Thread(target=keep_trying).start()
threading.Event().wait()
