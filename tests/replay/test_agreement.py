"""An agent gets the same commands at the same calls from the daemon, from `local()`, and in replay."""

import asyncio
import contextlib
import contextvars
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import nats
import pytest

import halfhalt
from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.events import sealed_events
from halfhalt_processor.replay.player import play
from halfhalt_protocol import subjects
from halfhalt_protocol.control import control_id
from halfhalt_protocol.events import Receipt
from tests.replay.samples import LOOP, WORK, run
from tests.support.broker import wait_until

# The live agent waits for the daemon, for as long as the machine makes it. No verdict here may depend on its pace.
POLICY = """
loop.thresholds = [2, 3, 5]
[[rule]]
agent = "budget"
budget.steps = 3
[[rule]]
agent = "batches"
loop = { ladder = ["nudge", "cancel"], thresholds = [2, 4] }
[[rule]]
agent = "nudge-only"
mode = "nudge"
"""
MISSING = ("open", {"path": "a.txt"}, "FileNotFoundError: No such file or directory: 'a.txt'")
DENIED = ("fetch", {"url": "/admin"}, "Error: 403 Forbidden")


def failing(calls, batch=1, user_every=0):
    recorded = run(calls)
    for number, call in enumerate(recorded["calls"]):
        user_before = bool(user_every and number and not number % user_every)
        call.update(step=number // batch, error="Error" in call["result"], user_before=user_before)
    return recorded


RUNS = {
    "work": (run(WORK), []),
    "repeat": (failing(WORK[:1] + [MISSING] * 10), ["nudge", "block", "wrap_up"]),
    "batches": (failing([MISSING, DENIED] * 10, batch=2), ["nudge", "wrap_up"]),
    "recovers": (failing([MISSING] * 4 + [("write", {"path": "a.txt"}, "Saved."), *WORK[:2]]), ["nudge", "block"]),
    "asked-again": (failing([MISSING] * 6, user_every=2), []),
    "nudge-only": (failing([MISSING] * 7), ["nudge"]),
    "budget": (run(WORK + LOOP[:1]), ["wrap_up"]),
}


def act(name, settle):
    """Play a recorded run through the public API. Returns the commands that it took, each with its call."""
    taken, started = {}, []

    def note(receipt):
        action = receipt.id.rpartition("-")[2]
        if receipt.status == {"nudge": "accepted", "wrap_up": "accepted", "block": "applied"}.get(action):
            taken.setdefault(receipt.id, (len(started) - 1, action))

    with contextlib.suppress(halfhalt.ExecutionCancelled), halfhalt.execution(name, id=name) as execution:
        execution.on(halfhalt.ToolStarted, started.append)
        execution.on(Receipt, note)
        for _, batch in groupby(RUNS[name][0]["calls"], lambda call: call["step"]):
            calls = list(batch)
            if calls[0].get("user_before"):
                execution.user_message()
            with execution.step():
                settle(name)
                make_calls(execution, calls)
                settle(name)
    return list(taken.values())


def make_calls(execution, calls):
    """All start before the first ends, each in a context of its own as parallel tasks have."""
    started = []
    for call in calls:
        context, block = contextvars.copy_context(), execution.tool_call(call["tool"], call["args"])
        with contextlib.suppress(halfhalt.ToolBlocked):
            started.append((call, context, block, context.run(block.__enter__)))
    for call, context, block, made in started:
        made.record(call["result"], error=call.get("error", False))
        context.run(block.__exit__, None, None, None)


@pytest.fixture
def replayed(read):
    verdicts = {}
    for name, (recorded, actions) in RUNS.items():
        [one] = read({**recorded, "agent": name})
        verdicts[name] = [(call, command.action) for call, command in play(sealed_events(one), Policy(POLICY)).commands]
        assert [action for _, action in verdicts[name]] == actions, name
    return verdicts


def test_in_process_agrees_with_replay(replayed):
    halfhalt.local(policy=POLICY)
    assert {name: act(name, lambda name: None) for name in RUNS} == replayed


def test_the_daemon_agrees_with_replay(replayed, start_daemon):
    url = start_daemon(policy=POLICY).url
    halfhalt.connect(url)
    answered = set()
    halfhalt.on(Receipt, lambda receipt: answered.add(receipt.id))

    async def order_nothing(name):
        client = await nats.connect(url)
        try:
            body = json.dumps({"execution_id": name}).encode()
            return control_id((await client.jetstream().publish(subjects.control("resume"), body)).seq)
        finally:
            await client.close()

    def settle(name):
        """An idle order passes through both engines behind all that went before. A cancel needs two such trips."""
        for _ in range(2):
            assert halfhalt.flush(60)
            order = asyncio.run(order_nothing(name))
            wait_until(lambda order=order: order in answered, what="the receipt")

    with ThreadPoolExecutor(len(RUNS)) as pool:
        assert dict(zip(RUNS, pool.map(lambda name: act(name, settle), RUNS), strict=True)) == replayed
