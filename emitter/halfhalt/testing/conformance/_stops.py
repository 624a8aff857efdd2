"""A stop keeps the work: a wrap-up ends with an answer, and a cancel hands back the messages."""

import pytest

import halfhalt
from halfhalt import ExecutionCancelled, ExecutionEnded, ExecutionEvent, StepCompleted, ToolCompleted, ToolFailed
from halfhalt.testing.conformance._harness import Call, Model
from halfhalt.testing.conformance._rig import Rig, forever, mentions, needs, one_mode


@needs("wrap_up")
@pytest.mark.parametrize(("after", "ran"), [(StepCompleted, 0), (ToolCompleted, 1)])
async def test_a_wrap_up_ends_with_the_answer_to_a_request_without_tool_use(
    rig: Rig, after: type[ExecutionEvent], ran: int
) -> None:
    rig.send_at(after, "wrap_up", text="say what is left")
    model = Model(Call("search", "c1"), "half is done", Call("search", "c2"), "all is done")
    agent = await rig.build(model, rig.tool())

    assert await rig.run(agent) == "half is done"
    assert model.requests[1][-1].role != "tool" and "say what is left" in model.requests[1][-1].text
    assert len(rig.ran) == ran
    rig.one(ExecutionEnded, status="completed", wrapped_up="operator", response="half is done")
    assert await rig.run(agent) == "all is done"
    assert model.may_call == [True, False, True, True]


@needs("wrap_up")
async def test_a_result_says_whether_its_run_was_wrapped_up(rig: Rig) -> None:
    rig.send_at(ToolCompleted, "wrap_up")
    agent = await rig.build(Model(Call("search", "c1"), "half is done", "all is done"), rig.tool(), remember=True)

    for cause in ("operator", None):
        await rig.run(agent)
        assert rig.harness.wrapped_up(agent) == cause


async def test_a_model_that_calls_on_after_a_wrap_up_is_cancelled(rig: Rig) -> None:
    rig.send_at(ToolCompleted, "wrap_up")
    model = Model(Call("search", "c1"), Call("search", "c2"), "done")

    with pytest.raises(ExecutionCancelled) as raised:
        await rig.play(model, rig.tool())
    assert raised.value.cause == "operator"
    assert (len(model.requests), len(rig.ran)) == (2, 1)
    rig.one(ToolFailed, tool_call_id="c2", refused="blocked")


@needs("wrap_up")
async def test_a_sub_agent_wraps_up_with_its_parent(rig: Rig) -> None:
    lead, helper = Model(Call("delegate", "d1"), "we got half"), Model(Call("search", "c1"), "I got half")
    agent = await rig.unattached(helper, rig.tool())
    halfhalt.on(ToolCompleted, lambda event: event.tool_call_id == "c1" and rig.send("wrap_up"))

    assert await rig.play(lead, rig.delegate(agent)) == "we got half"
    assert lead.may_call == helper.may_call == [True, False]
    assert mentions(lead.requests[1], "I got half")


@needs("messages")
@pytest.mark.parametrize("moment", ["in a call", "after the calls", "in a request"])
async def test_a_cancel_hands_back_messages_to_go_on_from(rig: Rig, moment: str) -> None:
    def stop() -> object:
        rig.send("cancel")
        if not rig.is_async and (run := halfhalt.current()):
            run.check_cancel()
        return forever()

    if moment == "after the calls":
        halfhalt.on(ToolCompleted, lambda event: event.tool_call_id == "c2" and rig.send("cancel"))
    model = Model(Call("read", "c1", {"query": "owls"}), Call("search", "c2", {"query": "bats"}), stop)
    search = rig.tool(body=lambda query: stop() if moment == "in a call" else "bats sleep")
    with pytest.raises(ExecutionCancelled) as raised:
        await rig.play(model, rig.tool("read"), search)

    assert raised.value.cause == "operator" and raised.value.messages
    heir = await rig.build(model := Model("done"), rig.tool("read"), search)
    assert await rig.harness.arun_from(heir, raised.value.messages, "go on") == "done"
    (request,) = model.requests
    first, second = (message.text for message in request if message.role == "tool")
    assert "found owls" in first
    assert ("cancelled" if moment == "in a call" else "bats sleep") in second
    assert [mentions(request, text) for text in ("the question", "go on")] == [1, 1]


@needs("messages")
@one_mode
async def test_an_enclosing_execution_that_is_cancelled_has_the_messages(rig: Rig) -> None:
    agent = await rig.build(Model(Call("search", "c1"), "done"), rig.tool())
    halfhalt.on(ToolCompleted, lambda event: rig.send("cancel"))

    with pytest.raises(ExecutionCancelled) as raised, halfhalt.execution("request"):
        await rig.run(agent)
    assert "the question" in str(raised.value.messages)
