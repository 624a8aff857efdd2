"""Loops made of whole runs, each beside a healthy look-alike."""

import pytest

from halfhalt_detectors.fleetwide import across_runs
from halfhalt_protocol.audit import AnswerRecord
from tests.support.fleet import partitioned, state_of
from tests.support.script import World
from tests.support.stories import word

MAIL = {"to": "team@example.com", "subject": "The nightly import has failed", "body": "Please have a look."}
CRASH = {"status": "error", "error_type": "KeyError", "error": "no column named 'region'"}


def series(world, count, work, gap=2.0, prompt="Import the orders.", **ids):
    """Returns the actions that each run was sent. `work` does one run, and returns how it ends."""
    actions = []
    for number in range(count):
        before = len(world.actions())
        task = prompt(number) if callable(prompt) else prompt
        run = world.start(f"run-{world.engines.sequence}", prompt=task, **ids or {"correlation_id": "job"})
        run.told = world.actions()[before:]
        run.end(**work(run, number) or {})
        world.runs.clear()
        world.now += gap
        actions.append(world.actions()[before:])
    return actions


def first(actions, action):
    """The number of the first run that got it, from 1."""
    return next((number for number, own in enumerate(actions, 1) if action in own), None)


def crash(run, number):
    run.turn("read_file", {"path": "orders.csv"}, "id,total")
    return CRASH


def mail(run, number, reply=None):
    run.step(reply)
    if "block" in run.told and not reply:
        run.call("send_email", MAIL, refused="blocked")
    else:
        run.call("send_email", MAIL, {"id": word(number), "status": "sent"})


@pytest.mark.parametrize("ids", [{"correlation_id": "job"}, {"session_id": "chat"}])
def test_a_task_that_is_restarted_113_times_and_fails_alike_is_told_so_from_its_6th_run(ids):
    world = partitioned()
    assert series(world, 113, crash, **ids) == [[]] * 5 + [["nudge"]] * 108
    finding = world.findings[-1]
    assert (finding.detector, finding.kind) == ("across_runs", "failing_runs")
    assert finding.message.startswith("112 earlier runs in a row") and "no column named 'region'" in finding.message


def test_a_ladder_may_stop_the_restarts_and_lets_one_through_now_and_then():
    def work(run, number):
        if "cancel" in run.told:
            return {"status": "cancelled", "cancelled_by": run.world.commands()[-1].id}
        return crash(run, number)

    world = World('across_runs.ladder = ["nudge", "cancel"]')
    actions = series(world, 50, work, gap=30)
    assert first(actions, "cancel") == 32
    assert actions[31:].count(["nudge"]) == 1


def test_100_runs_that_send_one_mail_are_nudged_and_after_30_blocked():
    world = partitioned()
    actions = series(world, 100, mail, session_id="chat")
    assert actions == [[]] * 5 + [["nudge"]] * 26 + [["block"]] * 69
    assert [call.tool_name for call in world.commands()[-1].calls] == ["send_email"]
    assert world.findings[-1].message.startswith("31 earlier runs in this session have each called `send_email`")


def test_a_write_is_known_by_its_kind_whatever_it_is_called_and_with_no_text_captured():
    world = World(capture="none", forgetful=True)
    assert first(series(world, 7, lambda run, _: run.turn("t1", MAIL, kind="write")), "nudge") == 6


def test_the_model_may_answer():
    def work(run, number):
        mail(run, number, "INTENDED: a reminder is due until someone answers." if run.told else None)

    world = World()
    series(world, 60, work)
    assert world.actions() == ["nudge"]
    assert [record.detector for record in world.of(AnswerRecord)] == ["across_runs"]


def test_a_run_that_finds_something_new_is_freed_of_the_block():
    def work(run, number):
        run.turn("read_log", {}, "disk full" if number < 33 else "the certificate has expired")
        if number == 33:
            assert run.world.actions()[-2:] == ["block", "release"]
        mail(run, number)

    assert series(World(), 35, work)[-1] == ["nudge"]


def test_a_success_ends_it():
    world = partitioned()
    series(world, 8, crash)
    assert series(world, 3, lambda run, _: run.turn("read_file")) == [["nudge"], [], []]


def idle(run, number):
    run.turn("check_inbox", {"folder": "inbox", "unread": True}, "No new messages.")
    run.step("Nothing to do.")


def idle_and_saves(run, number):
    idle(run, number)
    run.call("save_state", {"cursor": "the newest message that has been handled is 17"})


def other_mails(run, number):
    run.turn("send_email", MAIL | {"to": f"customer-{number}@example.com"})


def other_errors(run, number):
    run.turn("run_tests", {}, word(number))
    return CRASH | {"error": f"cannot import {word(number)}"}


def now_and_then(run, number):
    return crash(run, number) if number % 4 else run.turn("read_file")


@pytest.mark.parametrize("work", [idle, idle_and_saves, other_mails, other_errors, now_and_then])
def test_a_timer_and_other_healthy_series_are_left_alone(work):
    world = World()
    series(world, 100 if work is idle else 40, work, gap=60, session_id="chat")
    assert world.findings == []


def test_a_chat_that_says_the_same_to_every_new_question_is_left_alone():
    world = World()
    series(world, 40, mail, prompt=lambda number: f"What is {word(number)}?", session_id="chat")
    assert world.findings == []


def test_a_daily_mail_and_runs_with_no_id_in_common_are_left_alone():
    world = World()
    series(world, 12, mail, gap=86_400)
    series(world, 12, mail, session_id=None)
    for number in range(12):
        series(world, 1, crash, correlation_id=f"job-{number}")
    assert world.findings == []


def test_an_error_that_may_pass_is_never_stopped():
    def work(run, number):
        return {"status": "error", "error_type": "ConnectionError", "error": "connection reset by peer"}

    world = World('across_runs.ladder = ["nudge", "cancel"]')
    series(world, 40, work)
    assert set(world.actions()) == {"nudge"}


@pytest.mark.parametrize(
    "policy",
    [
        "across_runs.enabled = false",
        "loop.enabled = false",
        'loop.mode = "observe"',
        'loop.ladder = ["report"]',
        'across_runs.mode = "observe"\n[[rule]]\nloop.mode = "enforce"',
    ],
)
def test_it_can_be_held_back(policy):
    assert not any(series(World(policy), 8, crash))


@pytest.mark.parametrize(
    ("policy", "blocks"),
    [
        ('loop.ladder = ["nudge"]', False),
        ('loop.ladder = ["nudge"]\n[[rule]]\nloop.ladder = ["nudge", "cancel"]', True),
        ('across_runs.ladder = ["nudge", "block"]\n[[rule]]\nloop.ladder = ["nudge"]', True),
    ],
)
def test_it_goes_no_further_than_loops_may_unless_it_has_its_own_ladder(policy, blocks):
    world = World(policy)
    series(world, 40, mail)
    assert set(world.actions()) - {"release"} == ({"nudge", "block"} if blocks else {"nudge"})


def test_its_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(across_runs, "MAX_SERIES", 5)
    world = World()
    for number in range(12):
        series(world, 3, crash, correlation_id=f"job-{number}")
    assert len(state_of(world.engines.fleet, "across_runs")["default"]) == 5
    assert world.engines.fleet.journal.counts["series_evicted"] == 7
