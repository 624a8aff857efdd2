"""What every adapter makes of a reply: its words, its stream and its usage."""

import itertools

import pytest

import halfhalt
from halfhalt import ExecutionEnded, ReplyInterrupted, ReplyRepeating, StepCompleted, StepFailed
from halfhalt.testing import send
from halfhalt.testing.conformance._harness import (
    CACHE_WRITE_TOKENS,
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    REASONING_TOKENS,
    Call,
    Model,
    Reply,
)
from halfhalt.testing.conformance._rig import Rig, mentions, needs, until

_REFRAIN = "I will now look at the file once more, to be quite sure of it. "
_LONGEST = 2000


def babble(times: int = _LONGEST) -> Reply:
    return Reply(pieces=itertools.repeat(_REFRAIN, times))


def _cut_what_repeats() -> None:
    halfhalt.on(
        ReplyRepeating, lambda event: send(event.execution_id, "interrupt", step=event.step, text="it went round")
    )


@needs("words")
async def test_the_words_beside_a_call_are_the_reply(rig: Rig) -> None:
    words = "Once more.\nINTENDED: the test is flaky"
    await rig.play(Model(Reply(words, [Call("search", "c1")]), Call("search", "c2"), "done"), rig.tool())

    assert [step.response for step in rig.of(StepCompleted)] == [words, "", "done"]


@needs("words")
async def test_a_thought_is_not_the_reply(rig: Rig) -> None:
    await rig.play(
        Model(Reply("<think>\nINTENDED: or is it?\n</think>\nLooking.", [Call("search", "c1")]), "done"), rig.tool()
    )

    assert rig.of(StepCompleted)[0].response == "Looking."


@needs("usage")
async def test_a_step_has_its_model_and_every_kind_of_token(rig: Rig) -> None:
    await rig.play(Model(Call("search", "c1"), "done"), rig.tool())

    tokens = {"input": INPUT_TOKENS, "cached": CACHED_TOKENS, "cache_write": CACHE_WRITE_TOKENS}
    tokens |= {"output": OUTPUT_TOKENS, "reasoning": REASONING_TOKENS}
    for step in rig.of(StepCompleted):
        assert {kind: getattr(step, f"{kind}_tokens") for kind in tokens} == tokens
    assert len(rig.of(StepCompleted, model=rig.harness.model_name)) == 2


@needs("cut")
async def test_a_reply_that_repeats_itself_is_cut_and_the_run_goes_on(rig: Rig) -> None:
    _cut_what_repeats()
    model = Model(Call("search", "c1"), first := babble(), second := babble(), Call("search", "c2"), "done")

    assert await rig.play(model, rig.tool()) == "done"
    for reply in (first, second):
        await until(lambda: reply.closed)  # noqa: B023
        assert len(list(reply.pieces or ())) > _LONGEST / 2
    assert [mentions(request, "it went round") for request in model.requests] == [0, 0, 1, 1, 0]
    assert [step.step for step in rig.of(StepFailed, refused="interrupted")] == [2, 3]
    assert len(rig.ran) == 2


@needs("cut")
async def test_a_model_that_only_repeats_itself_is_not_asked_for_ever(rig: Rig) -> None:
    _cut_what_repeats()
    model = Model(babble() for _ in range(20))

    with pytest.raises(ReplyInterrupted):
        await rig.play(model, rig.tool())
    assert all(step.refused == "interrupted" for step in rig.of(StepFailed))
    assert len(rig.of(StepFailed)) == len(model.requests) < 20


@needs("cut")
async def test_a_reply_that_repeats_itself_is_left_whole_without_a_command(rig: Rig) -> None:
    assert await rig.play(Model(babble(100)), rig.tool()) == _REFRAIN * 100

    rig.one(ReplyRepeating)
    rig.one(ExecutionEnded, status="completed")
