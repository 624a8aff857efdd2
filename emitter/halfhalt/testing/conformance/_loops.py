"""With the real detectors: a framework's ways must neither hide a loop nor make one up."""

import asyncio
import itertools

import pytest

import halfhalt
from halfhalt import ExecutionCancelled, ExecutionEnded, ExecutionStarted, ToolCompleted, ToolFailed
from halfhalt.adapters import _approvals
from halfhalt.testing.conformance._harness import INPUT_TOKENS, OUTPUT_TOKENS, Call, Model
from halfhalt.testing.conformance._rig import Rig, async_modes, one_mode, until


def _repeating(times: int) -> Model:
    return Model(*(Call("search", f"c{number}") for number in range(times)), "done")


def _was_nudged(model: Model) -> bool:
    return any(request[-1].role != "tool" and "search" in request[-1].text for request in model.requests[1:])


@one_mode
async def test_a_loop_is_nudged_blocked_and_cancelled(rig: Rig) -> None:
    halfhalt.local()
    with pytest.raises(ExecutionCancelled):
        await rig.play(model := _repeating(25), rig.tool())

    assert _was_nudged(model)
    assert rig.of(ToolFailed, refused="blocked")


@one_mode
async def test_what_the_model_does_not_see_hides_no_loop(rig: Rig) -> None:
    halfhalt.local()
    results = [rig.harness.with_extras("the owl is in the barn", "o" * size + "h") for size in range(25)]
    with pytest.raises(ExecutionCancelled):
        await rig.play(_repeating(25), rig.tool(body=lambda query: results.pop()))

    (reported,) = {repr(event.result) for event in rig.of(ToolCompleted)}
    assert "the owl is in the barn" in reported


@one_mode
async def test_what_the_model_does_see_is_news(rig: Rig) -> None:
    halfhalt.local()
    results = [
        rig.harness.with_extras(f"the {bird} is in the barn", "") for bird in ("owl", "jay", "tit", "hen", "emu")
    ]

    assert await rig.play(model := _repeating(5), rig.tool(body=lambda query: results.pop())) == "done"
    assert not _was_nudged(model)


@async_modes
async def test_automatic_approval_hides_no_loop(rig: Rig, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_approvals, "QUICKEST_PERSON", 60)
    halfhalt.local()
    agent = await rig.build(model := _repeating(25), rig.tool(), approve=("search",))
    with pytest.raises(ExecutionCancelled):
        await rig.harness.arun_approved(agent, "go", rig.streams, lambda: asyncio.sleep(0))

    assert _was_nudged(model)
    assert rig.of(ToolFailed, refused="blocked")


@async_modes
async def test_a_person_may_approve_one_call_many_times(rig: Rig, monkeypatch: pytest.MonkeyPatch) -> None:
    """Also after a few approvals that were automatic."""
    halfhalt.local()
    agent, asked = await rig.build(model := _repeating(12), rig.tool(), approve=("search",)), itertools.count()
    monkeypatch.setattr(_approvals, "QUICKEST_PERSON", 60)

    async def ask() -> None:
        if next(asked) >= 2:
            monkeypatch.setattr(_approvals, "QUICKEST_PERSON", 0.01)
            await asyncio.sleep(0.02)

    assert await rig.harness.arun_approved(agent, "go", rig.streams, ask) == "done"
    assert len(rig.ran) == 12
    assert not _was_nudged(model)
    await until(lambda: len(rig.of(ExecutionEnded, status="completed")) == len(rig.of(ExecutionStarted)))


async def test_an_unattached_sub_agent_counts_against_the_budget(rig: Rig) -> None:
    halfhalt.local(f"[budget]\ntokens = {3 * (INPUT_TOKENS + OUTPUT_TOKENS)}")
    helper = await rig.unattached(Model(Call("search", f"c{n}", {"query": str(n)}) for n in range(9)), rig.tool())

    assert await rig.play(Model(Call("delegate", "d1"), "done"), rig.delegate(helper)) == "done"
    child, parent = rig.of(ExecutionEnded)
    assert child.status == "cancelled"  # its model went on calling after the wrap-up
    assert (parent.status, parent.wrapped_up) == ("completed", "budget")
    assert len(rig.of(ToolCompleted, tool_name="search")) <= 3
