import pytest

from halfhalt_protocol.audit import FindingRecord, LiftRecord
from halfhalt_protocol.events import UserMessage
from halfhalt_protocol.log import PolicyChanged
from tests.support.alarm import alarmed, misbehave


def test_each_rung_waits_for_a_step_and_names_its_evidence():
    world = alarmed()
    run = world.start()
    for expected in (["nudge"], ["nudge", "block"], ["nudge", "block", "wrap_up"], ["nudge", "block", "wrap_up"]):
        run.step()
        for _ in range(5):
            run.call("bad")
        assert world.actions() == expected
    assert [command.finding_id for command in world.commands()] == [finding.id for finding in world.findings]
    assert world.outcomes == [("nudge", "applied"), ("block", "applied"), ("wrap_up", "applied")]


def test_a_step_that_began_before_the_receipt_is_no_chance_to_react():
    world = alarmed()
    world.answers["p1"] = None
    run = world.start()
    run.turn("bad")
    run.step()
    del world.answers["p1"]
    world.resend()
    run.call("bad")
    assert set(world.actions()) == {"nudge"}
    run.turn("bad")
    assert world.actions()[-1] == "block"


def test_without_steps_each_call_is_one():
    world = alarmed()
    run = world.start()
    for _ in range(3):
        run.call("bad")
    assert world.actions() == ["nudge", "block", "wrap_up"]


def test_a_backlog_earns_only_a_nudge_and_recovery_withdraws_it():
    world = alarmed()
    world.answers["p1"] = None
    run = world.start()
    misbehave(run, 50)
    assert [command.action for command in world.resend()] == ["nudge"]
    run.turn("good")
    assert world.resend() == []
    assert world.outcomes == [("nudge", "withdrawn")]


@pytest.mark.parametrize("recover", [lambda run: run.turn("good"), lambda run: run.emit(UserMessage, text="again")])
def test_recovery_lifts_the_block_and_starts_afresh(recover):
    world = alarmed()
    run = world.start()
    misbehave(run, 2)
    recover(run)
    misbehave(run, 1)
    _, block, release, _ = world.commands()
    assert world.actions() == ["nudge", "block", "release", "nudge"]
    assert release.releases == block.id
    assert [(lift.command_id, lift.cause) for lift in world.of(LiftRecord)] == [(block.id, "recovered")]


def test_a_stale_rung_is_taken_again_on_fresh_evidence():
    world = alarmed()
    run = world.start()
    world.answers["p1"] = "stale"
    misbehave(run, 3)
    assert world.actions() == ["nudge"] * 3


def test_a_stale_cancel_spares_the_children():
    world = alarmed("wrap_up = false")
    run = world.start()
    world.start("child", parent=run, emitter="p2")
    misbehave(run, 2)
    world.answers["p1"] = "stale"
    misbehave(run, 1)
    assert world.actions("p2") == []
    del world.answers["p1"]
    misbehave(run, 1)
    assert world.actions("p2") == ["cancel"]
    assert world.commands("p2")[0].as_of is None  # another process has another clock


def test_the_top_rung_repeats_once_it_has_run_out():
    world = alarmed('[alarm]\nladder = ["throttle"]\nthrottle_for = "30s"')
    run = world.start()
    misbehave(run, 10)
    assert world.actions() == ["throttle"]
    world.wait(30)
    misbehave(run, 1)
    assert world.actions() == ["throttle", "throttle"]


@pytest.mark.parametrize(
    ("mode", "sent", "withheld"),
    [("observe", [], ["nudge", "block", "cancel"]), ("nudge", ["nudge"], ["block", "cancel"])],
)
def test_modes_record_what_they_withhold_and_still_send_findings(mode, sent, withheld):
    world = alarmed(f'mode = "{mode}"')
    misbehave(world.start(), 10)
    assert world.actions() == sent
    assert world.withheld == [(action, mode) for action in withheld]
    assert sum(sent.delivery.finding is not None for sent in world.sent) == 3


def test_a_switch_to_observe_lifts_what_is_in_force():
    world = alarmed()
    run = world.start()
    misbehave(run, 2)
    world.apply(PolicyChanged(observe=True))
    misbehave(run, 5)
    assert world.actions() == ["nudge", "block", "release"]


def test_a_switch_to_enforce_begins_with_the_nudge():
    world = alarmed('mode = "observe"')
    run = world.start()
    misbehave(run, 2)
    world.apply(PolicyChanged())
    misbehave(run, 1)
    assert world.actions() == ["nudge"]


def test_a_policy_that_cannot_be_read_enforces_nothing():
    world = alarmed()
    world.faults = []
    world.apply(PolicyChanged(text="[detector_of_another_processor]"))
    misbehave(world.start(), 5)
    assert world.actions() == []
    assert [where for where, _ in world.faults] == ["policy"]


def test_the_cap_on_cancels_holds_for_each_namespace_and_frees_up():
    world = alarmed("max_cancels_per_minute = 2")
    runs = [world.start(f"run-{n}") for n in range(4)] + [world.start("other", namespace="other", emitter="p2")]
    for run in runs:
        misbehave(run, 3)
    assert world.actions("p1").count("wrap_up") == 2
    assert world.actions("p2").count("wrap_up") == 1
    assert world.withheld == [("cancel", "cap")] * 2
    world.wait(60)
    for run in runs:
        misbehave(run, 1)
    assert world.actions("p1").count("wrap_up") == 4


def test_a_silence_lifts_mutes_and_runs_out():
    world = alarmed()
    muted, other = world.start("a", agent="crawler-1"), world.start("b", agent="writer", emitter="p2")
    misbehave(muted, 2)
    silence = world.order("silence", agent="crawler-*", duration=60)
    misbehave(muted, 5)
    misbehave(other, 3)
    assert world.actions("p1") == ["nudge", "block", "release"]
    assert world.actions("p2") == ["nudge", "block", "wrap_up"]
    assert [record.silenced_by for record in world.of(FindingRecord) if record.silenced_by] == [silence]
    world.wait(60)
    misbehave(muted, 1)
    assert world.actions("p1")[3:] == ["nudge"]


def test_a_silence_with_no_matcher_stops_every_namespace_until_released():
    world = alarmed()
    silence = world.order("silence")
    run = world.start(namespace="team")
    misbehave(run, 5)
    assert world.actions() == []
    world.order("release", command_id=silence)
    misbehave(run, 1)
    assert world.actions() == ["nudge"]


def test_releasing_a_block_also_drops_its_evidence():
    world = alarmed()
    run = world.start()
    misbehave(run, 2)
    world.order("release", command_id=world.commands()[-1].id)
    misbehave(run, 1)
    assert world.actions() == ["nudge", "block", "release", "nudge"]
    assert world.findings[-1].score == 1
