"""A stop keeps the work: the wrap-up, and the cancel for a run that does not use it."""

import pytest

from halfhalt_detectors.policy import Policy
from halfhalt_detectors.respond.rungs import command_for
from halfhalt_protocol import events as e
from halfhalt_protocol.audit import CommandRecord, LiftRecord
from halfhalt_protocol.findings import BudgetExceeded
from halfhalt_protocol.log import Batch, PolicyChanged, Tick
from tests.support.alarm import alarmed

STOP = 'alarm.ladder = ["cancel"]\n'


@pytest.fixture(params=[False, True], ids=["one processor", "taken over"])
def world(request):
    return alarmed(STOP, forgetful=request.param)


def stopped(world, id="run", **options):
    run = world.start(id, **options)
    run.turn("bad")
    return run


def given(world):
    return [(command.action, command.target.execution_id) for command in world.commands()]


def answer(world, run, command, status, **fields):
    receipt = e.Receipt(id=command.id, status=status, execution_id=run.id, **fields)
    world.apply(Batch(namespace="default", emitter=run.emitter, events=[receipt]))


def test_a_run_that_answers_and_ends_is_never_cancelled(world):
    run = stopped(world)
    run.step("I found two of the three.")
    run.end(wrapped_up="alarm")
    world.wait(130)
    [command] = world.commands()
    assert (command.action, command.issuer) == ("wrap_up", "detector:alarm")
    assert command.text.startswith("Bad. ") and "what is left" in command.text
    assert world.sent[-1].delivery.interim


@pytest.mark.parametrize("receipt", ["applied", "accepted"])
@pytest.mark.parametrize("final", ["bad", "good"])
def test_a_step_after_the_final_one_is_cancelled_even_if_that_looked_like_recovery(world, final, receipt):
    world.answers["p1"] = receipt
    run = stopped(world)
    run.turn(final)
    run.emit(e.UserMessage, text="Go on.")
    assert world.actions() == ["wrap_up"]
    run.begin_step()
    wrap_up, cancel = world.commands()
    assert (cancel.action, cancel.follows, cancel.finding_id) == ("cancel", wrap_up.id, wrap_up.finding_id)
    assert (cancel.issuer, cancel.as_of, len(world.findings)) == ("detector:alarm", None, 1)


def test_a_final_step_that_fails_may_be_tried_again_but_not_for_ever(world):
    run = stopped(world)
    for tries in range(1, 12):
        assert world.actions() == ["wrap_up"], tries
        run.begin_step()
        run.emit(e.StepFailed, error="Overloaded")
    assert world.actions() == ["wrap_up", "cancel"]


def test_a_step_that_the_receipt_overtook_is_not_the_final_one(world):
    world.answers["p1"] = None
    run = stopped(world)
    answer(world, run, world.commands()[0], "accepted", mono=world.now + 0.5)
    run.step()
    run.step()
    assert world.actions() == ["wrap_up"]
    run.step()
    assert world.actions() == ["wrap_up", "cancel"]


def test_a_run_without_steps_has_a_few_refusals(world):
    run = world.start()
    for _ in range(11):
        run.call("bad")
    assert world.actions() == ["wrap_up"]
    run.call("bad")
    assert world.actions() == ["wrap_up", "cancel"]


def test_a_run_that_hangs_is_cancelled_and_its_final_step_has_time_of_its_own(world):
    run = stopped(world)
    world.wait(110)
    run.begin_step()
    world.wait(116)
    assert world.actions() == ["wrap_up"]
    world.wait(8)
    assert world.actions() == ["wrap_up", "cancel"]
    assert "in time" in world.commands()[-1].reason


def test_waiting_at_a_gate_is_an_excuse_for_a_while():
    world = alarmed(STOP + 'alarm.wrap_up_within = "10s"')
    stopped(world).emit(e.Waiting, on="pause")
    world.wait(48)
    assert world.actions() == ["wrap_up"]
    world.wait(8)
    assert world.actions() == ["wrap_up", "cancel"]


def test_our_own_outage_does_not_count(world):
    stopped(world)
    world.now += 3600
    world.apply(Tick())
    world.wait(20)
    assert world.actions() == ["wrap_up"]


@pytest.mark.parametrize(("receipt", "after"), [("unsupported", 0), (None, 36)])
def test_an_agent_that_cannot_or_does_not_answer_gets_the_cancel(world, receipt, after):
    world.answers["p1"] = receipt
    stopped(world)
    world.wait(after)
    wrap_up, cancel = world.commands()
    assert (cancel.action, cancel.follows, cancel.as_of) == ("cancel", wrap_up.id, wrap_up.as_of)
    assert "wrap_up" not in [command.action for command in world.resend()]


def test_a_stale_wrap_up_stops_nobody(world):
    world.answers["p1"] = "stale"
    run = world.start()
    world.start("child", parent=run, emitter="p2")
    run.turn("bad")
    world.wait(130)
    assert given(world) == [("wrap_up", "run")]


def test_descendants_wrap_up_first_and_their_parent_waits_for_them(world):
    root = world.start("root")
    child, old = (world.start(id, parent=root, emitter=id) for id in ("child", "old"))
    world.answers["old"] = "unsupported"
    root.turn("bad")
    assert given(world) == [("wrap_up", "root"), ("wrap_up", "child"), ("wrap_up", "old"), ("cancel", "old")]
    old.end("cancelled")
    world.wait(100)
    child.begin_step()
    world.wait(100)
    child.end(wrapped_up="alarm")
    world.wait(100)
    root.end(wrapped_up="alarm")
    assert world.actions().count("cancel") == 1


def test_descendants_that_outlive_the_run_or_come_late_are_stopped_too(world):
    root = world.start("root")
    world.start("child", parent=root, emitter="p2")
    root.turn("bad")
    root.end(wrapped_up="alarm")
    world.wait(130)
    late = world.start("late", parent=root, emitter="p3")
    late.step()
    late.step()
    assert given(world)[1:] == [("wrap_up", "child"), ("cancel", "child"), ("wrap_up", "late"), ("cancel", "late")]
    world.start("root").turn("good")
    assert len(given(world)) == 5


def test_the_agents_own_cancel_is_recorded_as_the_detectors(world):
    run = world.start()
    world.start("child", parent=run, emitter="p2")
    run.turn("bad")
    run.end("cancelled", cancelled_by=world.commands()[0].id)
    assert [(one.command.action, one.command.issuer) for one in world.of(CommandRecord)] == [
        ("wrap_up", "detector:alarm"),
        ("cancel", "detector:alarm"),
    ]
    assert world.actions("p2") == ["wrap_up", "cancel"]


def test_a_cancel_that_the_agent_has_forestalled_is_applied_and_not_stale(world):
    run = world.start()
    run.turn("bad")
    world.answers["p1"] = None
    run.step()
    run.step()
    wrap_up, cancel = world.commands()
    run.end("cancelled", cancelled_by=wrap_up.id)
    assert cancel.follows == wrap_up.id and world.outcomes[-1] == ("cancel", "applied")


def test_a_wrap_up_and_its_cancel_are_one_stop_under_the_cap():
    world = alarmed("max_cancels_per_minute = 2\n" + STOP)
    world.answers["p1"] = "unsupported"
    for n in range(3):
        stopped(world, f"run-{n}")
    assert (world.actions(), world.withheld) == (["wrap_up", "cancel"] * 2, [("cancel", "cap")])


@pytest.mark.parametrize("mode", ["observe", "nudge"])
@pytest.mark.parametrize("rung", ["wrap_up", "cancel"])
def test_modes_withhold_it(mode, rung):
    world = alarmed(f'mode = "{mode}"\nalarm.ladder = ["{rung}"]')
    stopped(world)
    world.wait(130)
    assert (world.actions(), world.withheld) == ([], [(rung, mode)])


@pytest.mark.parametrize(
    ("undo", "cause"),
    [
        (lambda world: world.order("silence", agent="agent"), "silenced"),
        (lambda world: world.order("release", command_id=world.commands()[0].id), "released"),
        (lambda world: world.apply(PolicyChanged(text=STOP, observe=True)), "policy"),
    ],
)
def test_a_person_can_call_it_off(world, undo, cause):
    world.answers["p1"] = "accepted"
    run = stopped(world)
    run.turn("good")
    undo(world)
    answer(world, run, world.commands()[0], "applied")
    run.turn("good")
    world.wait(130)
    assert world.actions() == ["wrap_up", "release"]
    assert [lift.cause for lift in world.of(LiftRecord)] == [cause]


def test_a_silence_that_crosses_the_receipt_calls_it_off_too(world):
    world.answers["p1"] = None
    run = stopped(world)
    world.order("silence")
    answer(world, run, world.commands()[0], "accepted")
    world.wait(130)
    assert world.actions() == ["wrap_up", "release"]


@pytest.mark.parametrize(
    ("policy", "actions"),
    [
        ("wrap_up = false\n" + STOP, ["cancel"]),
        (STOP + "alarm.wrap_up = false", ["cancel"]),
        (STOP + '[[rule]]\nagent = "agent"\nwrap_up = false', ["cancel"]),
        ('wrap_up = false\nalarm.ladder = ["wrap_up"]', ["wrap_up", "cancel"]),
        ('alarm.ladder = ["nudge", "wrap_up", "cancel"]', ["nudge", "wrap_up", "cancel"]),
    ],
)
def test_the_policy_can_name_it_or_turn_it_off(policy, actions):
    world = alarmed(policy)
    run = world.start()
    for _ in range(6):
        run.turn("bad")
    assert world.actions() == actions


@pytest.mark.parametrize("target", [{"execution_id": "root"}, {"agent": "lead"}])
def test_an_operator_can_order_it_in_any_mode(target):
    world = alarmed('mode = "observe"\nmax_cancels_per_minute = 0')
    root = world.start("root", agent="lead")
    world.start("child", parent=root, emitter="p2").end()
    world.start("other")
    id = world.order("wrap_up", issuer="ada", reason="We deploy in a minute.", **target)
    root.step()
    root.step()
    wrap_up, cancel = world.commands()
    assert given(world) == [("wrap_up", "root"), ("cancel", "root")]
    assert wrap_up.text.startswith("We deploy in a minute. ") and (cancel.issuer, cancel.follows) == ("ada", id)


def test_a_budgets_last_step_is_named_ahead():
    world = alarmed()
    world.start().step()
    execution = world.engines.engine.runs.find("default", "run", "run")[1]
    settings = Policy().merge(()).settings["budget"]
    findings = (BudgetExceeded(kind="steps", message="", steps_left=left) for left in (None, 0, 1))
    assert [command_for("wrap_up", finding, settings, execution).step for finding in findings] == [None, 1, 2]
