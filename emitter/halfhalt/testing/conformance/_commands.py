"""How every adapter obeys commands."""

import asyncio
import threading

import pytest

import halfhalt
from halfhalt import (
    ExecutionCancelled,
    ExecutionEnded,
    ExecutionEvent,
    ExecutionStarted,
    StepCompleted,
    StepFailed,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
    Waiting,
)
from halfhalt.testing.conformance._harness import Call, Model
from halfhalt.testing.conformance._rig import Rig, async_modes, forever, mentions, until


async def test_a_nudge_follows_the_tool_results(rig: Rig) -> None:
    halfhalt.on(ToolStarted, lambda event: event.tool_call_id == "c1" and rig.send("nudge", text="try another way"))
    batch = [Call("search", "c1"), Call("search", "c2", {"query": "r"})]
    model = Model(Call("search", "c0"), batch, Call("search", "c3"), "done")
    await rig.play(model, rig.tool())

    _, first, second, third = model.requests
    assert [message.role for message in second[-3:-1]] == ["tool", "tool"]
    assert "try another way" in second[-1].text
    assert (mentions(first, "try another way"), mentions(second, "try another way")) == (0, 1)
    assert third[-1].role == "tool"


async def test_a_blocked_call_does_not_run(rig: Rig) -> None:
    rig.send_at(ExecutionStarted, "block", tool_name="search", text="that was tried")
    model = Model([Call("search", "c1"), Call("read", "c2")], Call("search", "c3"), Call("search", "c4"), "done")

    assert await rig.play(model, rig.tool(), rig.tool("read")) == "done"
    assert rig.ran == [("read", "q")]
    assert mentions([message for message in model.requests[1] if message.role == "tool"], "that was tried") == 1
    assert [event.tool_call_id for event in rig.of(ToolFailed, refused="blocked")] == ["c1", "c3", "c4"]


async def test_a_hook_may_refuse_a_call(rig: Rig) -> None:
    def refuse(event: ToolStarted) -> None:
        raise halfhalt.ToolBlocked("not on Sundays")

    halfhalt.on(ToolStarted, refuse)
    model = Model(Call("search", "c1"), "done")

    assert await rig.play(model, rig.tool()) == "done"
    assert not rig.ran
    assert "not on Sundays" in model.requests[1][-1].text


async def test_a_throttle_delays_a_call(rig: Rig) -> None:
    rig.send_at(ToolStarted, "throttle", dependency="search", duration=0.2)

    assert await rig.play(Model(Call("search", "c1"), "done"), rig.tool()) == "done"
    assert (rig.one(ToolCompleted).mono or 0) - (rig.one(ToolStarted).mono or 0) >= 0.2


async def test_a_call_throttled_past_max_wait_is_refused(rig: Rig) -> None:
    rig.send_at(ExecutionStarted, "throttle", dependency="search", duration=600)
    model = Model(Call("search", "c1"), "done")

    assert await rig.play(model, rig.tool(), max_wait=1) == "done"
    assert not rig.ran
    assert "try again in" in model.requests[1][-1].text
    rig.one(ToolFailed, refused="throttled")


async def test_a_step_throttled_past_max_wait_raises(rig: Rig) -> None:
    rig.send_at(ExecutionStarted, "throttle", duration=600)
    model = Model("done")

    with pytest.raises(halfhalt.Throttled):
        await rig.play(model, max_wait=1)
    assert not model.requests
    rig.one(StepFailed, refused="throttled")


@pytest.mark.parametrize("after", [StepCompleted, ToolCompleted])
async def test_a_pause_holds_the_run_and_not_the_event_loop(rig: Rig, after: type[ExecutionEvent]) -> None:
    rig.send_at(after, "pause")
    model = Model(Call("search", "c1"), "done")
    task = asyncio.create_task(rig.play(model, rig.tool()))
    await until(lambda: rig.of(Waiting, on="pause"))

    assert (len(model.requests), len(rig.ran)) == (1, after is ToolCompleted)
    rig.send("resume")
    assert await task == "done"


@pytest.mark.parametrize(
    ("after", "steps", "calls"), [(ExecutionStarted, 0, 0), (StepCompleted, 1, 0), (ToolCompleted, 1, 1)]
)
async def test_a_cancel_stops_the_run_at_the_next_gate(
    rig: Rig, after: type[ExecutionEvent], steps: int, calls: int
) -> None:
    rig.send_at(after, "cancel", reason="enough")
    model = Model(Call("search", "c1"), "done")

    with pytest.raises(ExecutionCancelled) as raised:
        await rig.play(model, rig.tool())
    assert raised.value.reason == "enough"
    assert (len(model.requests), len(rig.ran)) == (steps, calls)
    assert rig.one(ExecutionEnded, status="cancelled").cancelled_by


async def test_a_cancel_ends_a_pause(rig: Rig) -> None:
    rig.send_at(ToolCompleted, "pause")
    task = asyncio.create_task(rig.play(Model(Call("search", "c1"), "done"), rig.tool()))
    await until(lambda: rig.of(Waiting, on="pause"))
    rig.send("cancel")

    with pytest.raises(ExecutionCancelled):
        await task


@async_modes
async def test_a_cancel_breaks_into_async_tools(rig: Rig) -> None:
    stopped = []

    async def hang(query: str) -> None:
        try:
            await forever()
        finally:
            stopped.append(query)

    model = Model([Call("search", "c1"), Call("search", "c2", {"query": "r"})], "done")
    task = asyncio.create_task(rig.play(model, rig.tool(body=hang)))
    await until(lambda: rig.ran)
    rig.send("cancel")

    with pytest.raises(ExecutionCancelled):
        await task
    await until(lambda: len(stopped) == len(rig.ran))
    assert len(model.requests) == 1
    rig.one(ToolFailed, tool_call_id="c1", refused="cancelled")


@async_modes
async def test_a_cancel_breaks_into_a_model_call(rig: Rig) -> None:
    model = Model(forever)
    task = asyncio.create_task(rig.play(model))
    await until(lambda: model.requests)
    rig.send("cancel")

    with pytest.raises(ExecutionCancelled):
        await task
    rig.one(StepFailed, refused="cancelled")


async def test_a_cancel_during_a_sync_tool_lets_nothing_follow(rig: Rig) -> None:
    release = threading.Event()
    model = Model(Call("search", "c1"), "done")
    task = asyncio.create_task(rig.play(model, rig.tool(body=lambda query: str(release.wait(30)), sync=True)))
    await until(lambda: rig.ran)
    rig.send("cancel")
    release.set()

    with pytest.raises(ExecutionCancelled):
        await task
    assert len(model.requests) == 1


async def test_the_agent_runs_again_after_a_cancel(rig: Rig) -> None:
    rig.send_at(ToolStarted, "cancel")
    agent = await rig.build(Model(Call("search", "c1"), Call("search", "c2"), "done"), rig.tool())
    with pytest.raises(ExecutionCancelled):
        await rig.run(agent)

    assert await rig.run(agent) == "done"
    assert [event.status for event in rig.of(ExecutionEnded)] == ["cancelled", "completed"]


@pytest.mark.parametrize("width", [1, 3])
async def test_a_cancel_in_mid_tool_stores_no_call_without_its_result(rig: Rig, width: int) -> None:
    def search(query: str) -> object:
        if query != str(width // 2):
            return "found"
        rig.send("cancel")
        if not rig.is_async and (run := halfhalt.current()):
            run.check_cancel()
        return forever()

    model = Model(Call("read", "c"), [Call("search", f"c{n}", {"query": str(n)}) for n in range(width)], "done")
    agent = await rig.build(model, rig.tool(body=search), rig.tool("read"), remember=True)
    with pytest.raises(ExecutionCancelled):
        await rig.run(agent)

    calls, results = await rig.harness.stored(agent)
    assert "c" in calls
    assert sorted(calls) == sorted(results)
    assert await rig.run(agent) == "done"


@async_modes
async def test_an_interrupt_fails_one_call_and_the_run_goes_on(rig: Rig) -> None:
    model = Model(Call("search", "c1"), "done")
    task = asyncio.create_task(rig.play(model, rig.tool(body=forever)))
    await until(lambda: rig.ran)
    rig.send("interrupt", text="it took too long")

    assert await task == "done"
    assert "it took too long" in model.requests[1][-1].text
    rig.one(ToolFailed, refused="interrupted")


async def test_a_cancel_reaches_a_sub_agent(rig: Rig) -> None:
    models = Model(Call("delegate", "c1"), "done"), Model(Call("search", "c2"), "helped")
    helper = await rig.build(models[1], rig.tool(body=lambda query: rig.send("cancel")), name="helper")

    with pytest.raises(ExecutionCancelled):
        await rig.play(models[0], rig.delegate(helper))
    await until(lambda: len(rig.of(ExecutionEnded, status="cancelled")) == 2)
    assert [len(model.requests) for model in models] == [1, 1]


async def test_the_parent_outlives_a_cancelled_sub_agent(rig: Rig) -> None:
    cancel = rig.tool(body=lambda query: rig.send("cancel", rig.one(ExecutionStarted, depth=1).execution_id))
    helper = await rig.build(Model(Call("search", "c2")), cancel)
    model = Model(Call("delegate", "c1"), "done")

    assert await rig.play(model, rig.delegate(helper)) == "done"
    assert "cancelled" in model.requests[1][-1].text
    assert [event.status for event in rig.of(ExecutionEnded)] == ["cancelled", "completed"]


async def test_two_runs_at_once_do_not_mix(rig: Rig) -> None:
    models = {name: Model(Call("search", "c1", {"query": name}), f"done {name}") for name in ("a", "b")}
    agents = {name: await rig.build(model, rig.tool(), name=name) for name, model in models.items()}
    halfhalt.on(ToolStarted, lambda event: rig.send("pause", event.execution_id))
    tasks = {name: asyncio.create_task(rig.run(agent, name)) for name, agent in agents.items()}
    await until(lambda: len(rig.of(Waiting, on="pause")) == 2)

    a, b = (rig.one(ExecutionStarted, agent=name, prompt=name, parent_execution_id=None).execution_id for name in "ab")
    rig.send("nudge", a, text="for a alone")
    rig.send("cancel", a)
    with pytest.raises(ExecutionCancelled):
        await tasks["a"]
    rig.send("resume", b)
    assert await tasks["b"] == "done b"
    assert not mentions(models["b"].requests[1], "for a alone")
    rig.one(ToolCompleted, execution_id=b, result="found b")
