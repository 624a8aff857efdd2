"""Each agent's usual length: what is learned, who is nudged, and what must not move it."""

import random

import msgspec
import pytest

from halfhalt_detectors.fleetwide import usual_length
from halfhalt_detectors.fleetwide.settings import UsualLengthSettings
from halfhalt_detectors.fleetwide.usual_length import Baseline, judge
from halfhalt_protocol import events as e
from halfhalt_protocol.log import Amounts
from tests.support.fleet import finish, partitioned, state_of
from tests.support.script import World

DEFAULTS = UsualLengthSettings()
QUICK = "usual_length = { runs = 3, at_least = 10 }\n"


def teach(world, *lengths, **options):
    for steps in lengths:
        finish(world, f"taught-{world.engines.sequence}", steps, **options)
    world.wait(1)
    return world


def nudged_at(world, steps, **options):
    id = finish(world, f"tried-{world.engines.sequence}", steps, **options).id
    return [finding.step for finding in world.findings if finding.execution_id == id]


def learned(*runs, settings=DEFAULTS):
    baseline = Baseline()
    for run in runs:
        baseline.learn(run if isinstance(run, Amounts) else Amounts(run), settings)
    return baseline


def test_with_no_set_up_30_runs_in_any_partitions_teach_it_and_a_long_run_gets_one_nudge():
    world = teach(partitioned(), 28, *[2] * 28)
    assert nudged_at(world, 60, status="error") == []
    teach(world, 2)
    assert nudged_at(world, 55, status="error") == []
    assert nudged_at(world, 120) == [56]
    (nudge,) = world.commands()
    assert nudge.action == "nudge"
    assert "taken 56 steps. The longest of this agent's usual runs took 28 steps." in nudge.text


def test_an_agent_with_short_runs_has_50_steps():
    usual = learned(*[3] * 30).usual
    assert (judge(Amounts(49), usual, DEFAULTS), judge(Amounts(50), usual, DEFAULTS).threshold) == (None, 50)


def test_agents_and_namespaces_are_learned_apart():
    world = teach(World(QUICK, forgetful=True), 2, 2, 2)
    assert nudged_at(world, 11, agent="other") == nudged_at(world, 11, namespace="team") == []
    assert nudged_at(world, 11) == [10]


@pytest.mark.parametrize("ending", [{"status": "error"}, {"status": "cancelled"}, {"wrapped_up": "budget"}])
def test_only_a_run_that_completed_by_itself_teaches(ending):
    world = World(QUICK)
    for number in range(3):
        run = world.start(f"run-{number}")
        run.step("Done.")
        run.end(**ending)
    world.wait(1)
    assert state_of(world.engines.fleet, "usual_length") == {}


def test_a_person_starts_the_count_afresh():
    world = teach(World(QUICK), 2, 2, 2)
    chat = world.start("chat")
    for turn in range(4):
        for step in range(6):
            chat.step(f"{'la' * turn} {'di' * step}", took=0.01)
        chat.emit(e.UserMessage)
    assert world.findings == []


def test_tokens_and_time_count_too_but_not_in_a_run_of_few_steps():
    usual = learned(*[Amounts(40, 1000, 1, 600)] * 30).usual
    assert judge(Amounts(50, 2000), usual, DEFAULTS).kind == "tokens"
    assert judge(Amounts(50, 1000, 1, 1200), usual, DEFAULTS).kind == "time"
    assert judge(Amounts(49, 10**6, 1, 10**6), usual, DEFAULTS) is None


def test_a_budget_may_be_a_multiple_and_a_run_that_used_it_up_does_not_raise_it():
    world = teach(World(QUICK + 'budget.steps = "5x"'), 2, 4, 3)
    for _ in range(3):
        finish(world, id := f"long-{world.engines.sequence}", 19)
        world.wait(1)
        (wrap_up,) = [one for one in world.commands() if (one.action, one.target.execution_id) == ("wrap_up", id)]
        assert wrap_up.step == 20


def test_a_multiple_of_a_measure_that_was_not_known_while_learning_says_that_it_limits_nothing():
    world = teach(World(QUICK + 'budget = { steps = "5x", cost = "5x" }'), 2, 4, 3, usage={"input_tokens": 5})
    world.records.clear()
    finish(world, "priced", 3, usage={"cost": 9.0})
    (finding,) = world.findings
    assert finding.kind == "no_baseline" and finding.message.startswith("The budget for cost is a multiple")


@pytest.mark.parametrize("lengths", [[60] * 500, range(60, 600), [60 * 2**n for n in range(20)]])
def test_unusual_runs_never_move_the_baseline(lengths):
    assert learned(*[30] * 30, *lengths).usual.steps == 30


def test_runs_that_each_go_a_little_further_cannot_creep_past_the_line():
    assert learned(*[30] * 30, *range(31, 120)).usual.steps == 59


def test_it_follows_a_gradual_change_and_falls_slowly():
    assert learned(*[30] * 30, *[50] * 100, *[90] * 100).usual.steps == 90
    assert learned(*[100] * 30, *[5] * 100).usual.steps == 90


def test_a_higher_times_lets_it_learn_a_sudden_change():
    baseline = learned(*[30] * 30)
    baseline.learn(Amounts(100), UsualLengthSettings(times=4))
    assert baseline.usual.steps == 100


def test_a_measure_that_is_reported_only_later_is_not_judged_by_its_first_run():
    baseline = learned(*[30] * 30, Amounts(30, 5))
    assert baseline.usual.tokens == 0
    for _ in range(99):
        baseline.learn(Amounts(30, 700), DEFAULTS)
    assert baseline.usual.tokens == 700


def test_its_memory_is_bounded(monkeypatch):
    rng = random.Random(0)
    baseline = learned(*(Amounts(*(rng.uniform(1, 99) for _ in range(4))) for _ in range(3000)))
    assert len(msgspec.msgpack.encode(baseline)) <= 80

    monkeypatch.setattr(usual_length, "MAX_AGENTS", 5)
    world = World(QUICK)
    for number in range(12):
        teach(world, 1, 1, 1, agent=f"agent-{number}")
        teach(world, 1, agent="steady")
    agents = state_of(world.engines.fleet, "usual_length")["default"]
    assert len(agents) == 5 and agents["steady"].usual
    assert world.engines.fleet.journal.counts["agents_evicted"] == 8
