"""On random trees and orders, the question, the receipts and the agents all say the same.

The CLI and the dashboard both put their question from `plan`, and report what `give` returns. Here those meet a real
daemon and two emitters, and are held against a model that is written from the docs.
"""

import asyncio
import itertools
import os
import random
from collections import Counter
from dataclasses import dataclass

import pytest

import halfhalt
from halfhalt._transports.access import Access
from halfhalt.driver import Stop, Wait
from halfhalt_processor.connection import close_connection, open_connection
from halfhalt_processor.orders import give
from halfhalt_processor.plans import Refused, plan
from halfhalt_processor.reading.runs import OPEN, recent_runs
from halfhalt_processor.reading.status import read_status, within
from halfhalt_protocol.control import Control

SEEDS = range(*map(int, os.environ.get("ORDER_SEEDS", "0:4").split(":")))
AGENTS = ("lead", "coder", "reader")
MOVES = ["pause"] * 4 + ["resume"] * 4 + ["release"] * 2 + ["start", "end", "nudge", "throttle", "cancel", "wrap_up"]


@dataclass
class Hold:
    action: str
    target: dict
    runs: set


class Trial:
    def __init__(self, url, seed):
        self.random, self.namespace = random.Random(seed), f"trees-{seed}"
        self.emitters = [halfhalt.Client().connect(url, namespace=self.namespace, linger=0) for _ in range(2)]
        self.runs, self.holds, self.story = {}, {}, [f"seed {seed}"]
        self.numbers = itertools.count()

    @property
    def open(self):
        return {id for id, run in self.runs.items() if not run.ended}

    def named(self, target):
        if "execution_id" in target:
            return {target["execution_id"]}
        return {id for id in self.open if target.get("agent") in (None, self.runs[id].agent)}

    def with_descendants(self, ids):
        ids = set(ids)
        for id, run in self.runs.items():  # parents come first
            if run.parent_id in ids:
                ids.add(id)
        return ids

    def held(self, action):
        return {id for hold in self.holds.values() if hold.action == action for id in hold.runs} & self.open

    def start(self):
        parent = self.runs.get(self.random.choice([None, *sorted(self.open) * 2]))
        emitter, id = self.random.choice(self.emitters), f"run-{len(self.runs)}"
        link = parent or {}
        if parent and parent.client is not emitter:
            with parent.inside():
                link = halfhalt.inject()
        run = self.runs[id] = halfhalt.execution(self.random.choice(AGENTS), id=id, parent=link, client=emitter)
        run.begin(ask=False)
        for hold in self.holds.values():
            if id in self.named(hold.target) or (hold.action == "pause" and run.parent_id in hold.runs):
                hold.runs.add(id)
        self.story.append(f"start {id} ({run.agent}) under {run.parent_id} in process {self.emitters.index(emitter)}")

    def end(self, ids):
        for id in sorted(ids):
            self.runs[id].end()
            self.story.append(f"end {id}")

    def gate(self, id):
        """What the agent is told when it wants to make a call."""
        call = self.runs[id].tool_call("read", {"page": next(self.numbers)})
        answer = call.begin()
        call.end(refused="cancelled")
        return answer.on if isinstance(answer, Wait) else type(answer).__name__

    async def until(self, read, expected):
        for _ in range(150):
            if (found := await read()) == expected:
                return
            await asyncio.sleep(0.2)
        assert found == expected

    async def settle(self):
        """Wait until the summaries have caught up, and check that every agent does as the model says."""

        async def listed():
            runs = await recent_runs(self.nats, None, self.namespace)
            commands = [one.command for one in within(await read_status(self.nats), self.namespace).commands]
            holds = {one.id for one in commands if one.action in ("pause", "throttle")}
            return {run.execution_id: run.status in OPEN for run in runs if run.status in OPEN}, holds

        async def gates():
            return {id: self.gate(id) for id in sorted(self.open)}

        await self.until(listed, (dict.fromkeys(self.open, True), set(self.holds)))
        waits = dict.fromkeys(self.held("throttle"), "throttle") | dict.fromkeys(self.held("pause"), "pause")
        await self.until(gates, dict.fromkeys(self.open, "GoOn") | waits)

    def target(self, action):
        given = [hold.target for hold in self.holds.values() if hold.action == "pause"]
        if action == "resume" and given and self.random.random() < 0.5:
            return self.random.choice(given)
        ids = self.open if action in ("nudge", "throttle") else self.runs
        return self.random.choices(
            [{"execution_id": self.random.choice(sorted(ids))}, {"agent": self.random.choice(AGENTS)}, {}], [6, 3, 1]
        )[0]

    async def order(self, action, fields, reached, held=frozenset()):
        """Returns the order's id, or None if it was refused."""
        self.story.append(f"{action} {fields}")
        try:
            planned = await plan(self.nats, action, Control(namespace=self.namespace, **fields))
        except Refused:
            self.story.append("refused")
            assert reached <= held  # it would have changed nothing
            return None
        assert ({run.execution_id for run in planned.runs}, planned.held) == (reached, held)
        outcome = await give(self.nats, planned, wait=30)
        self.story.append(f"given as {outcome.id}")
        good = "accepted" if action in ("nudge", "wrap_up") else "applied"
        assert outcome.runs == Counter("held" if id in held else good for id in reached), outcome
        assert outcome.ok or held, outcome
        return outcome.id

    async def move(self, action):
        if action == "start" or len(self.open) < 3:
            self.start()
        elif action == "end":
            self.end([self.random.choice(sorted(self.open))])
        elif action in ("resume", "release"):
            await self.lift(action)
        else:
            target = self.target(action)
            named = self.named(target)
            covered = named if action in ("nudge", "throttle") else self.with_descendants(named)
            reached = covered & self.open
            id = await self.order(action, target | ({"text": "Hello."} if action == "nudge" else {}), reached)
            if action not in ("pause", "throttle"):
                self.check_told(action, reached)
            elif id:
                self.holds[id] = Hold(action, target, covered)

    def check_told(self, action, reached):
        if action == "cancel":
            told = {id for id in self.open if self.gate(id) == Stop.__name__}
        else:
            told = {id for id in self.open if self.runs[id].take_nudges()}
        assert told == reached
        if action != "nudge":
            self.end(reached)

    async def lift(self, action):
        if action == "release":
            if not self.holds:
                return
            lifted = [self.random.choice(sorted(self.holds))]
            fields, reached = {"command_id": lifted[0]}, set()
        else:
            fields = self.target(action)
            reached = self.named(fields)
            ids = {id for id, run in self.runs.items() if fields.get("agent") in (None, run.agent)}
            ids = reached if "execution_id" in fields else ids
            pauses = {id: hold.target for id, hold in self.holds.items() if hold.action == "pause"}
            lifted = [
                id for id, target in pauses.items() if fields in (target, {}) or target.get("execution_id") in ids
            ]
        gone = {id: self.holds.pop(id) for id in lifted}
        reached = reached.union(*(hold.runs for hold in gone.values())) & self.open
        held = set() if any(hold.action == "throttle" for hold in gone.values()) else reached & self.held("pause")
        if not await self.order(action, fields, reached, held):
            self.holds |= gone

    async def play(self, url):
        self.nats = await open_connection(Access.from_environment(url=url), 30)
        try:
            for _ in range(7):
                self.start()
            await self.settle()
            for action in self.random.choices(MOVES, k=10):
                await self.move(action)
                await self.settle()
        except AssertionError as error:
            error.add_note("\n".join(self.story))
            raise
        finally:
            self.end(self.open)
            await close_connection(self.nats)
            for emitter in self.emitters:
                await asyncio.to_thread(emitter.disconnect)


@pytest.mark.parametrize("seeds", [SEEDS[at : at + 4] for at in range(0, len(SEEDS), 4)], ids=str)
async def test_the_question_the_receipts_and_the_agents_agree(fleet, seeds):
    await asyncio.gather(*(Trial(fleet.url, seed).play(fleet.url) for seed in seeds))
