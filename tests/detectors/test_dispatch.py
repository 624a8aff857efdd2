import pytest

from tests.support.script import World


def targets(world, action):
    return [command.target.execution_id for command in world.commands() if command.action == action]


def family(world):
    root = world.start("root")
    middle = world.start("middle", parent=root, emitter="p2")
    leaf = world.start("leaf", parent=middle, emitter="p3")
    world.start("sibling", parent=root, emitter="p3")
    return root, middle, leaf


def test_a_cancel_reaches_descendants_in_every_process_and_no_one_else():
    world = World()
    family(world)
    id = world.order("cancel", execution_id="middle", reason="wrong task")
    assert targets(world, "cancel") == ["middle", "leaf"]
    assert {(command.id, command.reason) for command in world.commands()} == {(id, "wrong task")}


def test_a_cancel_reaches_a_child_that_starts_hours_after_the_tree_has_ended():
    world = World()
    root = world.start("root")
    middle = world.start("middle", parent=root)
    world.order("cancel", execution_id="middle")
    middle.end("cancelled")
    root.end()
    world.wait(60)
    world.now += 3 * 3600
    world.start("grandchild", parent=world.start("late", parent=middle, emitter="p2"), emitter="p3")
    world.start("spared", parent=root, emitter="p2")
    assert targets(world, "cancel") == ["middle", "late", "grandchild"]


def test_a_cancel_reaches_a_child_that_arrived_before_its_parent():
    world = World()
    top = world.start("top", parent=world.start("root"))
    world.order("cancel", execution_id="top")
    world.start("leaf", root_id="root", parent_id="middle", emitter="p3")
    assert targets(world, "cancel") == ["top"]
    world.start("middle", parent=top, emitter="p2")
    assert targets(world, "cancel") == ["top", "middle", "leaf"]


def test_a_cancel_finds_descendants_through_an_ended_parent():
    world = World()
    top = world.start("top", parent=world.start("root"))
    middle = world.start("middle", parent=top)
    world.start("leaf", parent=middle, emitter="p2")
    middle.end()
    world.wait(120)
    world.order("cancel", execution_id="top")
    assert targets(world, "cancel") == ["top", "leaf"]


@pytest.mark.parametrize("emitter", ["p1", "p2"])
def test_a_cancelled_job_that_the_same_run_tries_again_is_cancelled_again_until_released(emitter):
    world = World()
    root = world.start("root")
    run = world.start("job", parent=root)
    id = world.order("cancel", execution_id="job")
    run.end("cancelled", cancelled_by=id)
    world.start("job", parent=root, emitter=emitter).end("cancelled", cancelled_by=id)
    assert targets(world, "cancel") == ["job", "job"]
    world.order("release", command_id=id)
    world.start("job", parent=root, emitter=emitter)
    assert world.actions() == ["cancel", "cancel"]


@pytest.mark.parametrize(("cancelled_by", "expected"), [("agent", ["leaf"]), (None, [])])
def test_an_agents_own_cancel_ends_remote_children_but_the_hosts_does_not(cancelled_by, expected):
    world = World()
    _, middle, _ = family(world)
    middle.end("cancelled", cancelled_by=cancelled_by)
    assert targets(world, "cancel") == expected


def test_nothing_crosses_namespaces():
    world = World()
    root = world.start("root")
    world.start("root", namespace="other", emitter="p2")
    world.start("child", parent=root, namespace="other", emitter="p2")
    world.order("cancel", execution_id="root")
    world.order("throttle", dependency="search")
    assert world.actions("p1") == ["cancel", "throttle"]
    assert world.actions("p2") == []


def test_a_throttle_goes_once_to_each_process_with_the_time_that_remains():
    world = World()
    world.start("a")
    world.start("b")
    world.order("throttle", dependency="search", rate=2, duration=100)
    world.wait(40)
    world.start("c", emitter="p2")
    world.wait(60)
    world.start("d", emitter="p3")
    assert [(sent.address.emitter, sent.delivery.command.duration) for sent in world.sent] == [("p1", 100), ("p2", 60)]
    assert all(command.target.execution_id is None for command in world.commands())


@pytest.mark.parametrize(("duration", "expected"), [(None, ["a"]), (60, ["a", "later"])])
def test_a_cancel_by_agent_takes_later_runs_only_if_it_has_a_duration(duration, expected):
    world = World()
    world.start("a", agent="crawler")
    world.start("b", agent="writer")
    world.order("cancel", agent="crawler", duration=duration)
    world.wait(1)
    world.start("later", agent="crawler")
    assert targets(world, "cancel") == expected


def test_a_pause_holds_descendants_and_each_gets_one_resume():
    world = World()
    family(world)
    pause = world.order("pause", execution_id="middle")
    resume = world.order("resume", execution_id="middle")
    assert targets(world, "pause") == targets(world, "resume") == ["middle", "leaf"]
    assert {(c.id, c.releases) for c in world.commands() if c.action == "resume"} == {(resume, pause)}


def test_a_resume_by_agent_lifts_a_pause_on_one_of_its_runs():
    world = World()
    world.start("a", agent="crawler")
    pause = world.order("pause", execution_id="a")
    world.order("resume", agent="crawler")
    assert [(command.action, command.releases) for command in world.commands()] == [("pause", None), ("resume", pause)]


def test_a_pause_without_a_receipt_is_not_sent_again_after_its_resume():
    world = World()
    world.start()
    world.answers["p1"] = None
    world.order("pause", execution_id="run")
    world.order("resume", execution_id="run")
    assert [command.action for command in world.resend()] == ["resume"]


def test_a_command_is_shown_as_undelivered_and_a_late_receipt_corrects_that():
    world = World()
    world.start()
    world.answers["p1"] = None
    world.order("cancel", execution_id="run")
    world.order("nudge", execution_id="run", text="hurry")
    world.wait(28)
    assert world.outcomes == []
    world.wait(8)
    assert world.outcomes == [("cancel", "undelivered"), ("nudge", "undelivered")]
    del world.answers["p1"]
    assert [command.action for command in world.resend()] == ["cancel"]
    assert world.outcomes[2:] == [("cancel", "applied")]
    assert world.resend() == []


def test_a_run_that_comes_back_after_a_long_cut_still_gets_its_cancel():
    world = World()
    run = world.start()
    run.alive, world.answers["p1"] = False, None
    world.order("cancel", execution_id="run")
    world.wait(1000)
    assert world.resend() == []
    del world.answers["p1"]
    run.beat()
    assert world.outcomes == [("cancel", "undelivered"), ("cancel", "applied")]


def test_an_order_for_a_run_whose_start_is_still_on_its_way_is_not_lost():
    world = World()
    world.order("nudge", execution_id="run", text="hurry")
    world.order("pause", execution_id="run")
    world.wait(1)
    world.start()
    assert world.actions() == ["nudge", "pause"]


def test_parents_that_form_a_ring_do_not_hang_the_engine():
    world = World()
    world.start("a", root_id="root", parent_id="b")
    world.start("b", root_id="root", parent_id="a")
    world.order("cancel", execution_id="a")
    assert targets(world, "cancel") == ["a", "b"]


def test_a_descendants_copy_of_an_automatic_pause_has_no_time_of_another_process():
    world = World('[loop]\nladder = ["pause"]')
    root, *_ = family(world)
    while not world.commands():
        root.turn("search", {"query": "acme"}, "No results.")
    timed = {command.target.execution_id: command.as_of is not None for command in world.commands()}
    assert timed == {"root": True, "middle": False, "leaf": False, "sibling": False}


def test_one_resume_that_lifts_two_pauses_of_one_execution_delivers_both():
    world = World()
    root = world.start("root", agent="crawler")
    world.start("child", parent=root, agent="crawler")
    pauses = {world.order("pause", execution_id="root"), world.order("pause", execution_id="child")}
    world.answers["p1"] = None
    resume = world.order("resume", agent="crawler")
    first, second = (command for command in world.resend() if command.target.execution_id == "child")
    assert {first.releases, second.releases} == pauses
    assert first.id == resume != second.id  # or one receipt would vouch for both
