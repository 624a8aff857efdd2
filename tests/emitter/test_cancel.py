"""A cancel ends the run whatever the agent's code does, and never takes the host's own cancel for its own."""

import asyncio
import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import halfhalt
from halfhalt import ExecutionCancelled, ExecutionEnded, ToolCompleted, ToolFailed, ToolStarted
from halfhalt.testing import send
from tests.emitter.helpers import command, deliver, forever, names, of, statuses, until
from tests.support.broker import wait_until


def cancel_soon(run):
    asyncio.get_running_loop().call_soon(send, run, "cancel")


GATES = {
    "step": lambda run: run.step().__enter__(),
    "call": lambda run: run.call("t", pytest.fail),
    "retry": lambda run: run.retry(),
    "child": lambda run: halfhalt.execution("child").__enter__(),
}


@pytest.mark.parametrize("gate", GATES.values(), ids=GATES)
def test_every_gate_raises_the_cancel_again(events, gate):
    with pytest.raises(ExecutionCancelled) as raised, halfhalt.execution("a") as run:
        deliver(command("cancel", run, id="c7", reason="enough"))
        with pytest.raises(asyncio.CancelledError):
            gate(run)
        gate(run)
        pytest.fail("passed the gate")
    assert (raised.value.reason, raised.value.execution_id, run.cancelled) == ("enough", run.id, True)
    assert [(e.status, e.cancelled_by) for e in of(events, ExecutionEnded) if e.agent == "a"] == [("cancelled", "c7")]
    assert len(of(events, ToolStarted)) == len(of(events, ToolFailed))


async def retry_loop(run):
    while True:
        with contextlib.suppress(Exception):
            await run.acall("t", forever)


async def task_group(run):
    async with asyncio.TaskGroup() as group:
        group.create_task(retry_loop(run))
        group.create_task(forever())


async def gathered(run):
    await asyncio.gather(retry_loop(run), retry_loop(run), return_exceptions=True)


async def timeouts(run):
    while True:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(100):
                await asyncio.wait_for(run.acall("t", forever), 100)


async def after_a_handled_group_error(run):
    async def fail():
        raise ValueError

    with contextlib.suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
    await run.acall("t", forever)


async def nested(run):
    with contextlib.suppress(Exception):
        async with halfhalt.execution("child") as child:
            await child.acall("t", forever)
    await forever()


async def children_in_tasks(run):
    await asyncio.gather(nested(run), nested(run))


async def in_a_step(run):
    async with run.step(), run.tool_call("t"):
        await forever()


async def sync_block_in_a_coroutine(run):
    with run.tool_call("t"):
        await forever()


async def token_lost(run):
    try:
        await run.acall("t", forever)
    except asyncio.CancelledError:
        raise asyncio.CancelledError from None


async def replaced_by_an_error(run):
    try:
        await run.acall("t", forever)
    finally:
        raise OSError("clean-up failed")


BODIES = [
    *(retry_loop, task_group, gathered, timeouts, after_a_handled_group_error, nested, children_in_tasks),
    *(in_a_step, sync_block_in_a_coroutine, token_lost, replaced_by_an_error),
]


@pytest.mark.parametrize("body", BODIES)
async def test_a_cancel_stops_async_work_in_mid_call(events, body):
    run = halfhalt.execution("a")

    async def agent():
        with pytest.raises(ExecutionCancelled):
            async with run:
                await body(run)
        await asyncio.sleep(0.001)  # nothing of the cancel is left on the task
        return asyncio.current_task().cancelling()

    task = asyncio.create_task(agent())
    await until(lambda: of(events, ToolStarted))
    before = task.cancelling()
    assert await asyncio.to_thread(send, run, "cancel") == "applied"
    assert await task == before
    assert statuses(events) == ["cancelled"] * names(events).count("ExecutionStarted")
    assert [e.refused for e in of(events, ToolFailed)] == ["cancelled"] * len(of(events, ToolStarted))


@pytest.mark.parametrize("body", [b for b in BODIES if b is not replaced_by_an_error])
@pytest.mark.parametrize("order", ["host only", "host first", "ours first", "ours delivered first"])
async def test_the_hosts_cancel_is_never_swallowed(events, body, order):
    run = halfhalt.execution("a")

    async def agent():
        async with run:
            await body(run)

    task = asyncio.create_task(agent())
    await until(lambda: of(events, ToolStarted))
    if order.startswith("ours"):
        run.cancel()
    if order == "ours delivered first":
        await asyncio.sleep(0)
    if order == "host first":
        task.cancel()
        run.cancel()
    else:
        task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    (ended,) = [e for e in of(events, ExecutionEnded) if e.agent == "a"]
    assert (ended.status, ended.cancelled_by) == ("cancelled", None if order == "host only" else "agent")


async def test_a_timeout_around_a_run_stays_a_timeout(events):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout, halfhalt.execution("a") as run:
            try:
                cancel_soon(run)
                await forever()
            finally:
                timeout.reschedule(0)
                await forever()
    assert statuses(events) == ["cancelled"]


async def test_a_gate_in_a_task_groups_body_cancels_the_group():
    with pytest.raises(ExecutionCancelled):
        async with halfhalt.execution("a") as run, asyncio.TaskGroup() as group:
            sibling = group.create_task(forever())
            run.cancel()
            await run.acall("t", pytest.fail)
    assert sibling.cancelled()


async def test_clean_up_after_a_gate_is_not_cancelled_a_second_time():
    cleaned = False
    with pytest.raises(ExecutionCancelled):
        async with halfhalt.execution("a") as run:
            try:
                run.cancel()
                await run.acall("t", pytest.fail)
            finally:
                await asyncio.sleep(0.001)
                cleaned = True
    assert cleaned


async def test_a_cancelled_child_is_an_ordinary_error_for_its_parent(events):
    async with halfhalt.execution("parent") as parent:
        with pytest.raises(ExecutionCancelled):
            async with halfhalt.execution("child") as child:
                cancel_soon(child)
                await forever()
        assert await parent.acall("t", dict) == {}
    assert statuses(events) == ["cancelled", "completed"]


async def test_a_cancel_reaches_a_grandchild_whose_parent_has_ended():
    async def grandchild():
        async with halfhalt.execution("grandchild"):
            await forever()

    with pytest.raises(ExecutionCancelled):
        async with halfhalt.execution("root") as root:
            async with halfhalt.execution("child"):
                task = asyncio.create_task(grandchild())
                await asyncio.sleep(0)
            root.cancel()
    with pytest.raises(ExecutionCancelled):
        await task


def test_a_child_that_starts_later_from_headers_does_not_run(events):
    with pytest.raises(ExecutionCancelled), halfhalt.execution("parent") as parent:
        parent.cancel()
        headers = halfhalt.inject()
    with pytest.raises(ExecutionCancelled), halfhalt.execution("child", parent=headers):
        pytest.fail("the child ran")
    assert statuses(events) == ["cancelled", "cancelled"]


async def test_shielded_clean_up_passes_gates_and_the_cancel_waits_for_it(events):
    with pytest.raises(ExecutionCancelled):
        async with halfhalt.execution("a") as run:
            send(run, "pause")
            with halfhalt.shield():
                cancel_soon(run)
                assert await run.acall("undo", asyncio.sleep, {"delay": 0.005, "result": "undone"}) == "undone"
                async with halfhalt.execution("janitor") as janitor:
                    assert send(janitor, "cancel") == "unsupported"
                    await janitor.acall("sweep", dict)
            await forever()
    assert len(of(events, ToolCompleted)) == 2
    assert statuses(events) == ["completed", "cancelled"]


async def test_a_streaming_generators_consumer_is_left_alone(events):
    async def stream():
        async with halfhalt.execution("a") as run, run.step() as step:
            while True:
                step.chunk()
                yield run

    chunks = stream()
    run = await anext(chunks)
    send(run, "cancel")
    await asyncio.sleep(0.005)
    assert halfhalt.current() is None
    async with halfhalt.execution("unrelated") as other:
        assert other.parent_id is None
    with pytest.raises(ExecutionCancelled):
        await anext(chunks)
    assert asyncio.current_task().cancelling() == 0
    assert statuses(events) == ["completed", "cancelled"]


async def test_a_hung_call_of_a_streaming_run_is_still_stopped():
    async def stream():
        async with halfhalt.execution("a") as run:
            cancel_soon(run)
            yield await run.acall("t", forever)

    with pytest.raises(ExecutionCancelled):
        await anext(stream())
    assert asyncio.current_task().cancelling() == 0


async def test_a_stream_that_is_closed_from_another_task_ends_once(events):
    async def stream():
        async with halfhalt.execution("a"):
            yield

    chunks = stream()
    await anext(chunks)
    await asyncio.ensure_future(chunks.aclose())
    assert (statuses(events), halfhalt.current()) == (["cancelled"], None)


async def test_a_block_inside_a_context_manager_is_no_stream():
    @contextlib.asynccontextmanager
    async def watched():
        async with halfhalt.execution("a") as run:
            yield run

    with pytest.raises(ExecutionCancelled):
        async with contextlib.AsyncExitStack() as stack:
            run = await stack.enter_async_context(watched())
            assert halfhalt.current() is run
            cancel_soon(run)
            await forever()


@pytest.mark.parametrize("action", ["cancel", "interrupt"])
def test_on_cancel_kills_a_subprocess(events, action):
    run, registered = halfhalt.execution("a"), threading.Event()
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(100)"])

    def agent():
        with run, run.tool_call("shell") as call:
            call.on_cancel(child.kill)
            registered.set()
            call.record(child.wait())

    with ThreadPoolExecutor() as pool:
        future = pool.submit(agent)
        wait_until(registered.is_set)
        assert send(run, action) == "applied"
        assert type(future.exception()) is (ExecutionCancelled if action == "cancel" else halfhalt.ToolInterrupted)
    assert child.poll() is not None
    assert of(events, ToolFailed)[0].refused == {"cancel": "cancelled", "interrupt": "interrupted"}[action]


def test_on_cancel_runs_at_once_if_it_comes_late_and_on_ctrl_c_but_not_otherwise():
    ran = []
    with pytest.raises(ExecutionCancelled), halfhalt.execution("a") as run:
        with run.tool_call("fine") as call:
            call.on_cancel(lambda: ran.append("fine"))
        with pytest.raises(KeyboardInterrupt), run.tool_call("stopped") as call:
            call.on_cancel(lambda: ran.append("ctrl-c"))
            raise KeyboardInterrupt
        with run.tool_call("late") as call:
            run.cancel()
            call.on_cancel(lambda: ran.append("late"))
    assert ran == ["ctrl-c", "late"]


def test_a_sync_call_that_finishes_despite_a_cancel_keeps_its_result(events):
    with pytest.raises(ExecutionCancelled), halfhalt.execution("a") as run:
        run.call("pay", lambda: run.cancel() or "paid", kind="write")
    assert of(events, ToolCompleted)[0].result == "paid"
