"""Which agents are watched, and that the others are left as they were."""

import copy
import inspect
import pickle
import pkgutil
import types
from typing import Any

import pytest

import halfhalt
from halfhalt import CannotAttach, ExecutionEnded, ExecutionStarted, StepCompleted, ToolCompleted, ToolStarted
from halfhalt.adapters import install
from halfhalt.testing.conformance._harness import Call, Model
from halfhalt.testing.conformance._rig import Rig, one_mode

_LACKING = "halfhalt.testing.no_such_seam"
_LOOKS = inspect.signature, inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction


def _instrument(rig: Rig, **options: Any) -> None:
    install(rig.harness.seams)  # `instrument` does this itself only for halfhalt's own adapters
    halfhalt.instrument(**options)


def _searching() -> Model:
    return Model(Call("search", "c1"), "done", Call("search", "c2"), "done")


async def test_an_unattached_sub_agent_is_a_child_for_that_run_alone(rig: Rig) -> None:
    helper = await rig.unattached(_searching(), rig.tool())
    lead = await rig.build(Model(Call("delegate", "d1"), "done"), rig.delegate(helper), name="lead")
    heard: list[ToolStarted] = []
    rig.harness.attach(lead).on(ToolStarted, heard.append)
    await rig.run(lead)
    assert await rig.run(helper) == "done"

    parent, child = rig.of(ExecutionStarted)
    assert (child.parent_execution_id, child.depth) == (parent.execution_id, 1)
    assert child.agent != "lead"
    assert len(rig.of(StepCompleted, execution_id=child.execution_id)) == 2
    assert [event.tool_call_id for event in heard] == ["d1", "c1"]


async def test_other_agents_are_left_alone(rig: Rig) -> None:
    await rig.build(Model())

    assert await rig.run(await rig.unattached(_searching(), rig.tool())) == "done"
    assert not rig.events


@one_mode
async def test_what_is_wrapped_still_passes_for_itself(rig: Rig) -> None:
    await rig.build(Model())
    for seam in rig.harness.seams:
        wrapped, owner = pkgutil.resolve_name(seam), pkgutil.resolve_name(seam.rpartition(".")[0])
        original = wrapped.__wrapped__
        for look in _LOOKS:
            assert look(wrapped) == look(original), seam
        assert wrapped.__doc__ == original.__doc__, seam
        assert copy.deepcopy(wrapped) is wrapped, seam
        if isinstance(owner, type):
            assert not inspect.isfunction(original) or pickle.loads(pickle.dumps(wrapped)) is wrapped, seam
            assert type(wrapped.__get__(rig, owner)) is types.MethodType, seam  # so it can be copied and pickled


@one_mode
async def test_attaching_again_changes_the_options(rig: Rig) -> None:
    agent = await rig.build(Model("done"), name="first", session_id="chat-1")
    assert rig.harness.attach(agent, name="second") is rig.harness.attach(agent)
    await rig.run(agent)

    rig.one(ExecutionStarted, agent="second", session_id="chat-1")


async def test_instrument_attaches_agents_made_before_and_after(rig: Rig) -> None:
    before = await rig.unattached(_searching(), rig.tool())
    _instrument(rig, labels={"team": "a"})
    _instrument(rig, kinds={"search": "poll"})
    for agent in (before, await rig.unattached(_searching(), rig.tool())):
        assert await rig.run(agent) == "done"

    assert len(rig.of(ExecutionStarted, depth=0, labels={"team": "a"})) == len(rig.of(ExecutionStarted)) == 2
    assert (len(rig.of(StepCompleted)), len(rig.of(ToolCompleted, kind="poll"))) == (4, 2)


@one_mode
async def test_instrument_lets_commands_through(rig: Rig) -> None:
    _instrument(rig)
    rig.send_at(ExecutionStarted, "block", tool_name="search", text="that was tried")
    await rig.run(await rig.unattached(model := _searching(), rig.tool()))

    assert not rig.ran
    assert "that was tried" in model.requests[1][-1].text


@one_mode
async def test_instrument_attaches_an_agent_made_in_a_tool(rig: Rig) -> None:
    def delegate(query: str) -> object:
        return rig.harness.run(rig.harness.build(_searching(), [rig.tool()]), query, rig.streams)

    async def adelegate(query: str) -> object:
        return await rig.run(await rig.unattached(_searching(), rig.tool()), query)

    _instrument(rig)
    tool = rig.tool("delegate", adelegate if rig.is_async else delegate)
    await rig.run(await rig.unattached(Model(Call("delegate", "d1"), "done"), tool))

    rig.one(ToolCompleted, tool_call_id="c1", parent_execution_id=rig.one(ExecutionStarted, depth=0).execution_id)


@one_mode
async def test_instrument_and_attach_make_one_run_with_the_options_of_both(rig: Rig) -> None:
    agent = await rig.unattached(_searching(), rig.tool())
    _instrument(rig, session_id="everyone", labels={"team": "a"})
    await rig.run(agent)
    rig.harness.attach(agent, name="scout", session_id="chat-1")
    await rig.run(agent)

    _, second = rig.of(ExecutionEnded)
    assert (second.agent, second.session_id, second.labels) == ("scout", "chat-1", {"team": "a"})
    assert (len(rig.of(StepCompleted)), len(rig.of(ToolCompleted))) == (4, 2)


@one_mode
@pytest.mark.parametrize("way", ["attach", "instrument"])
async def test_a_client_takes_the_run_and_its_sub_agents(rig: Rig, way: str) -> None:
    client, seen = halfhalt.Client().local(namespace="team-a"), list[object]()
    halfhalt.on(ToolStarted, lambda event: seen.append((run := halfhalt.current()) and run.client))
    helper = await rig.build(_searching(), rig.tool())
    lead = await rig.unattached(Model(Call("delegate", "d1"), "done"), rig.delegate(helper))
    rig.harness.attach(lead, client=client) if way == "attach" else _instrument(rig, client=client)
    await rig.run(lead)

    assert seen == [client, client]


@one_mode
async def test_a_missing_seam_is_logged_or_with_strict_raises(
    rig: Rig, monkeypatch: pytest.MonkeyPatch, swallowed: list[BaseException]
) -> None:
    if not isinstance(rig.harness.seams, dict) or not rig.harness.seams:
        pytest.skip("the harness has no `seams`")
    await rig.build(Model(), strict=True)
    monkeypatch.setitem(rig.harness.seams, _LACKING, print)

    with pytest.raises(CannotAttach, match="no_such_seam"):
        await rig.build(Model(), strict=True)
    assert not swallowed
    assert await rig.play(Model("done")) == "done"
    assert "no_such_seam" in str(swallowed.pop())
