"""One breaker for agents in two processes, whose partitions belong to two processors."""

import asyncio
import subprocess
import sys

import msgspec
import nats
import pytest
from nats.js.errors import NotFoundError

from halfhalt_processor import summaries
from tests.support.broker import wait_until

POLICY = """
[breaker]
probe_every = "500ms"
release_over = "200ms"
[loop]
enabled = false
[retry_storm]
enabled = false
"""

# The service is down for as long as a file exists. Each request is a line of output.
AGENTS = """
import asyncio, os, sys
import halfhalt

def api():
    down = os.path.exists(sys.argv[2])
    print("failed" if down else "ok", flush=True)
    if down:
        raise ConnectionError("connection refused")

async def agent():
    async with halfhalt.execution("worker") as run:
        while True:
            try:
                return await run.acall("api", api)
            except ConnectionError:
                await asyncio.sleep(0.3)

async def main():
    await asyncio.gather(*(agent() for _ in range(15)))

halfhalt.on(halfhalt.Waiting, lambda event: event.on and print("held", flush=True))
halfhalt.connect(sys.argv[1], linger=0)
asyncio.run(main())
"""


def breakers(url):
    async def read():
        client = await nats.connect(url)
        try:
            message = await client.jetstream().get_last_msg(summaries.STREAM, summaries.partition_subject("fleet"))
            return msgspec.json.decode(message.data, type=summaries.PartitionSummary).breakers
        except NotFoundError:
            return []
        finally:
            await client.close()

    return asyncio.run(read())


@pytest.fixture
def start_agents(nats_url, tmp_path):
    started = []

    def start(down):
        output = tmp_path / f"agents-{len(started)}.txt"
        with output.open("w") as file:
            started.append(subprocess.Popen([sys.executable, "-c", AGENTS, nats_url, down], stdout=file))
        return started[-1], output

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_an_outage_holds_the_fleet_across_a_handover_and_every_agent_finishes(start_daemon, start_agents, tmp_path):
    daemons = [start_daemon(policy=POLICY), start_daemon(policy=POLICY)]
    wait_until(lambda: sorted(one.metric("partitions_owned") for one in daemons) == [8, 9])
    url = daemons[0].url
    (down := tmp_path / "down").touch()
    processes, outputs = zip(*(start_agents(down) for _ in range(2)), strict=True)

    def logs(event):
        return [line for one in daemons for line in one.logs(event)]

    def failed():
        return sum(output.read_text().count("failed") for output in outputs)

    def probes():
        return sum("may probe" in line["reason"] for line in logs("command"))

    (breaker,) = wait_until(lambda: [one for one in breakers(url) if one.state != "closed"])
    assert (breaker.namespace, breaker.dependency) == ("default", "api")
    assert breaker.executions >= 4 and "ConnectionError" in breaker.reason
    assert breaker.command_id in [line["id"] for line in wait_until(lambda: logs("command"))]

    wait_until(lambda: all(output.read_text().count("held") >= 15 for output in outputs))
    before = failed(), probes()
    owner = wait_until(lambda: next((one for one in daemons if one.metric("breakers")), None))
    assert owner.stop() == 0
    wait_until(lambda: probes() >= before[1] + 2)
    assert failed() - before[0] <= probes() - before[1] + 1

    down.unlink()
    assert [process.wait(60) for process in processes] == [0, 0]
    assert sum(output.read_text().count("ok") for output in outputs) == 30
    assert [line["kind"] for line in logs("finding") if line["detector"] == "breaker"] == ["outage"]
    assert {line["action"] for line in logs("command")} == {"throttle"}
