"""The operations for frameworks that report starts and ends as separate callbacks."""

import asyncio

import pytest

import halfhalt
from halfhalt.adapters import Attachment
from halfhalt.testing import send
from tests.emitter.helpers import names, of, statuses


async def test_starts_and_ends_may_come_from_different_tasks(events):
    run = halfhalt.execution("a")
    step, call = run.step("m"), run.tool_call("t", {"x": 1}, tool_call_id="c")
    await asyncio.create_task(run.abegin())
    send(run, "nudge", text="hm")
    for operation in (step.abegin, step.await_, step.aend, call.abegin, call.await_):
        await asyncio.create_task(operation())
    assert (halfhalt.current(), step.nudges) == (None, ["hm"])
    call.end(refused="deferred")
    for block in (call, run, run):
        block.end()
    assert names(events)[3:] == ["ToolStarted", "ToolFailed", "ExecutionEnded"]
    assert (events[4].refused, events[5].status) == ("deferred", "completed")


def test_stops_arrive_as_callbacks_and_the_end_closes_what_is_open(events):
    told = []
    run = halfhalt.execution("a")
    run.begin()
    run.on_cancel(lambda: told.append("run"))
    for id in "xy":
        call = run.tool_call("t", tool_call_id=id)
        call.begin()
        call.wait()
        call.on_cancel(lambda id=id: told.append(id))
    assert (send(run, "interrupt", tool_call_id="y"), told) == ("applied", ["y"])
    assert (send(run, "cancel"), told) == ("applied", ["y", "x", "run"])
    run.end()
    assert [event.refused for event in of(events, halfhalt.ToolFailed)] == ["interrupted", "cancelled"]
    assert statuses(events) == ["cancelled"]


def test_a_clone_keeps_hooks_and_settings_and_has_its_own_cancel_state():
    seen = []
    original = Attachment("a", session_id="s", labels={"team": "x"})
    original.on(halfhalt.ExecutionStarted, lambda event: seen.append((event.session_id, event.labels)))
    clone, twin = original.clone(), original.clone(keep_session=True)
    clone.on(halfhalt.ExecutionStarted, lambda event: seen.append("clone"))
    with clone.execution() as other, pytest.raises(halfhalt.ExecutionCancelled), original.execution(parent={}):
        original.cancel()
    assert not other.cancelled
    with twin.execution(), original.execution():
        pass
    labels = {"team": "x"}
    assert seen == [(None, labels), "clone", ("s", labels), ("s", labels), ("s", labels)]
