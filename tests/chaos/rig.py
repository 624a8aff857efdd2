"""Brokers, processors and agents as real processes, and ways to hurt them."""

import asyncio
import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import time

import nats.errors

from halfhalt._transports.access import Access
from halfhalt_processor import stream_names
from halfhalt_processor.connection import Unreachable, close_connection, open_connection
from halfhalt_processor.reading.scan import scan
from tests.chaos.proxy import Proxy
from tests.support.broker import Broker
from tests.support.daemon import DaemonProcess

SEED = os.environ.get("CHAOS_SEED", "1")
TIME_LIMIT = 600  # seconds, for the whole suite
PATIENCE = 100  # seconds; only a fleet that has stopped for good runs out of it
MIX = ("worker", "flaky", "poller", "slow", "lead", "looper", "looper")
POLICY = """
max_cancels_per_minute = 1000
wrap_up = false  # the loopers never answer, and the ledger matches each end with one command
lost_after = "10s"
stall.report_after = "45s"  # under the minute of a cut link, so that silence taken for a hung call would show
stall.interrupt_after = "45s"
"""
_ENDS_AT = time.monotonic() + TIME_LIMIT


def time_left():
    return _ENDS_AT - time.monotonic()


def patience():
    """Returns a function that tells whether there is any left."""
    deadline = min(time.monotonic() + PATIENCE, _ENDS_AT)
    return lambda: time.monotonic() < deadline


def eventually(check, what):
    patient = patience()
    while not (value := check()):
        assert patient(), f"never came about: {what}"
        time.sleep(0.25)
    return value


def lasting_port():
    """One below the range that the system hands out, so that nothing takes it while its server is down."""
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", random.randrange(20000, 32000))) as probe:
            return probe.getsockname()[1]


class Agents:
    """One process of agent.py."""

    def __init__(self, folder, url, name, kinds):
        self.name = name
        self._output, self.log = folder / f"{name}.jsonl", folder / f"{name}.log"
        command = [sys.executable, "-m", "tests.chaos.agent", url, name, SEED, *kinds]
        with self._output.open("wb") as output, self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=log)

    def lines(self, having):
        lines = map(json.loads, self._output.read_text().split("\n")[:-1])
        return [line for line in lines if having in line]

    def stopped_a_loop(self, begun_after):
        assert self.process.poll() is None, self.log.read_text()
        return any(run["kind"] == "looper" and run["began"] > begun_after for run in self.lines("kind"))

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


class Rig:
    def __init__(self, folder, cleanup):
        self.folder = folder
        self.cleanup = cleanup
        self.random = random.Random(SEED)
        self.brokers = {}
        self.processors = []
        self.agents = []
        self.links = {}
        self._began = time.monotonic()

    @property
    def url(self):
        return ",".join(broker.url for broker in self.brokers.values())

    def say(self, text):
        print(f"{time.monotonic() - self._began:6.1f} s  {text}")

    def start_brokers(self, count):
        ports = set()
        while len(ports) < 2 * count:
            ports.add(lasting_port())
        routes = [f"nats://127.0.0.1:{ports.pop()}" for _ in range(count)]
        for number, route in enumerate(routes):
            name = f"nats-{number}"
            cluster = ("-n", name, "--cluster_name", "chaos", "--cluster", route, "--routes", ",".join(routes))
            broker = self.brokers[name] = Broker(self.folder / name, *(cluster if count > 1 else ()))
            broker.port = ports.pop()
            broker.url = f"nats://127.0.0.1:{broker.port}"
            self.cleanup.callback(broker.kill)
            broker.start()

    def link_to(self, broker):
        self.cleanup.callback((link := Proxy(broker.port)).close)
        return link

    def start_processors(self, count, *flags, policy=POLICY):
        """With the default lease and tick, and frequent snapshots, so that faults meet them."""
        timers = ("--lease", "5s", "--tick", "1s", "--snapshot-every", "2s", "--replicas", str(len(self.brokers)))
        for _ in range(count):
            folder = self.folder / f"processor-{len(self.processors)}"
            links = [self.link_to(broker) for broker in self.brokers.values()]
            processor = DaemonProcess(",".join(link.url for link in links), folder, *timers, *flags, policy=policy)
            self.processors.append(processor)
            self.links[processor] = links
            self.cleanup.callback(processor.kill)
            processor.start(ready=False)
            self.wait_shared(self.processors)

    def start_agents(self, name, kinds=MIX, url=None):
        self.agents.append(agents := Agents(self.folder, url or self.url, name, kinds))
        self.cleanup.callback(agents.kill)
        return agents

    def wait_shared(self, processors):
        """Until these own all partitions between them, evenly."""

        def shared():
            owned = [processor.metric("partitions_owned") * processor.metric("ready") for processor in processors]
            return sum(owned) == 17 and max(owned) - min(owned) <= 1

        eventually(shared, f"an even share among {len(processors)} processors")
        self.say(f"the partitions are shared among {len(processors)}")

    def wait_working(self, *agents):
        """Until each of these processes has had a new loop cancelled, which takes every part of the fleet."""
        now = time.monotonic()
        eventually(lambda: all(one.stopped_a_loop(now) for one in agents), "the cancel of a new loop")
        self.say("loops are being cancelled")

    def lose_a_processor(self, fault, *agents):
        victim = self.random.choice(self.processors)
        with fault(victim):
            self.wait_shared([one for one in self.processors if one is not victim])
            self.wait_working(*agents)

    def pause(self, least, most):
        time.sleep(self.random.uniform(least, most))

    @contextlib.contextmanager
    def frozen(self, victim):
        victim.freeze()
        self.say(f"froze {victim.folder.name}")
        yield
        victim.thaw()
        self.say(f"thawed {victim.folder.name}")

    @contextlib.contextmanager
    def killed(self, victim):
        victim.kill()
        self.say(f"killed {victim.folder.name}")
        yield
        victim.start(ready=False) if isinstance(victim, DaemonProcess) else victim.start()
        self.say(f"started {victim.folder.name}")

    @contextlib.contextmanager
    def held_up(self, processor):
        """The worst that a freeze can do: all that it writes while it still has its lease lands after the takeover."""
        for link in self.links[processor]:
            link.holding = True
        self.say(f"held up the writes of {processor.folder.name}")
        yield
        self.pause(8, 10)  # until the runs that it wrote about have ended
        for link in self.links[processor]:
            link.holding, link.late = False, b""
        eventually(lambda: any(b"PUB $KV." in link.late for link in self.links[processor]), "a late write")
        self.say(f"let {sum(link.late.count(b'PUB ') for link in self.links[processor])} late messages through")

    def finish(self, *agents):
        for one in agents:
            one.process.stdin.close()
        eventually(lambda: all(one.process.poll() is not None for one in agents), "the end of every run")
        for one in agents:
            log = one.log.read_text()
            assert one.process.returncode == 0 and "Traceback" not in log and "events dropped" not in log, log
        self.say("the agents have finished")

    def ask(self, question):
        """The answer of `await question(client)`, on a new connection for each try."""

        async def attempt():
            with contextlib.suppress(Unreachable, nats.errors.Error):
                client = await open_connection(Access(url=self.url), 10)
                try:
                    return [await question(client)]
                finally:
                    await close_connection(client)

        return eventually(lambda: asyncio.run(attempt()), "an answer from JetStream")[0]

    def stream(self, name=stream_names.EVENTS):
        return self.ask(lambda client: client.jetstream().stream_info(name))

    def read(self, stream, subject):
        async def messages(client):
            return [message async for messages in scan(client, stream, subject) for message in messages]

        return self.ask(messages)

    def fill(self, size):
        """Push this many bytes into the events stream, on a subject that no partition reads."""

        async def push(client):
            for _ in range(size // 65536 + 1):
                await client.jetstream().publish("halfhalt.events.ballast", bytes(65536))

        self.ask(push)
        self.say(f"pushed {size >> 20} MiB into the stream")
