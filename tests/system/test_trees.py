"""One tree in several processes, over a real broker and the daemon."""

import asyncio
import json
import subprocess
import sys

import nats
import pytest

import halfhalt
from tests.support.broker import wait_until

CHILD = """
import asyncio, json, sys
import halfhalt

async def main():
    async with halfhalt.execution("child", parent=json.loads(sys.argv[2])) as run:
        print("started", flush=True)
        await run.acall("wait", asyncio.sleep, {"delay": 100})

halfhalt.connect(sys.argv[1])
try:
    asyncio.run(main())
except halfhalt.ExecutionCancelled as cancelled:
    print("cancelled:", cancelled.reason)
"""


@pytest.fixture
def start_child(daemon):
    children = []

    def start(headers):
        command = [sys.executable, "-c", CHILD, daemon.url, json.dumps(headers)]
        children.append(child := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        assert child.stdout.readline() == "started\n"
        return child

    halfhalt.connect(daemon.url)
    yield start
    for child in children:
        child.kill()
        child.communicate()


def control(url, action, **fields):
    async def publish():
        client = await nats.connect(url)
        await client.request(f"halfhalt.control.{action}", json.dumps(fields).encode(), timeout=30)
        await client.close()

    asyncio.run(publish())


def ending(child):
    child.wait(30)
    return child.stdout.read().strip()


def test_an_operators_cancel_reaches_children_in_other_processes_also_later_ones(daemon, start_child):
    with halfhalt.execution("bystander"):
        bystander = start_child(halfhalt.inject())
    with pytest.raises(halfhalt.ExecutionCancelled, match="wrong task"), halfhalt.execution("lead") as run:
        headers = halfhalt.inject()
        running = start_child(headers)
        control(daemon.url, "cancel", execution_id=run.id, reason="wrong task")
        wait_until(lambda: run.cancelled)
    assert ending(running) == "cancelled: wrong task"
    assert ending(start_child(headers)) == "cancelled: wrong task"
    assert bystander.poll() is None


def test_an_agents_own_cancel_reaches_its_children_elsewhere(start_child):
    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("lead") as run:
        child = start_child(halfhalt.inject())
        run.cancel()
    assert ending(child).startswith("cancelled:")


def test_a_loop_is_stopped_across_a_kill_of_the_daemon_with_each_command_applied_once(daemon):
    halfhalt.connect(daemon.url, linger=0)
    findings, nudges = [], []
    halfhalt.on(halfhalt.LoopDetected, findings.append)

    def turn(run):
        with run.step() as step:
            nudges.extend(step.nudges)
        run.call("search", lambda query: "No results.", {"query": "acme"})
        assert halfhalt.flush(30)

    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("looper") as run:
        wait_until(lambda: turn(run) or nudges)
        daemon.restart()
        wait_until(lambda: turn(run))
    wait_until(lambda: any(line["action"] == "cancel" for line in daemon.logs("outcome")))
    assert len(nudges) == 2  # the second is the wrap-up
    assert len({finding.id for finding in findings}) == len(findings) == 3
    assert [line["action"] for line in daemon.logs("command")] == ["nudge", "block", "wrap_up", "cancel"]
