"""Agents behind two gateways, while gateways, the processor and the broker are killed. All is on loopback."""

import asyncio
import itertools
import os
import re
import resource
from collections import Counter
from functools import partial
from pathlib import Path

import aiohttp
import pytest
from aiohttp.test_utils import TestServer

from tests.chaos.rig import patience
from tests.support.gateway import APIS, SEARCH, Agent, stuck
from tests.support.gateway_process import GatewayProcess
from tests.support.model import Call, Model, Reply

pytestmark = pytest.mark.timeout(400)

STEPS = 30
_serials = itertools.count()


def script(request):
    """A worker repeats one call at every second step, so a gateway that missed the others would see a loop."""
    if b"looper" in request.body:
        return stuck(request)
    done = request.body.count(b"Result of")
    if done >= STEPS:
        return Reply("Finished.")
    return Reply(calls=[SEARCH if done % 2 else Call("edit", {"file": f"{os.urandom(6).hex()}.py"})])


async def until(check, what):
    patient = patience()
    while not check():
        assert patient(), f"never came about: {what}"
        await asyncio.sleep(0.1)


class Fleet:
    """Agents that send each request to any of the gateways, and try again as an SDK does."""

    def __init__(self, rig, model, http, gateways):
        self.model, self.http, self.url = model, http, None
        self._random, self._gateways = rig.random, gateways
        self.ends = Counter()

    async def keep_going(self, kind, api):
        while True:
            urls = iter(lambda: self._random.choice(self._gateways).url, None)
            agent = Agent(self, api, f"{kind} {next(_serials)}", True, lambda args: f"Result of {args}.")
            agent.urls, era = urls, self.ends
            while (outcome := await self._step(agent)) == "called":  # a looper goes on until it is stopped
                pass
            if kind == "worker":
                assert (outcome, agent.sent[-1].count(b"Result of")) == ("answered", STEPS)
            era[kind] += 1

    async def _step(self, agent):
        while True:
            try:
                if (outcome := await agent.step()) == 503:
                    continue
            except aiohttp.ClientError:
                await asyncio.sleep(0.05)
                continue
            if b"worker" in agent.sent[-1]:
                assert agent.request.body == agent.sent[-1], "a healthy run was disturbed"
            return outcome


def start_gateway(rig, upstream, name, *arguments):
    rig.cleanup.callback((gateway := GatewayProcess(upstream, rig.folder / name, *arguments)).kill)
    return gateway.start()


async def test_no_fault_stops_a_worker_and_loops_are_stopped_again_after_each(rig):
    await asyncio.to_thread(rig.start_brokers, 1)
    await asyncio.to_thread(lambda: rig.start_processors(1, policy="max_cancels_per_minute = 1000"))
    model = Model(script, delay=0.1)
    async with TestServer(model.app) as server, aiohttp.ClientSession() as http, asyncio.TaskGroup() as tasks:
        upstream = str(server.make_url(""))
        gateways = [await asyncio.to_thread(start_gateway, rig, upstream, name, "-s", rig.url) for name in "ab"]
        fleet = Fleet(rig, model, http, gateways)
        agents = [tasks.create_task(fleet.keep_going(kind, api)) for kind in ("worker", "looper") for api in APIS]

        async def expect(*kinds):
            fleet.ends = Counter()  # only runs that begin from now on
            await until(lambda: all(fleet.ends[kind] for kind in kinds), f"the end of a new {' and '.join(kinds)}")
            rig.say(f"runs end: {dict(fleet.ends)}")

        await expect("worker", "looper")
        for victim in (gateways[0], *rig.processors, *rig.brokers.values()):
            victim.kill()
            rig.say(f"killed {victim.folder.name}")
            await expect("worker", *["looper"] * (victim in gateways))
            await asyncio.to_thread(partial(victim.start, ready=False) if victim in rig.processors else victim.start)
            await expect("worker", "looper")
        gateways[1].process.terminate()
        assert await asyncio.to_thread(gateways[1].process.wait) == 0
        await expect("worker", "looper")
        for agent in agents:
            agent.cancel()
    assert not [line for gateway in gateways for line in gateway.logs() if line["level"] == "error"]


def megabytes(gateway):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[1]) / 1024


async def test_memory_is_bounded_under_a_thousand_streams_and_readers_that_never_read(rig):
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    endless = (os.urandom(8192).hex() for _ in itertools.count())
    model = Model(lambda request: Reply(endless) if b"flood" in request.body else Reply(["So"] * 9, silent_after=4))
    connector = aiohttp.TCPConnector(limit=0)
    async with TestServer(model.app) as server, aiohttp.ClientSession(connector=connector) as http:
        gateway = await asyncio.to_thread(start_gateway, rig, str(server.make_url("")), "gateway")
        idle, replies = megabytes(gateway), []

        def post(number):
            words = f"{'flood' if number % 100 == 0 else 'wait'} {number}"
            body = {"stream": True, "messages": [{"role": "user", "content": words}], "padding": "x" * 100_000}
            return http.post(f"{gateway.url}/v1/chat/completions", json=body)

        for first in range(0, 1000, 20):
            replies += await asyncio.gather(*map(post, range(first, first + 20)))
        sent = 0
        while sent != (sent := sum(len(request.sent) for request in model.requests)):  # until the floods back up
            assert sent < 500e6
            await asyncio.sleep(2)
        rig.say(f"{idle:.0f} MiB when idle, and {megabytes(gateway):.0f} MiB with {sent >> 20} MiB sent")
        assert megabytes(gateway) - idle < 150
        assert not any(request.closed.is_set() for request in model.requests)

        for reply in replies:
            reply.close()
        await until(lambda: all(request.closed.is_set() for request in model.requests), "every upstream's close")
