"""What every adapter reports."""

import asyncio
import contextlib
import contextvars
from typing import Any

import pytest

import halfhalt
from halfhalt import (
    ExecutionEnded,
    ExecutionStarted,
    StepCompleted,
    StepFailed,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
    Waiting,
)
from halfhalt.testing.conformance._harness import INPUT_TOKENS, OUTPUT_TOKENS, Call, Model
from halfhalt.testing.conformance._rig import Rig, async_modes, forever, one_mode, until


async def test_events_come_in_order_with_the_models_ids(rig: Rig) -> None:
    answer = await rig.play(Model(Call("search", "c1", {"query": "owls"}), "the answer"), rig.tool())

    assert answer == "the answer"
    step = [StepStarted, StepCompleted]
    assert rig.lifecycle() == [ExecutionStarted, *step, ToolStarted, ToolCompleted, *step, ExecutionEnded]
    assert len({(event.execution_id, event.root_execution_id) for event in rig.events}) == 1
    assert rig.one(ExecutionStarted).prompt == "the question"
    call = rig.one(ToolStarted, tool_name="search", tool_call_id="c1", step=1)
    assert call.args == {"query": "owls"}
    assert rig.one(ToolCompleted, tool_call_id="c1").result == "found owls"
    assert rig.one(ExecutionEnded, status="completed").response == "the answer"


async def test_steps_carry_the_reply_and_its_tokens(rig: Rig) -> None:
    await rig.play(Model(Call("search", "c1"), "the answer"), rig.tool())

    steps = rig.of(StepCompleted)
    assert [(step.input_tokens, step.output_tokens) for step in steps] == [(INPUT_TOKENS, OUTPUT_TOKENS)] * 2
    assert steps[1].response == "the answer"


async def test_options_reach_every_event(rig: Rig) -> None:
    options: dict[str, Any] = {
        "name": "scout",
        "correlation_id": "req-1",
        "session_id": "chat-1",
        "labels": {"team": "a"},
    }
    await rig.play(Model(Call("search", "c1"), "done"), rig.tool(), kinds={"search": "poll"}, **options)

    for event in rig.events:
        assert (event.agent, event.correlation_id, event.session_id, event.labels) == tuple(options.values())
    assert rig.one(ToolStarted).kind == "poll"


@one_mode
async def test_a_bad_option_is_refused_at_once(rig: Rig) -> None:
    with pytest.raises(ValueError, match="read, write, poll, human"):
        await rig.build(Model(), rig.tool(), kinds={"search": "reed"})


async def test_each_run_of_an_agent_is_a_new_execution(rig: Rig) -> None:
    agent = await rig.build(Model("one", "two"))

    assert [await rig.run(agent), await rig.run(agent)] == ["one", "two"]
    assert len({event.execution_id for event in rig.of(ExecutionStarted, parent_execution_id=None)}) == 2
    assert halfhalt.current() is None


async def test_a_model_error_ends_the_run_as_an_error(rig: Rig) -> None:
    with contextlib.suppress(Exception):  # whether it reaches the caller is the framework's choice
        await rig.play(Model(Call("search", "c1"), ValueError("the model is down")), rig.tool())

    assert "the model is down" in str(rig.one(StepFailed, refused=None).error)
    assert rig.one(ExecutionEnded).status == "error"


async def test_a_tool_error_fails_its_call(rig: Rig) -> None:
    def broken(query: str) -> None:
        raise ValueError("no such index")

    status = "error"
    with contextlib.suppress(Exception):  # some frameworks tell the model, and some end the run
        await rig.play(Model(Call("search", "c1"), "done"), rig.tool(body=broken))
        status = "completed"

    failed = rig.one(ToolFailed, tool_call_id="c1", refused=None, error_type="ValueError")
    assert "no such index" in str(failed.error)
    assert rig.one(ExecutionEnded).status == status


async def test_an_unknown_tool_fails_its_call(rig: Rig) -> None:
    with contextlib.suppress(Exception):
        await rig.play(Model(Call("serch", "c1"), "done"), rig.tool())

    assert rig.one(ToolFailed, tool_name="serch", tool_call_id="c1", refused=None).args == {"query": "q"}


@async_modes
async def test_the_hosts_cancel_ends_the_run_and_stays_the_hosts(rig: Rig) -> None:
    model = Model(Call("search", "c1"), "done")
    task = asyncio.create_task(rig.play(model, rig.tool(body=forever)))
    await until(lambda: rig.ran)
    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task
    await until(lambda: rig.of(ExecutionEnded))
    rig.one(ExecutionEnded, status="cancelled", cancelled_by=None)
    rig.one(ToolFailed, refused="cancelled")


async def test_parallel_calls_keep_their_ids(rig: Rig) -> None:
    queries = {"c1": "owls", "c2": "bats", "c3": "owls"}
    await rig.play(Model([Call("search", id, {"query": query}) for id, query in queries.items()], "done"), rig.tool())

    results = {event.tool_call_id: event.result for event in rig.of(ToolCompleted, step=1)}
    assert results == {id: f"found {query}" for id, query in queries.items()}
    assert len(rig.ran) == 3


async def test_a_decorated_tool_is_one_call(rig: Rig) -> None:
    await rig.play(Model(Call("search", "c1"), "done"), halfhalt.tool(rig.tool()))

    assert rig.one(ToolStarted).tool_call_id == "c1"


@one_mode
async def test_a_decorated_tool_keeps_its_kind(rig: Rig) -> None:
    await rig.play(Model(Call("search", "c1"), "done"), halfhalt.tool(kind="write", deadline=9)(rig.tool()))

    rig.one(ToolStarted, kind="write", deadline=9)


async def test_a_sync_tool_sees_the_execution_and_the_callers_context(rig: Rig) -> None:
    tenant, seen = contextvars.ContextVar("tenant", default=""), list[Any]()

    def look(query: str) -> str:
        seen.append((tenant.get(), halfhalt.current()))
        return "seen"

    agent = await rig.build(Model(Call("search", "c1"), "done"), rig.tool(body=look, sync=True))
    tenant.set("acme")
    await rig.run(agent)

    assert [(name, run and run.id) for name, run in seen] == [("acme", rig.one(ExecutionStarted).execution_id)]


async def test_an_enclosing_execution_is_the_parent(rig: Rig) -> None:
    agent = await rig.build(Model("done"), name="inner")
    async with halfhalt.execution("outer", correlation_id="req-1") as outer:
        await rig.run(agent)
        assert halfhalt.current() is outer

    rig.one(ExecutionStarted, agent="inner", parent_execution_id=outer.id, correlation_id="req-1")


async def test_a_sub_agent_is_a_child(rig: Rig) -> None:
    helper = await rig.build(Model(Call("search", "c2"), "helped"), rig.tool(), name="helper")
    await rig.play(Model(Call("delegate", "c1"), "done"), rig.delegate(helper), name="lead")

    lead = rig.one(ExecutionStarted, agent="lead").execution_id
    rig.one(ExecutionStarted, agent="helper", parent_execution_id=lead, root_execution_id=lead, depth=1)
    rig.one(ToolCompleted, agent="helper", tool_call_id="c2")
    rig.one(ToolCompleted, agent="lead", tool_call_id="c1", result="helped")
    assert [len(rig.of(StepStarted, agent=agent)) for agent in ("lead", "helper")] == [2, 2]


async def test_asking_a_person_is_waiting_and_no_failure(rig: Rig) -> None:
    await rig.play(Model(Call("search", "c1"), "done"), rig.tool(), approve=("search",))

    assert rig.of(Waiting, on="person")
    assert not rig.of(ToolFailed, refused=None) and not rig.of(StepFailed, refused=None)
    assert rig.one(ExecutionEnded).status == "completed"


async def test_a_fault_of_ours_never_reaches_the_agent(
    rig: Rig, monkeypatch: pytest.MonkeyPatch, swallowed: list[BaseException]
) -> None:
    def fail(*args: object, **kwargs: object) -> None:
        raise RuntimeError("our own bug")

    for block in (halfhalt.Execution, halfhalt.Step, halfhalt.ToolCall):
        monkeypatch.setattr(block, "record", fail)
    halfhalt.on(halfhalt.ExecutionEvent, fail)
    model = Model(Call("search", "c1"), "done")

    assert await rig.play(model, rig.tool()) == "done"
    assert "found q" in model.requests[1][-1].text
    assert {str(error) for error in swallowed} == {"our own bug"}
    swallowed.clear()
