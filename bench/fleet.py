"""The messages that a fleet of healthy agents would publish, made cheaply enough that one core can send them all."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from random import Random
from typing import Any, NamedTuple

import nats

from bench.calls import Call, calls, sentence
from halfhalt_protocol import codec, events, subjects
from halfhalt_protocol.content import seal

STEP_SECONDS = 5.0
"""Each agent takes a step in this time, and each process sends its heartbeats."""
EVENTS_PER_STEP = 4

_RUNS_PER_PROCESS = 100
_APART = 1 / 3  # how often two events that follow each other closely are in different messages
_FAILING = 0.04
_POOL = 1500
_IN_FLIGHT = 2000
_NAMESPACE = subjects.DEFAULT_NAMESPACE
_TICKETS = count()


class Message(NamedTuple):
    subject: str
    data: bytes
    events: int
    headers: dict[str, str] | None = None


@dataclass(frozen=True)
class Fleet:
    live: int
    """Executions at a time. Each is a root, and all are at the same step."""
    steps: int
    """Of each execution: a model call, then a tool call."""
    generations: int = 1
    """How often all executions start anew. Those of the last generation stay open."""
    partition: str = ""
    """If given, the only one."""
    content: Sequence[tuple[str, Call]] = ()
    """The model's replies, each with its call, in place of invented ones."""

    def messages(self) -> Iterator[Message]:
        chance, pool = Random(0), _sealed(self.content) if self.content else _invented()
        ids = (subjects.hash_id(f"run {n}") for n in count())
        ids = (id for id in ids if subjects.partition_of(id).startswith(self.partition))
        for left in reversed(range(self.generations)):
            runs = [_Run(id, n, chance, pool) for n, id in enumerate(islice(ids, self.live))]
            processes = [runs[n : n + _RUNS_PER_PROCESS] for n in range(0, self.live, _RUNS_PER_PROCESS)]
            for _ in range(self.steps):
                for run in runs:
                    yield from run.ask_model()
                for process in processes:
                    for run in process:
                        yield from run.call_tool()
                    yield from _heartbeats(process)
            for run in runs:
                yield from run.send(run.end_call(), *([run.end()] if left else []))


def store(url: str, messages: list[Message]) -> None:
    """Publish as fast as the broker stores."""

    async def publish() -> None:
        async with await nats.connect(url) as client:
            for n, (subject, data, _, headers) in enumerate(messages, 1):
                if n % _IN_FLIGHT and n < len(messages):
                    await client.publish(subject, data, headers=headers)
                else:
                    await client.jetstream(timeout=60).publish(subject, data, headers=headers)

    asyncio.run(publish())


def load(ready: Callable[[None], None], url: str, rate: float, partition: str = "", live: int = 0) -> None:
    """Publish `rate` events a second for ever, as evenly as the event loop's timers allow."""
    fleet = Fleet(live or round(rate * STEP_SECONDS / EVENTS_PER_STEP), steps=_POOL, partition=partition)

    async def publish() -> None:
        client, due = await nats.connect(url), 0.0
        for subject, data, held, headers in fleet.messages():
            if not due:
                due = time.monotonic()
                ready(None)
            due += held / rate
            if (wait := due - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            await client.publish(subject, data, headers=headers)

    asyncio.run(publish())


class _Step(NamedTuple):
    reply: events.StepCompleted
    started: events.ToolStarted
    ended: events.ToolCompleted | events.ToolFailed


@cache
def _invented() -> list[_Step]:
    chance = Random(0)
    return _sealed([(sentence(chance, 40), call) for call in calls(_POOL)])


def _sealed(content: Sequence[tuple[str, Call]]) -> list[_Step]:
    """Fingerprints take longer to make than to judge, so the runs share them. No run meets one twice."""
    chance, steps = Random(0), []
    run = {"execution_id": "", "root_execution_id": ""}
    for text, (tool, args, result) in content:
        tokens: dict[str, Any] = {"input_tokens": 9000, "output_tokens": chance.randint(50, 250)}
        took = chance.uniform(2.3, 2.5)
        reply = events.StepCompleted(**run, **tokens, model="gpt-5", response=text, duration=took)
        took = chance.uniform(2.3, 2.5)
        call = run | {"tool_name": tool, "tool_call_id": f"call_{chance.getrandbits(96):024x}", "args": args}
        ended: Any = events.ToolCompleted(**call, result=result, duration=took)
        if chance.random() < _FAILING:
            ended = events.ToolFailed(**call, error=sentence(chance, 11), error_type="ValueError", duration=took)
        steps.append(_Step(seal(reply), seal(events.ToolStarted(**call)), seal(ended)))
    return steps


class _Run:
    def __init__(self, id: str, number: int, chance: Random, pool: list[_Step]) -> None:
        self.id = id
        self.emitter = subjects.hash_id(f"process {number // _RUNS_PER_PROCESS}")
        self.subject = subjects.events(_NAMESPACE, id)
        self.step = self._seq = 0
        self._chance, self._pool = chance, pool
        self._first = number  # so the same step comes again only further on in the log than compression looks back

    @property
    def now(self) -> _Step:
        return self._pool[(self._first + self.step) % len(self._pool)]

    def ask_model(self) -> list[Message]:
        run = {"execution_id": self.id, "root_execution_id": self.id}
        if self.step:
            before = self.end_call()
        else:
            before = self._encode(events.ExecutionStarted(**run, input=self.now.reply.output))
        self.step += 1
        return self.send(before, self._encode(events.StepStarted(**run, model="gpt-5")))

    def call_tool(self) -> list[Message]:
        return self.send(self._encode(self.now.reply, 0.5), self._encode(self.now.started, 0.5))

    def end_call(self) -> bytes:
        return self._encode(self.now.ended, 1)

    def end(self) -> bytes:
        ended = events.ExecutionEnded(execution_id=self.id, root_execution_id=self.id, status="completed")
        return self._encode(ended, 1)

    def send(self, *encoded: bytes) -> list[Message]:
        batches = [[one] for one in encoded] if self._chance.random() < _APART else [list(encoded)]
        return [self._message(batch) for batch in batches]

    def _message(self, batch: list[bytes]) -> Message:
        headers = {"Nats-Msg-Id": f"{_NAMESPACE}.{self.emitter}.00000000.{next(_TICKETS)}"}  # as an emitter's
        return Message(self.subject, codec.encode_batch(self.emitter, batch), len(batch), headers)

    def _encode(self, event: events.ExecutionEvent, part_of_step: float = 0) -> bytes:
        event.execution_id = event.root_execution_id = event.correlation_id = self.id
        event.agent, event.step = "researcher", self.step
        event.seq = self._seq = self._seq + 1
        # A clock gives no round numbers, which would compress better.
        event.time, event.mono = time.time(), (self.step + part_of_step) * STEP_SECONDS + self._seq * math.pi / 1e6
        return codec.encode_event(event)


def _heartbeats(runs: list[_Run]) -> Iterator[Message]:
    parts = defaultdict(list)
    for run in runs:
        open_calls = {run.now.started.tool_call_id: run.now.ended.duration / 24}
        part = events.OpenExecution(execution_id=run.id, root_execution_id=run.id, calls=open_calls)
        parts[subjects.partition_of(run.id)].append(part)
    for partition, executions in parts.items():
        mono = (runs[0].step + 0.52) * STEP_SECONDS
        beat = events.Heartbeat(time=time.time(), mono=mono, executions=executions, host="host", pid=1, memory=2**27)
        data = codec.encode_batch(runs[0].emitter, [codec.encode_event(beat)])
        yield Message(subjects.process_events(_NAMESPACE, partition), data, 1)
