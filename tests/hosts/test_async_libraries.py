"""Every command under trio, and under anyio on trio, asyncio and uvloop."""

import contextlib
import functools
import threading
import time

import anyio
import pytest
import trio

import halfhalt
from halfhalt import ExecutionCancelled, ExecutionEnded, Heartbeat, ToolBlocked, ToolFailed, ToolStarted
from halfhalt.testing import capture, send

RUNNERS = {
    "trio": trio.run,
    "anyio-trio": functools.partial(anyio.run, backend="trio"),
    "anyio-asyncio": anyio.run,
    "anyio-uvloop": functools.partial(anyio.run, backend_options={"use_uvloop": True}),
}


def everywhere(case):
    @pytest.mark.parametrize("library", RUNNERS)
    def test(library):
        with capture() as events:
            RUNNERS[library](case, events)

    return test


def later(*command, **fields):
    """From another thread, as a processor's command comes."""
    threading.Timer(0.05, send, command, fields).start()


def refusals(events):
    return [event.refused for event in events if isinstance(event, ToolFailed)]


@everywhere
async def test_a_throttle_delays_a_call(events):
    async with halfhalt.execution("a") as run:
        began = time.monotonic()
        send(run, "throttle", duration=0.1)
        assert await run.acall("t", time.monotonic) - began >= 0.1


@everywhere
async def test_a_pause_leaves_the_loop_free_until_a_resume(events):
    async def resume():
        await anyio.sleep(0.02)
        later(run, "resume")

    async with halfhalt.execution("a") as run, anyio.create_task_group() as group:
        send(run, "pause")
        group.start_soon(resume)
        await run.aretry(TimeoutError())
    assert [event.on for event in events if isinstance(event, halfhalt.Waiting)] == ["pause", None]


@everywhere
async def test_an_interrupt_breaks_into_one_call(events):
    async with halfhalt.execution("a") as run:
        later(run, "interrupt", text="too slow")
        assert await run.acall("t", anyio.sleep_forever) == "too slow"
        await anyio.sleep(0.01)
        assert await run.acall("t", dict) == {}
    assert refusals(events) == ["interrupted"]


@everywhere
async def test_a_cancel_breaks_into_a_task_group_and_a_sub_agent(events):
    async def sub_agent():
        async with halfhalt.execution("child") as child:
            await child.acall("t", anyio.sleep_forever)

    with pytest.raises(ExecutionCancelled, match="enough"):
        async with halfhalt.execution("a") as run, anyio.create_task_group() as group:
            group.start_soon(run.acall, "t", anyio.sleep_forever)
            group.start_soon(sub_agent)
            await anyio.wait_all_tasks_blocked()
            later(run, "cancel", reason="enough")
    await anyio.sleep(0.01)
    assert refusals(events) == ["cancelled"] * 2
    assert [event.status for event in events if isinstance(event, ExecutionEnded)] == ["cancelled"] * 2


@everywhere
async def test_a_cancel_at_the_gate_of_a_child_task(events):
    async def cancel_and_call():
        run.cancel()
        await run.acall("t", pytest.fail)

    with pytest.raises(ExecutionCancelled):
        async with halfhalt.execution("a") as run, anyio.create_task_group() as group:
            group.start_soon(cancel_and_call)
    await anyio.sleep(0.01)


@everywhere
async def test_the_hosts_timeout_stays_the_hosts(events):
    with anyio.move_on_after(0.05) as scope:
        async with halfhalt.execution("a") as run:
            send(run, "pause")
            await run.acall("t", pytest.fail)
    assert scope.cancelled_caught
    assert (events[-1].status, events[-1].cancelled_by) == ("cancelled", None)


@everywhere
async def test_shielded_clean_up_runs_to_its_end(events):
    async def undo():
        await anyio.sleep(0.02)
        return "undone"

    with pytest.raises(ExecutionCancelled):
        async with halfhalt.execution("a") as run:
            try:
                later(run, "cancel")
                await anyio.sleep_forever()
            finally:
                async with halfhalt.shield():
                    result = await run.acall("undo", undo)
    assert result == "undone"


@everywhere
async def test_a_tool_on_a_worker_thread_stops_at_its_gate(events):
    def work():
        run.cancel()
        halfhalt.current().call("t", pytest.fail)

    with pytest.raises(ExecutionCancelled):
        async with halfhalt.execution("a") as run:
            await anyio.to_thread.run_sync(work)


@everywhere
async def test_async_hooks_run_on_the_hosts_loop(events):
    heard = anyio.Event()

    async def refuse(event):
        await anyio.sleep(0)
        raise ToolBlocked("not today")

    async def hear(event):
        await anyio.sleep(0)
        heard.set()

    async with halfhalt.execution("a") as run:
        run.on(ToolStarted, refuse)
        run.on(halfhalt.Progress, hear)
        assert await run.acall("t", pytest.fail) == "not today"
        run.progress()
        await heard.wait()


@everywhere
async def test_a_streamed_reply_is_stopped_and_its_consumer_is_not(events):
    async def words():
        yield "first"
        await anyio.sleep_forever()

    run, read = halfhalt.execution("a"), []
    with pytest.raises(ExecutionCancelled):
        async for word in run.astream(words()):
            later(run, "cancel")
            await anyio.sleep(0.01)
            read.append(word)
    assert read == ["first"]


@everywhere
async def test_a_loop_is_stopped_and_a_blocked_event_loop_is_seen(events):
    halfhalt.local(heartbeat=0.02)
    lags, deadline = [0], time.monotonic() + 30
    halfhalt.on(Heartbeat, lambda beat: lags.extend(one.loop_lag for one in beat.executions))
    with pytest.raises(ExecutionCancelled):
        async with halfhalt.execution("a") as run:
            while max(lags) < 0.1 and time.monotonic() < deadline:
                time.sleep(0.01)
            while True:
                await run.acall("search", lambda: "no results")
    assert max(lags) >= 0.1


@everywhere
async def test_an_exit_stack_and_a_shield_leave_the_hosts_scopes_alone(events):
    async with contextlib.AsyncExitStack() as stack:
        with anyio.fail_after(30):
            await stack.enter_async_context(halfhalt.execution("a"))
        with anyio.move_on_after(0.01) as scope, halfhalt.shield():
            await anyio.sleep_forever()
    assert scope.cancelled_caught


@everywhere
async def test_a_cancel_waits_for_the_end_of_a_shield(events):
    done = []
    with pytest.raises(ExecutionCancelled):
        async with halfhalt.execution("a") as run:
            async with halfhalt.shield():
                send(run, "cancel")
                done.append(await anyio.sleep(0.02))
            await anyio.sleep_forever()
    assert done
