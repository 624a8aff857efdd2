"""The rule that `halfhalt wrong` proposes."""

import tomllib

import pytest

from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.exported import EXPORT_VERSION, ExportedTree, Stored
from halfhalt_processor.replay.remedy import find_remedy
from halfhalt_protocol.events import ExecutionEvent
from halfhalt_protocol.log import Batch
from tests.support.fleet import finish
from tests.support.script import World

DOLLAR = {"cost": 1.0, "input_tokens": 10}


class Recording(World):
    def __init__(self, policy):
        super().__init__(policy)
        self.batches = []

    def apply(self, entry):
        event = entry.events[0] if isinstance(entry, Batch) else None
        if isinstance(event, ExecutionEvent) and event.root_execution_id == "accused":
            self.batches.append(Stored(time=self.now, emitter=entry.emitter, events=entry.events))
        super().apply(entry)


def alarms(policy, story):
    story(world := Recording(policy))
    return world, [one for one in world.findings if one.root_execution_id == "accused"]


def remedy(policy, story):
    """The proposed rules and the notes. With the rules, the same story must raise no alarm."""
    world, accused = alarms(policy, story)
    assert accused
    tree = ExportedTree(
        halfhalt_export=EXPORT_VERSION,
        id="accused",
        namespace="default",
        agent=accused[0].agent,
        status="completed",
        batches=world.batches,
    )
    found = find_remedy(tree, Policy(policy), accused)
    if found.rule:
        assert not alarms(f"{policy}\n{found.rule}", story)[1]
    return tomllib.loads(found.rule or "rule = []")["rule"], " ".join(found.notes)


def repeats(times, tool="search", agent="agent"):
    def story(world):
        run = world.start("accused", agent=agent)
        for _ in range(times):
            run.turn(tool, {"query": "needle"}, "No matches found.")
        run.end()

    return story


def test_a_loop_gets_higher_thresholds_for_one_tool_and_a_longer_one_is_still_caught():
    [rule], _ = remedy("", repeats(6))
    assert (rule["agent"], rule["tool"], list(rule["loop"])) == ("agent", "search", ["thresholds"])
    policy = f"[[rule]]\ntool = 'search'\nloop.thresholds = {rule['loop']['thresholds']}"
    assert alarms(policy, repeats(12))[1]


def test_a_name_is_never_taken_for_a_pattern_or_for_toml():
    agent, tool = 'a"*\n[[rule]]', "get[0]?\x1b"
    [rule], _ = remedy("", repeats(6, tool, agent))
    assert (rule["agent"], rule["tool"]) == ('a"[*]\n[[][[]rule]]', "get[[]0][?]\x1b")


@pytest.mark.parametrize(
    "policy",
    ["budget.cost = 5.0", 'budget = { steps = 900, per = "day" }\n[[rule]]\nbudget = { cost = 5.0, per = "run" }'],
)
def test_a_runs_own_budget_is_raised_a_little(policy):
    [rule], _ = remedy(policy, lambda world: finish(world, "accused", 10, usage=DOLLAR))
    assert 10 < rule["budget"]["cost"] < 15
    assert rule["budget"].get("per", "run") == "run"


@pytest.mark.parametrize("steps", [2, 10])
@pytest.mark.parametrize("per", ["session", "day"])
def test_a_shared_budget_is_never_turned_off(per, steps):
    def story(world):
        finish(world, "earlier", 4, usage=DOLLAR, session_id="chat")
        finish(world, "accused", steps, usage=DOLLAR, session_id="chat")

    rules, notes = remedy(f'budget = {{ cost = 5.0, per = "{per}" }}', story)
    assert rules == []
    assert "raise that limit where the policy sets it" in notes


def test_an_unusual_length_is_allowed_up_to_what_the_run_took():
    def story(world):
        for number in range(3):
            finish(world, f"usual-{number}", 2)
        finish(world, "accused", 60)

    [rule], notes = remedy("usual_length.runs = 3", story)
    assert rule["usual_length"] == {"at_least": 66}
    assert "could not be tried in a replay" in notes


def test_a_loop_across_runs_is_allowed_for_that_agent():
    def story(world):
        for id in [*"abcdefghijk", "accused"]:
            finish(world, id, 1, "error", correlation_id="job")
            world.wait(2)

    [rule], _ = remedy("", story)
    assert rule == {"namespace": "default", "agent": "agent", "across_runs": {"enabled": False}}
