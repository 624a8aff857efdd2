"""Runs, steps and clients behave as ordinary Python objects."""

import asyncio
import contextlib
import copy
import dataclasses
import gc
import pickle
import weakref

import pytest

import halfhalt
from halfhalt.testing import send
from tests.emitter.helpers import forever, of


async def test_a_cancelled_task_is_not_kept():
    async def agent():
        async with halfhalt.execution("a") as run:
            run.cancel()
            await run.acall("t", forever)

    task = asyncio.create_task(agent())
    await asyncio.wait([task])
    assert isinstance(task.exception(), halfhalt.ExecutionCancelled)
    kept = weakref.ref(task)
    del task
    await asyncio.sleep(0)
    gc.collect()
    assert kept() is None


def test_set_up_functions_and_runs_can_be_sent_to_a_worker_and_copied():
    halfhalt.local()
    assert pickle.loads(pickle.dumps(halfhalt.local)) == halfhalt.local
    for client in (None, halfhalt.Client().local(namespace="eu")):
        with halfhalt.execution("a", client=client) as run:
            assert pickle.loads(pickle.dumps(run)).id == run.id
            assert copy.deepcopy({"run": run})["run"].client is run.client


def test_blocks_can_be_made_directly_and_take_attributes(events):
    with halfhalt.execution("a") as run:
        run.client = "the user's own"
        call = halfhalt.ToolCall(run, "t", {}, None, None, None, None)
        call.id, call.name = "c1", "search"
        with halfhalt.Step(run, "m", None), call, halfhalt.execution("child"):
            pass
    assert [(event.tool_name, event.tool_call_id) for event in of(events, halfhalt.ToolStarted)] == [("search", "c1")]


def test_a_frozen_exception_passes_through_bind():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    def fail():
        raise Frozen

    with pytest.raises(Frozen):
        halfhalt.bind(fail)()


async def test_a_proxy_with_an_await_of_its_own_is_awaited():
    class Proxy:
        __class__ = property(lambda self: pytest.fail("evaluated"))

    class Traced(Proxy):
        def __await__(self):
            return asyncio.sleep(0, "done").__await__()

    async with halfhalt.execution("a") as run:
        assert await run.acall("t", Traced) == "done"


async def test_a_timeout_in_a_waiting_hook_ends_the_wait(events):
    async with halfhalt.execution("a") as run:
        run.on(halfhalt.Waiting, lambda event: event.on and forever())
        send(run, "pause")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(run.acall("t", dict), 0.01)
    assert [event.on for event in of(events, halfhalt.Waiting)] == ["pause", None]
