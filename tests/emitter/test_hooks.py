import asyncio
import contextvars
import threading

import pytest

import halfhalt
from halfhalt import LoopDetected, Retry, ToolBlocked, ToolFailed, ToolStarted
from tests.emitter.helpers import deliver, names, of, until
from tests.support.broker import wait_until


def refuse(event):
    raise ToolBlocked("not allowed")


async def refuse_later(event):
    await asyncio.sleep(0)
    refuse(event)


async def test_hooks_run_in_order_in_the_callers_context_with_the_real_values():
    halfhalt.local()
    seen, request, args = [], contextvars.ContextVar("request"), {"x": object()}

    async def first(event):
        await asyncio.sleep(0)
        seen.append((event.args is args, event.seq, request.get(), halfhalt.current()))

    remove = halfhalt.on(ToolStarted, first)
    request.set("r1")
    async with halfhalt.execution("a") as run:
        run.on(ToolStarted, lambda event: seen.append("second"))
        await run.acall("t", lambda x: seen.append("tool"), args)
        remove()
        remove()
        await run.acall("t", dict)
    async with halfhalt.execution("b") as other:
        await other.acall("t", dict)
    assert seen == [(True, 2, "r1", run), "second", "tool", "second"]


@pytest.mark.parametrize("hook", [refuse, refuse_later])
@pytest.mark.parametrize("kind", [ToolStarted, Retry])
def test_a_hook_refuses_a_sync_call(hook, kind):
    halfhalt.on(kind, hook)
    with halfhalt.testing.capture() as events, halfhalt.execution("a") as run:
        assert run.call("t", run.retry) == "not allowed"
    assert "ToolStarted" in names(events)
    assert of(events, ToolFailed)[0].refused == "blocked"


@pytest.mark.parametrize("kind", [ToolStarted, Retry])
async def test_an_async_hook_refuses_an_async_call(kind):
    halfhalt.on(kind, refuse_later)
    async with halfhalt.execution("a") as run:
        assert await run.acall("t", run.aretry) == "not allowed"


def test_any_other_error_of_a_hook_is_logged_once_and_the_run_goes_on(swallowed, caplog):
    halfhalt.on(ToolStarted, lambda event: 1 / 0)
    halfhalt.on(halfhalt.ExecutionEnded, refuse)
    with halfhalt.execution("a") as run:
        assert [run.call("t", dict) for _ in range(3)] == [{}] * 3
    assert [type(error) for error in swallowed] == [ZeroDivisionError] * 3 + [ToolBlocked]
    assert len(caplog.records) == 2
    swallowed.clear()


def test_a_swallowed_error_fails_an_isolated_test(swallowed):
    with pytest.raises(AssertionError, match="ZeroDivisionError"), halfhalt.testing.isolated():
        halfhalt.on(halfhalt.Event, lambda event: 1 / 0)
        with halfhalt.execution("a"):
            pass
    swallowed.clear()


def test_a_hook_needs_a_class_of_ours():
    with pytest.raises(TypeError, match=r"halfhalt\.ToolStarted"):
        halfhalt.on("tool_started", print)


async def test_an_async_hook_of_a_sync_method_becomes_a_task():
    seen = asyncio.Queue()
    async with halfhalt.execution("a") as run:
        run.on(halfhalt.Progress, seen.put)
        run.progress("half way")
        assert (await seen.get()).text == "half way"


def finding(run):
    return LoopDetected(kind="repeat", message="again", id="f1", execution_id=run.id)


async def test_a_finding_reaches_its_hooks_once_on_the_runs_loop():
    seen = []
    async with halfhalt.execution("a") as run:
        run.on(halfhalt.Finding, lambda found: seen.append((found.id, halfhalt.current(), threading.current_thread())))
        run.on(halfhalt.StallDetected, seen.append)
        assert [await asyncio.to_thread(deliver, finding=finding(run)) for _ in range(2)] == ["applied"] * 2
        await until(lambda: seen)
    assert seen == [("f1", run, threading.current_thread())]


def test_a_slow_finding_hook_does_not_hold_up_the_receipt():
    go_on, seen = threading.Event(), []
    halfhalt.on(LoopDetected, lambda found: seen.append(go_on.wait(30)))
    with halfhalt.execution("a") as run:
        assert deliver(finding=finding(run)) == "applied"
        go_on.set()
        assert wait_until(lambda: seen) == [True]
