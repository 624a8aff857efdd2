"""Ids that come again: a run's, when a job is started anew, and a command's, when the store was lost."""

import pytest

from halfhalt_protocol import events as e
from halfhalt_protocol.audit import ReceiptRecord
from halfhalt_protocol.log import Batch, Tick
from tests.detectors.test_dispatch import targets
from tests.support.outage import Fleet
from tests.support.script import World


def loop(run):
    for _ in range(16):
        run.turn("search", {"query": "acme"}, "No results.")


CANCELS = {
    "loop": loop,
    "by id": lambda run: run.world.order("cancel", execution_id=run.id),
    "by agent": lambda run: run.world.order("cancel", agent=run.agent),
    "its own": lambda run: None,
}


@pytest.mark.parametrize("cancel", CANCELS.values(), ids=CANCELS)
@pytest.mark.parametrize(("emitter", "after", "forgetful"), [("p1", 0, False), ("p2", 0, True), ("p1", 100, False)])
def test_a_new_root_is_a_new_run_and_the_old_ones_late_descendants_are_stopped(cancel, emitter, after, forgetful):
    world = World(forgetful=forgetful)
    old = world.start("job")
    parts = [world.start(id, parent=old) for id in ("extract", "old-part")]
    cancel(old)
    for run in (old, *parts):
        run.end("cancelled", cancelled_by="agent")
    world.wait(after)
    world.sent.clear()
    world.start("late", parent=old, emitter="p3").end("cancelled")
    new = world.start("job", emitter=emitter)
    world.start("leaf", parent=world.start("extract", parent=new, emitter=emitter))
    world.start("later", parent=parts[1], emitter="p3")
    assert targets(world, "cancel") == ["late", "later"]
    loop(new)
    assert "job" in targets(world, "cancel")


@pytest.mark.parametrize("engines", [World, Fleet])
def test_a_childs_id_is_free_under_another_root(engines):
    world = engines()
    world.start("extract", parent=world.start("monday"))
    world.order("cancel", execution_id="extract")
    world.now += 3600
    world.start("extract", parent=world.start("tuesday"), emitter="p2")
    assert (world.actions("p1"), world.actions("p2")) == (["cancel"], [])


@pytest.mark.parametrize(
    ("after", "began", "duration", "cancelled"),
    [(1, 1, None, True), (600, -1, None, True), (600, 600, None, False), (600, 600, 900, True)],
    ids=["just before", "start was held up", "long before", "with a duration"],
)
def test_a_cancel_that_comes_before_the_start(after, began, duration, cancelled):
    world = World()
    world.order("cancel", execution_id="job", duration=duration)
    given_at = world.now
    world.now += after
    world.start("child", parent=world.start("job", time=given_at + began))
    assert targets(world, "cancel") == ["job", "child"] * cancelled


@pytest.mark.parametrize("emitter", ["p1", "p2"])
def test_a_cancel_with_no_receipt_yet_does_not_meet_the_next_run(emitter):
    world = World("wrap_up = false")
    run = world.start("job")
    while "block" not in world.actions():
        run.turn("search", {"query": "acme"}, "No results.")
    world.answers["p1"] = None
    loop(run)
    cancel = world.commands()[-1]
    world.order("cancel", execution_id="job")
    world.now += 1
    new = world.start("job", emitter=emitter)
    receipt = e.Receipt(id=cancel.id, status="applied", execution_id="job")
    world.apply(Batch(namespace="default", emitter="p1", events=[receipt]))
    world.start("child", parent=new, emitter="p3")
    assert cancel.action == "cancel" and world.actions("p3") == []
    resent = world.engines.deliveries(resend=True)
    assert "cancel" not in [
        one.delivery.command.action for one in resent if one.delivery.command and one.address.emitter == emitter
    ]


@pytest.mark.parametrize(("action", "fields"), [("pause", {}), ("block", {"tool_name": "search"}), ("throttle", {})])
def test_holds_end_with_their_run_in_every_partition(action, fields):
    world = Fleet()
    run = world.start("job")
    world.order(action, execution_id="job", **fields)
    run.end()
    world.start("job")
    assert world.actions() == [action]
    assert not any(engine.dispatcher.active for name, engine in world.engines.machines.items() if name != "fleet")


def test_a_resume_by_agent_ends_a_runs_pause_in_every_partition():
    world = Fleet()
    world.start("job", agent="crawler")
    world.order("pause", execution_id="job")
    world.order("resume", agent="crawler")
    assert world.actions() == [command.action for command in world.commands()] == ["pause", "resume"]
    assert not any(engine.dispatcher.active for name, engine in world.engines.machines.items() if name != "fleet")


def test_a_pause_goes_on_holding_the_old_runs_children():
    world = World()
    run = world.start("job")
    world.start("child", parent=run, emitter="p2")
    world.order("pause", execution_id="job")
    world.start("job", emitter="p3")
    assert (world.actions("p2"), world.actions("p3")) == (["pause"], [])
    world.order("resume", execution_id="job")
    assert world.actions("p2") == ["pause", "resume"]


@pytest.mark.parametrize("budget", ["steps = 4", "tokens = 450", "cost = 4.5", "time = 6"])
def test_each_run_has_a_budget_and_a_window_of_its_own(budget):
    world = World(f"budget.{budget}")
    for _ in range(5):
        run = world.start("job")
        for _ in range(3):
            run.step(input_tokens=100, cost=1)
            run.call("search", {"query": "acme"}, "No results.")
        run.end()
    assert world.findings == []


def test_a_log_that_uses_its_sequences_again_repeats_no_id():
    def ids(now):
        world = Fleet()
        world.now = now
        looper, own = world.start("looper"), world.start("own")
        world.start("child", parent=own)
        older = world.start("older", emitter="p2")
        older.lose(5)
        older.step()
        older.beat()
        loop(looper)
        own.end("cancelled", cancelled_by="agent")
        world.order("release", command_id=world.order("throttle", dependency="search"))
        world.order("pause", execution_id="older")
        world.order("nudge", execution_id="older", text="hurry")
        world.order("cancel", execution_id="older")
        return {(sent.delivery.command or sent.delivery.finding).id for sent in world.sent}

    before, after = ids(1e6), ids(2e6)
    assert len(before) > 10 and before.isdisjoint(after)


@pytest.mark.parametrize("name", [lambda id, sent: id, lambda id, sent: sent.id], ids=["acknowledged", "delivered"])
def test_operators_release_and_follow_by_the_id_from_the_acknowledgement(name):
    world = Fleet()
    world.start()
    id = world.order("throttle", dependency="search")
    release = world.order("release", command_id=name(id, world.commands()[0]))
    throttle, lifting = world.commands()
    assert lifting.releases == throttle.id != id
    assert [(one.command_id, one.status) for one in world.of(ReceiptRecord)] == [(id, "applied"), (release, "applied")]


@pytest.mark.parametrize("sign", ["gap", "silence"])
def test_a_cancel_that_went_out_before_the_loss_showed_is_sent_again_under_a_new_id(sign):
    world = Fleet()
    world.apply(Tick())
    run = world.start()
    id = world.order("cancel", execution_id="run")
    if sign == "gap":
        run.lose(3)
        run.step()
    else:
        world.now += 60
    run.beat()
    first, second = world.commands()
    assert first.id == id and second.id.startswith(f"{id}@")


def test_a_hold_that_is_taken_for_one_that_was_released_is_sent_again_under_a_new_id():
    world = Fleet()
    world.start()
    world.answers["p1"] = "stale"
    id = world.order("pause", execution_id="run")
    world.order("resume", execution_id="run")
    first, second, resume = world.commands()
    assert first.id == id != second.id == resume.releases
