"""Delegation that recurses or goes round."""

import pytest

from halfhalt_protocol import events as e
from halfhalt_protocol.commands import STOPS
from tests.support.script import World
from tests.support.stories import source, word


@pytest.fixture
def world():
    return World()


def delegate(world, depth, agent=lambda n: "helper", prompt=lambda n: "Find the tariff", work=lambda run, n: None):
    run = None
    for n in range(depth):
        run = world.start(f"run-{n}", parent=run, agent=agent(n), prompt=prompt(n))
        work(run, n)
        run.step()
        run.begin_call("delegate")


def stopped(world):
    return [command.target.execution_id for command in world.commands() if command.action in STOPS]


@pytest.mark.parametrize(
    ("depth", "options"),
    [
        (10, {}),
        (12, {"agent": lambda n: ["triage", "billing", "support"][n % 3]}),
        (11, {"work": lambda run, n: run.turn("read", {}, source("same"))}),
        (33, {"prompt": word}),
        (33, {"prompt": lambda n: None}),
    ],
    ids=["recursion", "ring", "same work", "reworded", "no prompts"],
)
@pytest.mark.parametrize("forgetful", [False, True])
def test_delegation_without_work_is_stopped_where_it_began(depth, options, forgetful):
    world = World(forgetful=forgetful)
    delegate(world, depth, **options)
    assert stopped(world)[0] in ("run-0", "run-1")
    assert {finding.kind for finding in world.findings} == {"delegation"}


def test_a_wrap_up_of_the_oldest_reaches_the_whole_line(world):
    delegate(world, 14)
    commands = [(sent.address, sent.delivery.command) for sent in world.sent if sent.delivery.command]
    told = {address.execution_id for address, command in commands if command.action in STOPS}
    assert told == {f"run-{n}" for n in range(14)}


def test_the_newest_delegate_is_told_to_do_the_task_itself(world):
    delegate(world, 4)
    [nudge] = [command for command in world.commands() if command.target.execution_id == "run-3"]
    assert nudge.text.startswith("The task has been passed on 3 times with no new work done: `helper` → `helper`")
    assert "Do the task yourself" in nudge.text


def test_the_agent_above_the_recursion_is_spared(world):
    delegate(world, 12, agent=lambda n: "helper" if n else "chief")
    assert stopped(world)[0] == "run-1"
    assert "run-0" not in stopped(world)


@pytest.mark.parametrize(
    "options",
    [
        {"agent": word},
        {"work": lambda run, n: run.turn("read", {"n": n}, source(n))},
        {"work": lambda run, n: run.step(f"Part {n} is written")},
        {"work": lambda run, n: run.emit(e.UserMessage)},
    ],
    ids=["pipeline", "calls", "replies", "user"],
)
def test_a_long_line_of_delegates_that_work_is_left_alone(world, options):
    delegate(world, 30, **options)
    assert world.findings == []


def test_many_children_with_one_prompt_are_left_alone(world):
    parent = world.start(prompt="Vote")
    for n in range(30):
        world.start(f"child-{n}", parent=parent, prompt="Vote").end(response="yes")
    assert world.findings == []


def relay(
    world, agent=lambda n: ["writer", "critic"][n % 2], prompt=lambda n: "Draft", work=lambda run, n: None, pause=0
):
    parent = world.start()
    for n in range(20):
        world.now += pause
        child = world.start(f"child-{n}", parent=parent, agent=agent(n), prompt=prompt(n))
        work(child, n)
        child.end(response="Back to you")


@pytest.mark.parametrize("forgetful", [False, True])
def test_children_that_hand_the_same_thing_round_get_their_parent_stopped(forgetful):
    world = World(forgetful=forgetful)
    relay(world)
    assert world.actions()[:3] == ["nudge", "nudge", "wrap_up"]
    assert stopped(world)[0] == "run"
    assert world.findings[0].message.endswith(
        "3 times with no new work done: `critic` → `writer` → `critic` → `writer`."
    )


@pytest.mark.parametrize(
    "options",
    [
        {"prompt": word},
        {"prompt": lambda n: None},
        {"work": lambda run, n: run.turn("take", {}, word(n))},
        {"pause": 60},
    ],
    ids=["new drafts", "no prompts", "work", "schedule"],
)
def test_children_that_take_turns_at_work_are_left_alone(world, options):
    relay(world, **options)
    assert world.findings == []
