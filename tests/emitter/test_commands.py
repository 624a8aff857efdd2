"""What each command does at the gates, and what it is answered."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import halfhalt
from halfhalt import ExecutionCancelled, Throttled, ToolBlocked, ToolFailed, ToolStarted, Waiting
from halfhalt.testing import send
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.content.fingerprint import fingerprint_input
from halfhalt_protocol.findings import Evidence
from tests.emitter.helpers import command, deliver, forever, of, until
from tests.support.broker import wait_until


def echo(**args):
    return args


def waits(events):
    return [event.on for event in of(events, Waiting)]


def test_a_nudge_is_given_once_and_again_only_if_its_step_fails():
    with halfhalt.execution("a") as run:
        nudge = command("nudge", run, text="try another way")
        assert deliver(nudge) == "applied"
        with pytest.raises(TimeoutError), run.step() as failed:
            raise TimeoutError
        with run.step() as second:
            assert deliver(nudge) == "applied"
        with run.step() as third:
            pass
    assert (failed.nudges, second.nudges, third.nudges) == (["try another way"], ["try another way"], [])
    assert deliver(nudge) == "applied"


def test_receipts_tell_why_nothing_happened():
    with halfhalt.execution("a") as run:
        assert deliver(command("levitate", run)) == "unsupported"
        assert deliver(command("cancel")) == "unsupported"
        assert deliver(command("cancel", "someone-else")) == "unknown"
        assert deliver(command("interrupt", run, calls=[Evidence(tool_name="t", tool_call_id="gone")])) == "stale"
    assert deliver(command("cancel", run)) == "stale"


def test_an_old_verdict_is_stale_only_if_the_run_has_moved_on():
    long_ago = time.monotonic() - 11
    with halfhalt.execution("a") as run:
        assert deliver(command("nudge", run, text="old, nothing since", as_of=long_ago)) == "applied"
        recently = time.monotonic()
        run.call("t", dict)
        assert deliver(command("nudge", run, text="fresh", as_of=recently)) == "applied"
        assert deliver(command("cancel", run, as_of=long_ago)) == "stale"
        assert run.take_nudges() == ["old, nothing since", "fresh"]


def test_a_run_that_restarts_under_its_id_is_cancelled_again():
    cancel = command("cancel", "job-1")
    for _ in range(2):
        with pytest.raises(ExecutionCancelled), halfhalt.execution("a", id="job-1"):
            assert deliver(cancel) == "applied"


def test_a_block_refuses_only_the_named_call_until_released():
    named = Evidence(tool_name="read", args=fingerprint_input(copy_of({"path": "a"})).masked)
    with halfhalt.execution("a") as run:
        deliver(command("block", run, id="b", calls=[named], text="you have read it", duration=100))
        assert run.call("read", echo, {"path": "a"}) == "you have read it"
        assert run.call("read", echo, {"path": "b"}) == {"path": "b"}
        assert run.call("write", echo, {"path": "a"}) == {"path": "a"}
        with halfhalt.execution("child") as child:
            assert child.call("read", echo, {"path": "a"}) == {"path": "a"}
        deliver(command("release", run, releases="b"))
        assert run.call("read", echo, {"path": "a"}) == {"path": "a"}


def test_a_block_runs_out_by_itself(monkeypatch):
    with halfhalt.execution("a") as run:
        send(run, "block", tool_name="t", text="no", duration=1000)
        assert run.call("t", dict) == "no"
        monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 1001)
        assert run.call("t", dict) == {}


def test_a_release_that_overtakes_its_command_still_lifts_it():
    with halfhalt.execution("a") as run:
        deliver(command("release", run, releases="b"))
        assert deliver(command("block", run, id="b", calls=[Evidence(tool_name="t")])) == "stale"
        assert run.call("t", dict) == {}


def test_a_block_stops_retries_inside_the_call(events):
    with halfhalt.execution("a") as run, pytest.raises(ToolBlocked), run.tool_call("t"):
        send(run, "block", tool_name="t")
        run.retry()
    assert of(events, ToolFailed)[0].refused == "blocked"


def test_a_command_for_an_agent_holds_for_its_later_runs_only():
    deliver(command("block", agent="a", calls=[Evidence(tool_name="t")], text="no"))
    with halfhalt.execution("a") as named, halfhalt.execution("b") as other:
        assert (named.call("t", dict), other.call("t", dict)) == ("no", {})


async def test_a_rate_is_shared_by_all_runs_and_spares_other_dependencies(events):
    deliver(command("throttle", dependency="api", rate=50, duration=100))
    began = time.monotonic()

    async def agent():
        async with halfhalt.execution("a") as run:
            await run.acall("other", dict)
            return await run.acall("t", time.monotonic, dependency="api")

    passed = sorted(await asyncio.gather(*(agent() for _ in range(5))))
    assert all(at - began >= number / 50 for number, at in enumerate(passed))
    assert waits(events).count("throttle") == waits(events).count(None) <= 4


def test_a_cool_down_holds_a_sync_step_until_it_ends():
    with halfhalt.execution("a") as run:
        began = time.monotonic()
        deliver(command("throttle", run, dependency="m", duration=0.05, jitter=0.01))
        with run.step(model="m"):
            assert time.monotonic() - began >= 0.05


def test_jitter_spreads_the_waiters():
    deliver(command("throttle", duration=100, jitter=1000))
    delays = []
    with halfhalt.execution("a", max_wait=1) as run:
        for _ in range(20):
            with pytest.raises(Throttled) as raised:
                run.retry()
            delays.append(raised.value.retry_after)
    assert 50 < min(delays) < max(delays) - 100 < 1000


async def test_past_max_wait_a_throttle_raises_at_once(events):
    async with halfhalt.execution("a", max_wait=5) as run:
        send(run, "throttle", duration=500)
        with pytest.raises(Throttled) as raised:
            await run.acall("t", pytest.fail)
    assert 400 < raised.value.retry_after <= 500
    assert (of(events, ToolFailed)[0].refused, waits(events)) == ("throttled", [])


@pytest.mark.parametrize(("action", "lift"), [("throttle", "release"), ("pause", "release"), ("pause", "resume")])
@pytest.mark.parametrize("whole_process", [False, True])
async def test_lifting_wakes_sync_and_async_waiters(events, action, lift, whole_process):
    async with halfhalt.execution("a") as run:
        target = None if whole_process else run
        deliver(command(action, target, id="held", duration=1000, jitter=1000))
        calls = asyncio.gather(run.acall("t", dict), asyncio.to_thread(run.call, "t", dict))
        await until(lambda: len(of(events, ToolStarted)) == 2 and waits(events))
        await until(lambda: len(run._state.waits) == 2)  # no event tells of the second waiter
        assert not calls.done()
        deliver(command(lift, target, releases="held" if lift == "release" else None))
        assert await calls == [{}, {}]
    assert waits(events) == [action, None]


async def test_a_pause_covers_children_and_only_its_own_resume_lifts_it(events):
    async with halfhalt.execution("parent") as parent:
        for _ in range(2):
            parent.pause()
            async with halfhalt.execution("child") as child:
                task = asyncio.create_task(child.acall("t", dict))
                await asyncio.sleep(0)
                child.resume()
                await asyncio.sleep(0.005)
                assert not task.done()
                parent.resume()
                assert await task == {}
    assert waits(events) == ["pause", None] * 2


async def test_a_pause_expires_and_a_nudge_sent_meanwhile_reaches_the_step():
    async with halfhalt.execution("a") as run:
        send(run, "pause", duration=0.3)
        run.on(Waiting, lambda event: event.on and send(run, "nudge", text="from a person"))
        async with run.step() as step:
            assert step.nudges == ["from a person"]


def test_a_cancel_ends_a_paused_sync_run(events):
    run = halfhalt.execution("a")

    def agent():
        with run:
            run.pause()
            run.call("t", pytest.fail)

    with ThreadPoolExecutor() as pool:
        future = pool.submit(agent)
        wait_until(lambda: waits(events))
        send(run, "cancel")
        assert isinstance(future.exception(), ExecutionCancelled)
    assert waits(events) == ["pause", None]


async def test_an_interrupt_fails_one_call_and_the_run_goes_on(events):
    async with halfhalt.execution("a") as run:
        finish = asyncio.Event()
        other = asyncio.create_task(run.acall("t", finish.wait, tool_call_id="other"))
        asyncio.get_running_loop().call_soon(lambda: send(run, "interrupt", tool_call_id="hung", text="too slow"))
        assert await run.acall("t", forever, tool_call_id="hung") == "too slow"
        finish.set()
        assert await other is True
    assert asyncio.current_task().cancelling() == 0
    assert [(e.tool_call_id, e.refused) for e in of(events, ToolFailed)] == [("hung", "interrupted")]


async def test_an_interrupt_and_a_cancel_together_are_a_cancel():
    with pytest.raises(ExecutionCancelled):
        async with halfhalt.execution("a") as run, run.tool_call("t"):
            send(run, "interrupt")
            send(run, "cancel")
            await forever()
    assert asyncio.current_task().cancelling() == 0


async def test_shielded_clean_up_that_hangs_can_be_interrupted():
    async with halfhalt.execution("a") as run, halfhalt.shield():
        asyncio.get_running_loop().call_soon(lambda: send(run, "interrupt", text="too slow"))
        assert await run.acall("undo", forever) == "too slow"


async def test_an_interrupt_that_cannot_or_must_not_work_says_so():
    async with halfhalt.execution("a") as run:
        assert run.call("sync", lambda: send(run, "interrupt")) == "unsupported"
        async with run.tool_call("pay", kind="write") as call:
            named = [Evidence(tool_name="pay", tool_call_id=call.id)]
            assert deliver(command("interrupt", run, calls=named, finding_id="f")) == "unsupported"
            await asyncio.sleep(0.001)


def test_a_dependencys_password_is_masked_and_a_throttle_still_names_it(events):
    with halfhalt.execution("a", max_wait=0) as run:
        run.call("t", dict, dependency="postgres://app:made-up-password@db/orders")
        sent = events[-1].dependency
        assert sent == "postgres://app:***@db/orders"
        send(run, "throttle", dependency=sent, duration=100)
        with pytest.raises(Throttled):
            run.call("t", dict, dependency="postgres://app:made-up-password@db/orders")
