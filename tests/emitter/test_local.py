"""`local()`, with the real detectors."""

import asyncio
import contextlib
import threading
import time

import pytest

import halfhalt
from halfhalt import ExecutionCancelled, Heartbeat
from halfhalt_detectors.policy import Policy, PolicyError
from tests.emitter.helpers import forever, of, until
from tests.support.broker import wait_until


def loop_on(run, seen, result=lambda number: "no match"):
    for number in range(60):
        with run.step() as step:
            step.record("searching")
        seen += ["nudge"] * len(step.nudges)
        if run.call("search", lambda query, number=number: result(number), {"query": "q"}) != result(number):
            seen.append("block")


def test_a_hot_loop_is_nudged_blocked_and_cancelled(caplog):
    halfhalt.local()
    seen, found = [], []
    halfhalt.on(halfhalt.LoopDetected, found.append)
    with pytest.raises(ExecutionCancelled, match="search"), halfhalt.execution("a") as run:
        loop_on(run, seen)
    assert list(dict.fromkeys(seen)) == ["nudge", "block"]
    assert {finding.execution_id for finding in found} == {run.id}
    assert all(word in caplog.text for word in ("loop", "nudge sent", "block sent", "cancel sent"))


@pytest.mark.parametrize("form", ["text", "policy", "utf-8-sig", "utf-16"])
def test_observe_mode_reports_and_leaves_the_run_alone(tmp_path, form):
    policy = 'mode = "observe"\r\n'
    if form.startswith("utf"):
        (tmp_path / "a=b.toml").write_bytes(policy.encode(form))
        policy = str(tmp_path / "a=b.toml")
    halfhalt.local(Policy(policy) if form == "policy" else policy)
    seen, found = [], []
    with halfhalt.execution("a") as run:
        run.on(halfhalt.Finding, found.append)
        loop_on(run, seen)
    assert found
    assert seen == []


def test_a_reused_dict_of_arguments_is_no_loop():
    halfhalt.local()
    args = {}
    with halfhalt.execution("a") as run:
        for page in range(40):
            args["page"] = page
            assert run.call("read", lambda page: f"text of page {page}", args) == f"text of page {page}"
        assert run.take_nudges() == []


def test_results_that_nobody_recorded_are_no_loop():
    halfhalt.local()
    with halfhalt.execution("a") as run:
        for _ in range(40):
            with run.tool_call("next_item"):
                pass
        assert run.take_nudges() == []


async def test_a_call_is_interrupted_at_its_deadline_without_waiting_for_a_heartbeat():
    halfhalt.local(heartbeat=3600)
    async with halfhalt.execution("a") as run:
        began = time.monotonic()
        halfhalt.testing.send(run, "pause", duration=0.1)
        assert "has not answered" in await run.acall("slow", forever, deadline=0.05)
        assert time.monotonic() - began >= 0.15


async def test_a_retry_storm_is_throttled():
    halfhalt.local()
    with pytest.raises(halfhalt.Throttled):
        async with halfhalt.execution("a", max_wait=0) as run, run.tool_call("fetch"):
            for _ in range(100):
                await run.aretry(ConnectionError("connection reset"))


async def test_heartbeats_show_calls_steps_waits_and_a_blocked_loop():
    halfhalt.local(heartbeat=0.02)
    beats = []
    halfhalt.on(Heartbeat, lambda heartbeat: beats.append(heartbeat.executions[0]))
    async with halfhalt.execution("a") as run, run.step(), run.tool_call("t", tool_call_id="c"):
        await until(lambda: any(b.calls.get("c") and b.step_silence and not b.waiting for b in beats))
        async with run.waiting():
            await until(lambda: any(b.waiting and b.calls["c"] == 0 for b in beats))
        wait_until(lambda: beats[-1].loop_lag > 0.1)
        await until(lambda: beats[-1].loop_lag == 0)


def test_a_cancel_reaches_a_child_that_starts_after_its_parent_has_ended():
    halfhalt.local()
    with pytest.raises(ExecutionCancelled), halfhalt.execution("parent") as parent:
        headers = halfhalt.inject()
        parent.cancel()
    with pytest.raises(ExecutionCancelled), halfhalt.execution("child", parent=headers):
        pytest.fail("the child ran")


async def test_many_threads_lose_no_event(events):
    halfhalt.local()

    def work(thread):
        for number in range(100):
            run.call("t", lambda n: f"item {n}", {"n": f"{thread}/{number}"})

    async with halfhalt.execution("a") as run:
        await asyncio.gather(*(asyncio.to_thread(work, thread) for thread in range(4)))
    assert sorted(event.seq for event in events) == list(range(1, 803))
    assert len({event.tool_call_id for event in of(events, halfhalt.ToolStarted)}) == 400


@pytest.mark.parametrize(
    ("start", "error", "message"),
    [
        (lambda: halfhalt.local("missing.toml"), PolicyError, "missing.toml: cannot read it: No such file"),
        (lambda: halfhalt.local("mdoe = 'observe'"), PolicyError, "did you mean `mode`"),
        (lambda: halfhalt.local(capture="all"), ValueError, "none, preview or full"),
        (lambda: halfhalt.local(namespace="a.b"), ValueError, "bad namespace"),
        (lambda: halfhalt.local(heartbeat=0), ValueError, "`heartbeat` must be"),
    ],
)
def test_bad_settings_are_clear_errors(start, error, message):
    with pytest.raises(error, match=message):
        start()


def test_disabled_means_no_detectors_and_no_thread(monkeypatch, broker, events):
    monkeypatch.setenv("HALFHALT_DISABLED", "1")
    threads = set(threading.enumerate())
    halfhalt.connect(broker.url)
    halfhalt.local()
    seen = []
    with contextlib.ExitStack() as stack:
        loop_on(stack.enter_context(halfhalt.execution("a")), seen)
        assert set(threading.enumerate()) <= threads
    assert seen == []
    assert events[-1].status == "completed"


@pytest.mark.parametrize("resumed", [False, True])
def test_only_a_resumed_run_owes_for_the_steps_of_the_earlier_one(resumed):
    halfhalt.local("[budget]\nsteps = 5")
    runs = [halfhalt.execution("a", id="job"), halfhalt.execution("a", id="job", resumed=resumed)]
    for run in runs:
        with contextlib.suppress(halfhalt.ExecutionCancelled), run:
            for _ in range(4):
                with run.step():
                    pass
    assert [run.cancelled for run in runs] == [False, resumed]
