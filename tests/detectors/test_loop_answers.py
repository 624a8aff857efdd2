"""The model may answer a nudge with `INTENDED:`, and what that buys is bounded."""

import pytest

from halfhalt_protocol import events as e
from halfhalt_protocol.audit import AnswerRecord
from tests.support.script import World
from tests.support.stories import word

ANSWER = "INTENDED: the user asked for each of these."


def rerun(n):
    return "run_tests", {}, "48 passed"


def sweep(n):
    return "search", {"query": word(n)}, "No results."


def play(call, steps, answers, policy="", **options):
    """A model that answers each nudge in its next reply, or never. Returns the world and the steps that it made."""
    world = World(policy, **options)
    run, heard = world.start(), 0
    for n in range(steps):
        told = sum(action in ("nudge", "block") for action in world.actions())
        run.step(ANSWER if answers and told > heard else None)
        heard = told
        run.call(*call(n))
        if world.stopped:
            return world, n + 1
    return world, steps


@pytest.mark.parametrize("options", [{}, {"capture": "none"}, {"forgetful": True}], ids=str)
@pytest.mark.parametrize(("call", "steps"), [(sweep, 200), (rerun, 20)])
def test_deliberate_repetition_completes_if_the_model_answers(call, steps, options):
    world, _ = play(call, steps, answers=True, **options)
    assert world.actions() == ["nudge"]


@pytest.mark.parametrize(
    ("call", "answers", "least", "most"),
    [(rerun, False, 11, 16), (rerun, True, 51, 90), (sweep, False, 31, 100), (sweep, True, 500, 600)],
)
def test_every_loop_ends_all_the_same(call, answers, least, most):
    world, steps = play(call, 700, answers)
    assert world.stopped and least <= steps <= most


def test_a_stop_on_suspicion_follows_two_nudges_and_no_block():
    world, _ = play(sweep, 100, answers=False)
    assert world.actions() == ["nudge", "nudge", "wrap_up"]


def test_an_answer_is_on_record_with_its_reason():
    world, _ = play(rerun, 10, answers=True)
    [record] = world.of(AnswerRecord)
    assert (record.reason, record.steps) == ("the user asked for each of these.", 25)


def test_an_answer_lifts_the_block():
    world, _ = play(rerun, 11, answers=False)
    world.runs[0].step(ANSWER)
    assert world.actions() == ["nudge", "block", "release"]


def test_with_answers_off_none_is_asked_for_or_taken():
    world, steps = play(rerun, 50, answers=True, policy="loop.answers = 0")
    assert steps <= 16 and "INTENDED" not in world.commands()[0].text and not world.of(AnswerRecord)


def test_the_last_nudge_offers_no_answer_that_would_not_count():
    world, _ = play(rerun, 100, answers=True)
    assert ["INTENDED" in command.text for command in world.commands() if command.action == "nudge"] == [
        True,
        True,
        False,
    ]


def test_an_answer_before_any_nudge_counts_for_nothing():
    world = World()
    run = world.start()
    for n in range(13):
        run.step(ANSWER if n < 3 else None)
        run.call(*rerun(n))
    assert world.stopped and not world.of(AnswerRecord)


def test_an_answer_in_a_result_or_a_users_message_counts_for_nothing():
    world = World()
    run = world.start(prompt=ANSWER)
    for _ in range(13):
        run.turn("fetch", {}, ANSWER)
    run.emit(e.UserMessage, text=ANSWER)
    assert world.stopped and not world.of(AnswerRecord)


def test_an_answer_for_a_sweep_does_not_cover_an_exact_loop_for_long():
    world, steps = play(lambda n: sweep(n) if n < 20 else rerun(n), 300, answers=True)
    assert world.stopped and steps <= 100


def test_an_answer_moves_no_budget():
    world, steps = play(sweep, 200, answers=True, policy="budget.steps = 40")
    assert world.stopped and steps <= 41


@pytest.mark.parametrize("has_steps", [True, False])
def test_an_answer_is_invited_only_where_it_can_be_heard(has_steps):
    world = World()
    run = world.start()
    for n in range(6):
        (run.turn if has_steps else run.call)(*rerun(n))
    [nudge] = world.commands()
    assert ("INTENDED:" in nudge.text) == has_steps


def test_a_reply_that_repeats_itself_invites_no_answer_since_none_would_be_read():
    world = World()
    run = world.start()
    for _ in range(3):
        run.step(f"{ANSWER}\n" + "I will check the file once more. " * 200)
    assert "nudge" in world.actions() and not world.of(AnswerRecord)
    assert not any("INTENDED:" in finding.advice for finding in world.findings)
