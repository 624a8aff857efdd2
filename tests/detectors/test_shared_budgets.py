"""Budgets for a session or a day, over several partitions."""

import random

import pytest

from halfhalt_detectors.fleetwide import shared_budgets
from halfhalt_protocol import subjects
from halfhalt_protocol.log import PolicyChanged
from tests.support.fleet import PARTITIONS, finish, partition_of, partitioned, state_of
from tests.support.script import World

DOLLAR = {"cost": 1.0, "input_tokens": 10}
DAY = 86_400


def is_refused(world, id, **start):
    """Whether a new run is cancelled before its first step."""
    run = world.start(id, **start)
    world.wait(1)
    run.end()
    return any((command.action, command.target.execution_id) == ("cancel", id) for command in world.commands())


def spend(world, dollars, **start):
    ids = [f"{world.engines.sequence}-{number}" for number in range(dollars)]
    for id in ids:
        finish(world, id, 1, usage=DOLLAR, **start)
    world.wait(1)
    return ids


def test_a_session_has_one_budget_in_all_partitions_and_others_have_their_own():
    world = partitioned('budget = { cost = 20.5, per = "session" }')
    ids = spend(world, 20, session_id="chat")
    assert set(map(partition_of, ids)) == set(PARTITIONS)
    assert not is_refused(world, "within", session_id="chat")
    spend(world, 1, session_id="chat", agent="another")
    world.now += 3 * DAY
    world.wait(1)
    assert is_refused(world, "over", session_id="chat")
    assert not is_refused(world, "other", session_id="other")
    assert not is_refused(world, "other team", session_id="chat", namespace="team")


def test_a_day_is_a_namespaces_and_ends_at_midnight_utc():
    world = partitioned('budget = { cost = 5, per = "day" }')
    spend(world, 3, agent="a")
    spend(world, 3, agent="b")
    assert not is_refused(world, "other team", namespace="team")
    world.now += DAY - world.now % DAY - 10
    assert is_refused(world, "late", agent="c")
    world.wait(10)
    assert not is_refused(world, "early", agent="c")


def test_in_a_rule_for_agents_each_has_a_day_of_its_own_and_a_runs_budget_still_holds():
    world = partitioned('budget.steps = 4\n[[rule]]\nagent = "*"\nbudget = { cost = 5, per = "day" }')
    spend(world, 6, agent="a")
    assert is_refused(world, "first", agent="a")
    assert not is_refused(world, "second", agent="b")
    finish(world, "long", 5, usage={"cost": 0.01}, agent="b")
    assert "The run is reaching the end of its budget of 4 steps." in [finding.message for finding in world.findings]


def test_a_run_under_way_is_told_what_is_left_and_wrapped_up_when_others_spend_the_rest():
    world = partitioned('budget = { cost = 100, per = "day" }')
    slow = world.start("slow", emitter="slow")

    def go_on():
        for _ in range(2):
            slow.step(cost=0.5)
            world.wait(1)

    go_on()
    finish(world, "dear", 1, usage={"cost": 84})
    go_on()
    (nudge,) = world.commands("slow")
    assert "of its budget of $100.00 for today, which leaves $1" in nudge.text
    finish(world, "dearer", 1, usage={"cost": 30})
    go_on()
    assert world.actions("slow")[:2] == ["nudge", "wrap_up"]


def test_children_are_charged_to_their_root_and_a_mode_is_obeyed():
    world = World('mode = "observe"\nbudget = { steps = 3, per = "session" }')
    root = world.start("root", session_id="chat")
    finish(world, "child", 4, parent=root, agent="helper")
    root.end()
    assert not is_refused(world, "next", session_id="chat")
    assert (world.actions(), world.withheld[-1]) == ([], ("cancel", "observe"))


def test_a_higher_limit_lets_runs_go_on_and_forgets_nothing():
    world = partitioned('budget = { cost = 5, per = "day" }')
    spend(world, 6)
    world.apply(PolicyChanged(text='budget = { cost = 8, per = "day" }'))
    assert not is_refused(world, "first")
    spend(world, 3)
    assert is_refused(world, "second")


def test_without_the_fleet_engine_a_partition_goes_by_what_it_knows_and_catches_up():
    world = partitioned('budget = { cost = 10, per = "day" }')
    world.engines.stalled.add(subjects.FLEET)
    spend(world, 12)
    assert not world.stopped
    world.now += 1
    world.engines.stalled.clear()
    assert is_refused(world, "next")


@pytest.mark.parametrize("seed", range(4))
def test_takeovers_backlogs_and_resent_batches_neither_lose_nor_double_a_dollar(seed):
    rng = random.Random(seed)
    world = partitioned('budget = { cost = 1e6, per = "day" }\n[[rule]]\nbudget = { cost = 1e6, per = "session" }')
    engines, spent = world.engines, dict.fromkeys("abc", 0)
    runs = [(world.start(f"run-{number}", session_id=session), session) for number, session in enumerate("abcabcab")]
    for _ in range(150):
        (run, session), name, dollars = rng.choice(runs), rng.choice(list(engines.engines)), rng.randint(1, 9)
        run.step(cost=dollars, took=0.01)
        spent[session] += dollars
        match rng.randrange(12):
            case 0:
                engines.save(name)
            case 1:
                engines.crash(name)
            case 2:
                engines.stalled ^= {name}
            case 3:
                world.apply(run.last)
            case 4:
                world.wait(1)
            case 5:
                world.now += 100  # an outage, after which the partitions drop their idle accounts
                world.wait(1)
    engines.stalled.clear()
    world.wait(8)
    totals = state_of(engines.fleet, "shared_budgets")
    assert {name[-1]: total.spent.cost for name, total in totals.sessions["default"].items()} == spent
    assert totals.days["default"]["namespace"].spent[::2] == (150, sum(spent.values()))


def test_a_crowd_of_sessions_is_bounded_and_never_pushes_out_the_day(monkeypatch):
    monkeypatch.setattr(shared_budgets, "MAX_SESSIONS", 10)
    world = World('budget = { cost = 29.5, per = "day" }\n[[rule]]\nbudget = { cost = 9, per = "session" }')
    for number in range(30):
        spend(world, 1, session_id=f"chat-{number}")
    assert len(state_of(world.engines.fleet, "shared_budgets").sessions["default"]) == 10
    assert world.engines.fleet.journal.counts["accounts_evicted"] == 20
    assert is_refused(world, "next")


def test_an_unpriced_model_is_reported_once_in_the_whole_fleet():
    world = partitioned("budget.cost = 5")
    for number in range(12):
        finish(world, f"run-{number}", 2, usage={"input_tokens": 10})
    assert [finding.kind for finding in world.findings] == ["no_price"]
