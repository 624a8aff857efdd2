"""A stand-in for agents and operators that speaks the wire protocol directly."""

import asyncio
import itertools
import json
import time

import nats
from nats.js.errors import NotFoundError

from halfhalt_protocol import codec, control, subjects
from halfhalt_protocol.content import seal
from halfhalt_protocol.events import ExecutionStarted, Receipt, ToolCompleted, ToolStarted


async def until(check, timeout=40):
    """Poll until `check()`, which may be async, is true, and return its value."""
    deadline = time.monotonic() + timeout
    while True:
        value = check()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, "timed out"
        await asyncio.sleep(0.02)


def id_in(partition):
    """An execution id whose tree is in `partition`."""
    return next(f"run-{n}" for n in itertools.count() if subjects.partition_of(f"run-{n}") == partition)


RUN = id_in("3")


def count(daemon, name, **labels):
    """A metric of a daemon in this process."""
    return daemon.metrics.registry.get_sample_value(f"halfhalt_{name}", labels) or 0


class Wire:
    emitter = "wire"

    def __init__(self):
        self.messages = []
        self.deliveries = []
        self._seq = {}
        self._ids = itertools.count(1)

    async def connect(self, url):
        async def quiet(error):
            pass

        self.client = await nats.connect(url, max_reconnect_attempts=-1, reconnect_time_wait=0.05, error_cb=quiet)
        self.js = self.client.jetstream(timeout=20)
        await self.client.subscribe(subjects.commands("default", self.emitter), cb=self._receive)
        await self.client.flush()
        return self

    async def _receive(self, message):
        self.messages.append(message.data)
        self.deliveries.append(codec.decode_delivery(message.data))

    def commands(self, action=None):
        """Every copy that has arrived."""
        return [one.command for one in self.deliveries if one.command and action in (None, one.command.action)]

    async def command(self, action):
        return (await until(lambda: self.commands(action)))[0]

    def event(self, kind, run, **fields):
        seq = self._seq[run] = self._seq.get(run, 0) + 1
        # The agent's clock moves 10 ms an event, so a wait in the test is never mistaken for paced polling.
        return kind(execution_id=run, root_execution_id=run, seq=seq, mono=seq / 100, **fields)

    async def publish(self, run, *events):
        batch = codec.encode_batch(self.emitter, [codec.encode_event(seal(event)) for event in events])
        return await self.js.publish(subjects.events("default", run), batch)

    def started(self, run, agent="tester"):
        return self.event(ExecutionStarted, run, agent=agent)

    async def start(self, run, agent="tester"):
        return await self.publish(run, self.started(run, agent))

    async def repeat(self, run, times):
        """The same call with the same result."""
        for _ in range(times):
            call = {"tool_name": "search", "tool_call_id": f"call-{next(self._ids)}", "args": {"query": "needle"}}
            started = self.event(ToolStarted, run, **call)
            await self.publish(run, started, self.event(ToolCompleted, run, result="no matches found", **call))

    async def answer(self, command, status="applied"):
        run = command.target.execution_id
        await self.publish(run, Receipt(id=command.id, status=status, execution_id=run))

    async def control(self, action, **fields):
        """Returns the command's id."""
        ack = await self.js.publish(subjects.control(action), json.dumps(fields).encode())
        return control.control_id(ack.seq)

    async def records(self, kind=object):
        state = (await self.js.stream_info("HALFHALT_AUDIT")).state
        sequences = range(max(state.first_seq, 1), state.last_seq + 1)
        records = [codec.decode_record((await self.js.get_msg("HALFHALT_AUDIT", n)).data) for n in sequences]
        return [record for record in records if isinstance(record, kind)]

    async def keys(self, bucket):
        info = await self.js.stream_info(f"KV_{bucket}", subjects_filter=">")
        return sorted(subject.split(".", 2)[2] for subject in info.state.subjects or ())

    async def head(self, partition):
        try:
            message = await self.js.get_last_msg("KV_HALFHALT_SNAPSHOTS", f"$KV.HALFHALT_SNAPSHOTS.head.{partition}")
        except NotFoundError:
            return None
        return json.loads(message.data) | {"revision": message.seq}

    async def saved(self, partition, sequence):
        """Wait for a snapshot that covers `sequence`."""

        async def covered():
            head = await self.head(partition)
            return head if head and head["sequence"] >= sequence else None

        return await until(covered)

    async def settle(self, run):
        """Wait until all that was published before has been read, and its commands have come."""
        id = await self.control("nudge", execution_id=run, text="settle")
        marker = (await until(lambda: [command for command in self.commands() if command.id == id]))[0]
        await self.answer(marker)

    def automatic(self, run=None):
        """The ids of the detectors' commands, each once, in order of arrival."""
        commands = [command for command in self.commands() if run in (None, command.target.execution_id)]
        return list(dict.fromkeys(command.id for command in commands if command.finding_id))
