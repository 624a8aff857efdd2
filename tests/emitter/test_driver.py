"""The driver: beginnings and ends without a `with` block, and clients."""

import asyncio

import pytest

import halfhalt
from halfhalt.adapters import Attachment
from halfhalt.driver import GoOn, Refuse, Stop, Wait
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


def test_each_beginning_is_answered_and_nothing_waits(events):
    run = halfhalt.execution("a")
    assert run.begin() == GoOn()
    send(run, "block", tool_name="t", text="no")
    send(run, "throttle", dependency="slow", duration=1000)
    blocked, slow = run.tool_call("t"), run.tool_call("slow")

    refusal = blocked.begin()
    assert (type(refusal), refusal.text) == (Refuse, "no")
    blocked.end(refusal.error)
    wait = slow.begin()
    assert (type(wait), wait.on, 900 < wait.seconds <= 1000) == (Wait, "throttle", True)
    send(run, "cancel", reason="enough")
    stop = slow.ask()
    assert (type(stop), stop.reason, run.ask()) == (Stop, "enough", stop)
    assert isinstance(run.end(), halfhalt.ExecutionCancelled)

    assert [event.refused for event in of(events, halfhalt.ToolFailed)] == ["blocked", "cancelled"]
    assert [event.on for event in of(events, halfhalt.Waiting)] == ["throttle", None]


async def test_a_server_may_give_up_on_a_wait():
    run = halfhalt.execution("a")
    run.begin()
    run.pause()
    step = run.step()
    step.begin()
    assert (await step.await_(timeout=0.01)).on == "pause"
    run.resume()
    assert await step.await_(timeout=30) is None


def test_clients_keep_their_namespaces_apart(broker, log):
    eu, us = (halfhalt.Client().connect(broker.url, namespace=name) for name in ("eu", "us"))
    with halfhalt.execution("a", client=eu) as first, halfhalt.execution("child") as child:
        assert (child.client, child.root_id) == (eu, first.id)
        with halfhalt.execution("b", client=us) as second:
            assert (second.parent_id, second.root_id) == (child.id, second.id)
    assert eu.flush(30) and us.flush(30) and not halfhalt.default_client.active
    agents = {(batch.namespace, event.agent) for _, batch in log.messages() for event in batch.events}
    assert agents == {("eu", "a"), ("eu", "child"), ("us", "b")}


def test_each_client_has_an_engine_of_its_own():
    strict, lenient = halfhalt.Client().local(), halfhalt.Client().local('mode = "observe"')
    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("a", client=strict) as run:
        for _ in range(30):
            run.call("search", lambda: "no results")
    with halfhalt.execution("a", client=lenient) as run:
        assert {run.call("search", lambda: "no results") for _ in range(30)} == {"no results"}
