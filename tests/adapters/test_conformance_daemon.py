"""Every adapter, through a real broker and the daemon."""

import asyncio
import functools
import itertools

import pytest

import halfhalt
from halfhalt import ExecutionCancelled, ExecutionStarted, ToolFailed
from halfhalt.testing.conformance import Call, Model, Rig
from halfhalt_protocol.audit import ReceiptRecord
from tests.processor.conftest import wire  # noqa: F401
from tests.processor.wire import until


async def test_the_daemon_nudges_blocks_and_cancels_a_loop(each_harness, events, daemon, wire):  # noqa: F811
    rig = Rig(each_harness, "async", events)
    halfhalt.connect(daemon.url, linger=0)
    findings = []
    halfhalt.on(halfhalt.LoopDetected, findings.append)

    async def reply(number):
        # Frameworks cap their steps, so the model must not outrun a slow daemon. It waits for an order that changes
        # nothing, which the daemon reads after all earlier events.
        await asyncio.to_thread(halfhalt.flush, 60)
        run = rig.one(ExecutionStarted).execution_id
        id = await wire.control("throttle", execution_id=run, dependency="unused", duration=600)

        async def obeyed():
            return any(record.command_id == id for record in await wire.records(ReceiptRecord))

        await until(obeyed)
        return Call("search", f"c{number}")

    model = Model(functools.partial(reply, number) for number in itertools.count())
    with pytest.raises(ExecutionCancelled):
        await rig.play(model, rig.tool())

    assert findings
    assert any(request[-1].role != "tool" and "search" in request[-1].text for request in model.requests[1:])
    assert rig.of(ToolFailed, refused="blocked")
