"""The control group."""

from collections import Counter

import pytest

from halfhalt_detectors.policy import Policy, PolicyError
from halfhalt_detectors.respond.holdout import group_of
from halfhalt_protocol import subjects
from halfhalt_protocol.log import PolicyChanged
from tests.support.alarm import alarmed, misbehave


def groups(world):
    return {tree.root_id: tree.group for tree in world.engines.engine.runs.trees.values()}


def test_the_share_is_right_in_every_partition_and_grows_without_reshuffling():
    ids = [f"job-{n}" for n in range(20_000)]
    small, large = ({id for id in ids if group_of(id, share) == "control"} for share in (0.05, 0.1))
    assert 900 < len(small) < 1100 and small < large
    assert min(Counter(map(subjects.partition_of, small))[name] for name in subjects.PARTITIONS) > 30


def test_a_control_run_and_its_descendants_are_only_observed():
    world = alarmed('holdout = "50%"', forgetful=True)
    for n in range(8):
        misbehave(world.start(f"child-{n}", parent=world.start(f"run-{n}"), emitter=f"run-{n}"), 3)
    assert set(groups(world).values()) == {"control", "guarded"}
    for root, group in groups(world).items():
        assert world.actions(root) == ([] if group == "control" else ["nudge", "block", "wrap_up"])
    assert set(world.withheld) == {(action, "holdout") for action in ("nudge", "block", "cancel")}
    assert len(world.findings) == 24


def test_operators_still_reach_a_control_run():
    world = alarmed('holdout = "100%"')
    world.start()
    world.order("cancel", execution_id="run")
    assert world.actions() == ["cancel"]


def test_rules_go_by_the_roots_agent_and_runs_outside_the_trial_are_in_no_group():
    world = alarmed('holdout = "100%"\n[[rule]]\nagent = "payments"\nholdout = 0')
    world.start("child", agent="payments", parent=world.start("a"))
    world.start("b", agent="payments")
    assert groups(world) == {"a": "control", "b": None}


def test_a_change_of_policy_guards_a_control_run_and_never_leaves_a_guarded_one():
    world = alarmed('holdout = "100%"')
    run = world.start()
    misbehave(run, 3)
    world.apply(PolicyChanged())
    world.apply(PolicyChanged(text='holdout = "100%"'))
    misbehave(run, 1)
    assert (world.actions(), groups(world)) == (["nudge"], {"run": None})


@pytest.mark.parametrize(("text", "share"), [('"5%"', 0.05), ('" 0.5 % "', 0.005), ('"100%"', 1), ("0", 0)])
def test_shares(text, share):
    assert Policy(f"holdout = {text}").merge(()).holdout == share


@pytest.mark.parametrize("text", ["5", "0.05", '"101%"', '"-5%"', '"five"', "true", '"nan%"', '["5%"]'])
def test_what_is_not_a_share_is_refused(text):
    with pytest.raises(PolicyError, match=r'`holdout` must be a share from "0%" to "100%"'):
        Policy(f"holdout = {text}")
