import pytest

from tests.support.script import World

POLICY = '[stall]\nreport_after = "1m"\ninterrupt_after = "3m"\n'


def kinds(world):
    return [finding.kind for finding in world.findings]


def test_a_hung_call_is_reported_early_and_interrupted_late_and_once():
    world = World(POLICY)
    run = world.start()
    call = run.begin_call("fetch")
    world.wait(170)
    assert (kinds(world), world.actions()) == (["hung_call"], [])
    world.wait(100)
    (interrupt,) = world.commands()
    assert (interrupt.action, [c.tool_call_id for c in interrupt.calls]) == ("interrupt", [call])
    assert [finding.threshold for finding in world.findings] == [60, 180]


def test_by_default_a_call_of_eighteen_minutes_is_left_alone():
    world = World()
    world.start().begin_call("build")
    world.wait(18 * 60)
    assert world.actions() == []


@pytest.mark.parametrize(("deadline", "waited", "actions"), [(5, 8, ["interrupt"]), (600, 590, [])])
def test_a_deadline_replaces_both_thresholds(deadline, waited, actions):
    world = World(POLICY)
    world.start().begin_call("fetch", deadline=deadline)
    world.wait(waited)
    assert (world.actions(), len(world.findings)) == (actions, len(actions))


@pytest.mark.parametrize(("rule", "kind"), [("", "write"), ('[[rule]]\ntool = "dep*"\nkind = "write"', None)])
def test_a_write_is_reported_and_never_interrupted(rule, kind):
    world = World(POLICY + rule)
    world.start().begin_call("deploy", kind=kind)
    world.wait(400)
    assert (set(kinds(world)), world.actions()) == ({"hung_call"}, [])


def test_waiting_for_a_person_is_no_stall():
    world = World(POLICY)
    world.start("a").begin_call("ask", kind="human")
    world.start("b").waiting = True
    world.wait(400)
    assert world.findings == []


def test_a_call_that_waits_for_a_child_is_timed_from_the_childs_end():
    world = World(POLICY)
    run = world.start()
    run.begin_call("delegate")
    child = world.start("child", parent=run, emitter="p2")
    child.waiting = True
    world.wait(400)
    child.end()
    world.wait(50)
    assert world.findings == []
    world.wait(140)
    assert world.actions() == ["interrupt"]


def test_only_the_hung_one_of_parallel_calls_is_interrupted():
    world = World(POLICY)
    run = world.start()
    hung = run.begin_call("fetch")
    world.wait(170)
    run.begin_call("search")
    world.wait(20)
    assert [call.tool_call_id for command in world.commands() for call in command.calls] == [hung]


def test_an_interrupt_without_a_receipt_is_withdrawn_when_the_call_ends():
    world = World(POLICY)
    world.answers["p1"] = None
    run = world.start()
    call = run.begin_call("fetch", deadline=1)
    world.wait(2)
    run.end_call(call)
    assert (world.outcomes, world.resend()) == ([("interrupt", "withdrawn")], [])


def test_a_silent_step_an_idle_run_and_a_blocked_loop_are_findings_only():
    world = World(POLICY)
    world.start("a").begin_step()
    world.start("b")
    world.start("c").loop_lag = 45
    world.wait(400)
    found = [(finding.execution_id, finding.kind) for finding in world.findings]
    assert (sorted(found), world.actions()) == ([("a", "silent_step"), ("b", "idle"), ("c", "blocked_loop")], [])


def test_silence_is_lost_never_a_command_and_any_event_revives():
    world = World(POLICY)
    run = world.start()
    call = run.begin_call("fetch", deadline=1)
    run.alive = False
    world.wait(400)
    assert (kinds(world), world.sent) == (["lost"], [])
    run.end_call(call)
    assert world.engines.engine.runs.find("default", "run", "run")[1].status == "running"


def test_our_own_outage_makes_no_run_lost():
    world = World(POLICY)
    run = world.start()
    world.wait(8)
    run.alive = False
    world.now += 600
    world.wait(50)
    assert world.findings == []
    world.wait(20)
    assert kinds(world) == ["lost"]
