"""What holds for any run, whatever its tools are called."""

import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from halfhalt_detectors.builtin.loop.rules import RULES
from tests.support.script import World
from tests.support.stories import source

NAMES = st.sampled_from(
    ["read", "edit", "search", "sleep", "wait", "poll", "flip", "random", "think", "ask", "x", "読む"]
)
KEYS = st.sampled_from(["query", "offset", "depth", "timeout", "request_id", "reason", "command", "x"])
ARGS = st.dictionaries(KEYS, st.sampled_from([1, 2, "a", "b"]), max_size=2)
OUTCOMES = st.sampled_from([{"result": "ok"}, {"result": source(1)}, {"result": []}, {"error": "It is malformed"}])
CALLS = st.tuples(NAMES, ARGS, OUTCOMES)


@given(CALLS)
def test_no_name_exempts_an_exact_loop(call):
    world, (tool, args, outcome) = World(), call
    run = world.start()
    for _ in range(16):
        run.turn(tool, args, **outcome)
    assert world.stopped


@given(st.lists(CALLS, min_size=1, max_size=6))
def test_a_run_that_finds_something_new_every_few_steps_is_never_stopped(calls):
    world = World()
    run = world.start()
    for n in range(8):
        run.turn("look", {"at": n}, source(-n))
        for tool, args, outcome in calls:
            run.turn(tool, args, **outcome)
    assert not world.stopped


@given(NAMES, KEYS, OUTCOMES)
def test_calls_that_all_differ_are_never_blocked_and_not_stopped_within_30_steps(tool, key, outcome):
    world = World()
    run = world.start()
    for n in range(30):
        run.turn(tool, {key: 10 * n, "station": 4}, **outcome)
    assert set(world.actions()) <= {"nudge"}


def copies(world, count, tool="send_mail", args=None):
    run = world.start()
    run.step()
    for n in range(count):
        run.begin_call(
            tool, (args or (lambda n: {"to": "ines", "text": "Your room is ready, and the key is at the desk."}))(n)
        )
    return world.actions()


def test_the_third_copy_of_a_write_in_one_step_is_blocked_before_any_has_ended():
    assert copies(World(), 2) == []
    assert copies(World(), 3) == ["block"]


def test_copies_of_a_read_and_writes_that_differ_are_left_alone():
    assert copies(World(), 20, tool="read_mail") == []
    assert (
        copies(World(), 20, args=lambda n: {"to": f"guest{n}", "text": "Your room is ready, and so is the key."}) == []
    )


def test_the_manual_has_the_same_table_of_rules():
    page = (Path(__file__).parents[2] / "docs/detection.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \| ([\d.]+) \|", page, re.MULTILINE)
    assert rows == [(rule.name, rule.strength.name.lower(), str(rule.weight)) for rule in RULES]
