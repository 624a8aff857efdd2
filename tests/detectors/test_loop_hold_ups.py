"""Time that the harness takes is no pause of the agent's, and a compaction excuses one more look."""

import pytest

from halfhalt_protocol import events as e
from tests.support.script import World
from tests.support.stories import source, word


def hold_up(run, on, seconds=30):
    run.emit(e.Waiting, on=on)
    run.world.wait(seconds)
    run.emit(e.Waiting)


@pytest.mark.parametrize(("on", "stopped"), [("harness", True), ("compaction", True), ("background", False)])
def test_only_the_agents_own_waits_make_a_repeat_a_poll(on, stopped):
    world = World(forgetful=True)
    run = world.start()
    for _ in range(14 if on == "compaction" else 13):
        run.turn("list", {"dir": "src"}, "main.rs")
        hold_up(run, on)
    assert world.actions() == (["nudge", "block", "wrap_up"] if stopped else [])


@pytest.mark.parametrize("asked_again", [True, False])
def test_a_step_that_sums_two_prompts_does_not_make_the_next_another_question(asked_again):
    world = World()
    run = world.start()
    for number in range(13):
        if number % 3 == 2 and asked_again:
            hold_up(run, "harness", 1)
        run.step(input_tokens=2000 if number % 3 == 2 else 1000)
        run.end_call(run.begin_call("list", {"dir": "src"}), "main.rs")
    assert ("wrap_up" in world.actions()) is asked_again


def test_a_poll_that_says_not_yet_may_be_paced_by_the_harness():
    world = World()
    run = world.start()
    for _ in range(20):
        run.turn("get_job", {"id": 7}, "status: pending")
        hold_up(run, "harness")
    assert world.actions() == []


@pytest.mark.parametrize("gets_further", [True, False])
def test_rereading_after_a_compaction_is_excused_while_the_run_gets_further(gets_further):
    world = World()
    run = world.start()
    for round in range(5):
        for number in range(15 + round * gets_further):
            run.turn("read_file", {"path": f"{word(number)}.py"}, source(number))
        hold_up(run, "compaction")
    assert (world.actions() == []) is gets_further
