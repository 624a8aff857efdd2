"""Every kind of loop is stopped, and its healthy look-alikes are not."""

from itertools import count, islice

import pytest

from tests.support.script import World
from tests.support.stories import DOUBTFUL, LOOPS, STRUGGLING, WORK, jitter


def calls_of(story, length):
    rounds = (story(n) for n in count())
    return islice((call for made in rounds for call in (made if isinstance(made, list) else [made])), length)


def tell(story, length, *, steps=True, **options):
    """Play a story until it is cancelled. Returns the world, and the number of calls made before each action."""
    world = World(**options)
    run, first = world.start(), {}
    for number, call in enumerate(calls_of(story, length), 1):
        world.now += call.pause
        thinking = 1 + jitter(number) / 600 + call.think
        if steps:
            run.step(took=thinking)
        else:
            world.now += thinking
        outcome = {"error": call.result} if call.failed else {"result": call.result}
        run.call(call.tool, call.args, took=call.took, kind=call.kind, **outcome)
        for action in world.actions():
            first.setdefault(action, number)
        if "wrap_up" in first or "cancel" in first:
            break
    return world, first


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_nudged_and_then_cancelled(name):
    _, first = tell(LOOPS[name], 45)
    assert first.get("nudge", 99) <= 28
    assert first.get("cancel", 0) > first["nudge"] + 1


@pytest.mark.parametrize("name", WORK)
def test_work_is_left_alone(name):
    world, _ = tell(WORK[name], 70)
    assert [finding.message for finding in world.findings] == []


@pytest.mark.parametrize("name", DOUBTFUL)
def test_doubtful_work_gets_a_nudge_at_most(name):
    _, first = tell(DOUBTFUL[name], 150)
    assert set(first) <= {"nudge"}


@pytest.mark.parametrize("name", STRUGGLING)
def test_work_that_mostly_fails_is_not_cancelled(name):
    _, first = tell(STRUGGLING[name], 150)
    assert "cancel" not in first


@pytest.mark.parametrize("name", list(LOOPS)[::3])
def test_verdicts_need_no_text_and_no_steps_and_survive_a_takeover(name):
    def verdicts(**options):
        world, first = tell(LOOPS[name], 45, **options)
        return first, [(finding.kind, finding.score) for finding in world.findings]

    assert verdicts() == verdicts(capture="none", steps=False, forgetful=True)
