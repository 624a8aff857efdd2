"""With the real detectors, and a model that reacts to what it is told: deliberate work ends well, and runaways end."""

import asyncio
import hashlib
import itertools
from collections.abc import Iterable, Iterator

import pytest

import halfhalt
from halfhalt import ExecutionCancelled, ExecutionEnded, ExecutionStarted, StepFailed, ToolFailed, ToolStarted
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
from halfhalt.testing.conformance._replies import babble
from halfhalt.testing.conformance._rig import Rig, needs, one_mode, until

ANSWER = "INTENDED: the task asks for every one of these"
DONE, WRAPPED = "all is done", "half is done"


def searching(queries: Iterable[str], *, answers: bool = False) -> Model:
    """A model that makes one search in each step, and gives its answer when tool use is off or the queries run out.

    With `answers`, it says that the repetition is meant whenever a nudge offers that.
    """

    def script() -> Iterator[object]:
        for number, query in enumerate(queries):
            if not model.may_call[-1]:
                yield WRAPPED
            last = model.requests[-1][-1]
            was_asked = last.role != "tool" and "INTENDED:" in last.text
            yield Reply(ANSWER if answers and was_asked else "", [Call("search", f"c{number}", {"query": query})])
        yield DONE

    model = Model(script())
    return model


async def _wait_a_moment(event: ToolStarted) -> None:
    await asyncio.sleep(0.01)


def _unrelated_words() -> Iterator[str]:
    letters = str.maketrans("0123456789abcdef", "aeioubdgklmnprst")
    return (hashlib.sha256(b"%d" % number).hexdigest()[:9].translate(letters) for number in itertools.count())


@needs("wrap_up")
async def test_an_exact_loop_ends_with_an_answer_within_16_steps(rig: Rig) -> None:
    halfhalt.local()

    assert await rig.play(model := searching(["owls"] * 40), rig.tool()) == WRAPPED
    assert len(model.requests) <= 16
    rig.one(ExecutionEnded, status="completed", wrapped_up="loop")


@needs("words")
async def test_20_reruns_complete_if_the_model_says_that_they_are_meant(rig: Rig) -> None:
    halfhalt.local(capture="none")

    assert await rig.play(searching(["owls"] * 20, answers=True), rig.tool()) == DONE
    assert len(rig.ran) == 20


@needs("wrap_up")
@one_mode
async def test_the_models_answer_does_not_count_in_a_result(rig: Rig) -> None:
    halfhalt.local()

    assert await rig.play(model := searching(["owls"] * 40), rig.tool(body=lambda query: ANSWER)) == WRAPPED
    assert len(model.requests) <= 16


@needs("words", "long_runs")
@one_mode
async def test_a_sweep_of_200_names_completes_if_the_model_says_that_it_is_meant(rig: Rig) -> None:
    halfhalt.local()
    model = searching(itertools.islice(_unrelated_words(), 200), answers=True)

    assert await rig.play(model, rig.tool(body=lambda query: "No results.")) == DONE
    assert len(rig.ran) == 200


@needs("words", "wrap_up", "long_runs")
@one_mode
async def test_an_exact_loop_that_always_answers_ends_within_90_steps(rig: Rig) -> None:
    halfhalt.local()

    assert await rig.play(model := searching(["owls"] * 120, answers=True), rig.tool()) == WRAPPED
    assert 20 < len(model.requests) <= 90


@needs("wrap_up", "long_runs")
@one_mode
async def test_fruitless_searches_end_after_30_steps_and_within_100(rig: Rig) -> None:
    halfhalt.local()
    model = searching(itertools.islice(_unrelated_words(), 120))

    assert await rig.play(model, rig.tool(body=lambda query: "No results.")) == WRAPPED
    assert 30 < len(model.requests) <= 100


@pytest.mark.parametrize(
    ("kind", "queries", "ran"), [("write", "aaaaaa", 2), ("write", "abcdef", 6), ("read", "aaa", 3)]
)
async def test_only_copies_of_one_write_are_refused_inside_a_batch(rig: Rig, kind: str, queries: str, ran: int) -> None:
    halfhalt.local()
    if rig.is_async:  # with a hook that waits, all the calls have begun before the first asks the gate
        halfhalt.on(ToolStarted, _wait_a_moment)
    batch = [Call("mail", f"c{number}", {"query": query}) for number, query in enumerate(queries)]

    assert await rig.play(model := Model(batch, "done"), rig.tool("mail"), kinds={"mail": kind}) == "done"
    assert (len(rig.ran), len(rig.of(ToolFailed, refused="blocked"))) == (ran, len(batch) - ran)
    assert sum(message.role == "tool" for message in model.requests[1]) == len(batch)


@needs("cut")
async def test_the_detector_cuts_a_reply_although_no_text_is_captured(rig: Rig) -> None:
    halfhalt.local(capture="none")
    model = Model(reply := babble(), Call("search", "c1"), "done")

    assert await rig.play(model, rig.tool()) == "done"
    await until(lambda: reply.closed)
    assert next(reply.pieces or iter(()), None), "the stream was read to its end"
    assert "repeating itself" in model.requests[1][-1].text
    rig.one(StepFailed, refused="interrupted")


@needs("usage", "wrap_up")
async def test_a_cost_budget_counts_every_kind_of_token(rig: Rig) -> None:
    fresh, visible = INPUT_TOKENS - CACHED_TOKENS - CACHE_WRITE_TOKENS, OUTPUT_TOKENS - REASONING_TOKENS
    tokens = {"input": fresh, "cached": CACHED_TOKENS, "cache_write": CACHE_WRITE_TOKENS}
    tokens |= {"output": visible, "reasoning": REASONING_TOKENS}
    # Each kind costs one dollar in each step.
    prices = "\n".join(f"{kind} = {1e6 / count}" for kind, count in tokens.items())
    halfhalt.local(f'[budget]\ncost = 52.0\n[prices."{rig.harness.model_name}"]\n{prices}')

    assert await rig.play(model := searching(itertools.islice(_unrelated_words(), 20)), rig.tool()) == WRAPPED
    assert 10 <= len(model.requests) <= 12
    rig.one(ExecutionEnded, status="completed", wrapped_up="budget")


@needs("messages")
@one_mode
async def test_a_detectors_cancel_says_why_and_where_to_look(rig: Rig) -> None:
    halfhalt.local()
    with pytest.raises(ExecutionCancelled) as raised:
        await rig.play(Model(Call("search", f"c{number}") for number in range(25)), rig.tool())

    assert raised.value.cause == "loop"
    assert "search" in raised.value.reason
    assert rig.one(ExecutionStarted).execution_id in str(raised.value)
    assert str(raised.value.messages).count("found q") >= len(rig.ran)
