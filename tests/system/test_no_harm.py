"""Real agents and a real daemon: a job that is run again, a process that starts in an outage, a lost store."""

import asyncio
import json
import re
import shutil
import subprocess
import sys

import nats
import pytest

import halfhalt
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.log import Tick
from tests.processor.cli.rig import Cli, search, until_cancelled
from tests.support.broker import wait_until

ONE_CALL = """
import sys
import halfhalt

halfhalt.connect(sys.argv[1])
with halfhalt.execution("short", max_wait=0) as run:
    try:
        print(run.call("limited-api", lambda: "sent"))
    except halfhalt.Throttled:
        print("held")
"""


@pytest.fixture(autouse=True)
def _disconnect():
    yield
    halfhalt.disconnect()


def mended_job():
    with halfhalt.execution("report", id="nightly-report") as run:
        for page in range(5):
            with halfhalt.execution("part", id="part") as part:
                part.call("read", lambda page: f"The text of page {page}.", {"page": page})
        yield run


def test_a_job_that_was_cancelled_runs_again_under_its_id_in_process():
    halfhalt.local()
    until_cancelled("report", "nightly-report")
    assert [run.cancelled for run in mended_job()] == [False]


def test_a_job_that_was_cancelled_runs_again_under_its_id(daemon):
    cli = Cli(daemon.url)
    halfhalt.connect(daemon.url)
    until_cancelled("report", "nightly-report")
    cli.until("commands", "--cancels", has="went on after its wrap-up")
    assert "late descendants: 1" in wait_until(lambda: "No block" in (said := cli("commands").output) and said)
    for run in mended_job():
        cli.sees("nightly-report")
        cli("nudge", "nightly-report", "-f", "-t", "hello")  # whatever was sent at its start has come by now
        assert not run.cancelled and search(run) == "Nothing."
    assert "the cancel on" in cli("release", "nightly-report", "-f").stdout


def test_a_process_that_starts_while_the_breaker_is_open_sends_nothing(daemon):
    class Limited(Exception):
        status_code, retry_after = 429, 200

    def api():
        raise Limited("Too Many Requests")

    def is_held():
        with halfhalt.execution("worker", max_wait=0) as run:
            try:
                run.call("limited-api", api)
            except (Limited, halfhalt.Throttled) as error:
                return isinstance(error, halfhalt.Throttled)

    halfhalt.connect(daemon.url)
    wait_until(is_held)

    def one_call():
        return subprocess.run([sys.executable, "-c", ONE_CALL, daemon.url], capture_output=True, text=True).stdout

    # On a loaded machine, the answer may take longer than a new process waits for it.
    assert any("held" in one_call() for _ in range(5))


def test_after_the_store_is_lost_a_cancel_is_not_taken_for_an_earlier_command(broker, start_daemon):
    daemon, cli = start_daemon("--tick", "1s"), Cli(broker.url)
    halfhalt.connect(broker.url, heartbeat=3600)
    pages = iter(range(10**6))

    def give(action, run, sequence, **fields):
        """Store an order under this very sequence, once the run is known."""
        wait_until(
            lambda: (
                run.call("read", lambda page: f"Page {page}", {"page": next(pages)})
                and run.id in cli("ps", "-q").stdout
            )
        )
        halfhalt.flush(30)
        daemon.freeze()  # or its ticks would race for the sequence
        assert order_at(broker.url, sequence, action, execution_id=run.id, **fields)
        daemon.thaw()

    with pytest.raises(halfhalt.ExecutionCancelled, match="enough"), halfhalt.execution("worker") as run:
        give("nudge", run, 1000, text="hurry")
        wait_until(run.take_nudges)
        daemon.kill()
        broker.kill()
        shutil.rmtree(broker.folder)
        broker.start()
        daemon.start()
        give("cancel", run, 1000, reason="enough")
        wait_until(lambda: run.cancelled)
    assert re.search(r"c1000 .*cancel .*applied", cli.until("commands", "--since", "1h", has="applied"))


def order_at(url, sequence, action, **fields):
    async def give():
        client = await nats.connect(url)
        try:
            js = client.jetstream(timeout=30)
            last = 0
            while last < sequence - 1:
                last = (await js.publish(subjects.internal("0"), codec.encode_entry(Tick()))).seq
            return (await js.publish(subjects.control(action), json.dumps(fields).encode())).seq == sequence
        finally:
            await client.close()

    return asyncio.run(give())
