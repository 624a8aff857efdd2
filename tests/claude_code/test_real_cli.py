"""What the real Claude Code does with our answers. The loops would go on for far longer than the ladder takes."""

import asyncio
import itertools

import pytest

from halfhalt_protocol.audit import CommandRecord, FindingRecord, ReceiptRecord
from halfhalt_protocol.events import ExecutionEnded, ExecutionStarted
from tests.claude_code.model import FULL, Model, Reply, bash, delegate
from tests.processor.test_claude_code_daemon import stored
from tests.processor.wire import until
from tests.support.stories import word

LADDER = ["nudge", "block", "wrap_up"]
NUDGE = "hook additional context: `"
LOOK, WAIT = bash("echo total"), Reply("I will wait.")
LONG = 40


async def applied(wire):
    """The detectors' commands that had their effect, each action once, when a wrap-up is among them."""

    async def up_to_a_wrap_up():
        actions = [record.action for record in await wire.records(ReceiptRecord) if record.status == "applied"]
        return "wrap_up" in actions and [action for action in dict.fromkeys(actions) if action in LADDER]

    return await until(up_to_a_wrap_up, 20)


async def roots(wire, kind):
    return [event for event in await stored(wire, kind) if not event.parent_execution_id]


async def assert_untouched(wire, model, results):
    assert (results[-1]["result"], results[-1]["terminal_reason"]) == ("Done.", "completed")
    assert not model.read(NUDGE)

    async def all_ended():
        return len(await stored(wire, ExecutionEnded)) == len(await stored(wire, ExecutionStarted))

    await until(all_ended)
    assert {event.status for event in await stored(wire, ExecutionEnded)} == {"completed"}
    assert await wire.records((FindingRecord, CommandRecord)) == []


async def test_a_plain_loop_is_nudged_blocked_and_cancelled_and_a_person_goes_on(claude, wire, tmp_path):
    def script():
        while not model.read("Try the tax."):
            yield bash("echo total | tee -a ran")
        yield bash("echo total | tee -a ran")

    model = Model(itertools.islice(script(), LONG))
    first, second = await claude(model, ["Why does the test fail?", "Try the tax."])
    assert await applied(wire) == LADDER
    assert model.read(NUDGE)
    assert (first["terminal_reason"], second["terminal_reason"]) == ("hook_stopped", "completed")
    assert (first["permission_denials"] != [], second["permission_denials"]) == (True, [])
    calls = len(model.requests) - 1
    assert len((tmp_path / "home/ran").read_text().split()) == calls - len(first["permission_denials"])


async def test_healthy_work_is_untouched(claude, wire):
    edits = [bash(f"echo {word(number)} >> notes") for number in range(8)]
    model = Model(reply for edit in edits for reply in (edit, bash("cat notes")))
    await assert_untouched(wire, model, await claude(model))


@pytest.mark.parametrize("waits", [True, False])
async def test_identical_delegations_are_a_loop(claude, wire, waits):
    def script():
        for _ in range(LONG):
            yield delegate("Find the bug.")
            if waits and '"is_error": true' not in model.requests[-1]:
                yield WAIT

    model = Model(script())
    await claude(model)
    assert await applied(wire) == LADDER
    assert model.read(NUDGE)
    (end,) = await roots(wire, ExecutionEnded)
    # A model that says it will wait has given its last answer, if the wrap-up came just then.
    assert (end.status, end.wrapped_up) in [("cancelled", None), *[("completed", "loop")] * waits]


@pytest.mark.parametrize("differ_in", ["task", "report"])
async def test_twenty_different_delegations_are_untouched(claude, wire, differ_in):
    tasks = (f"Review {word(n)}.py." if differ_in == "task" else "Mend the next file." for n in range(20))
    reports = (f"Mended {word(n)}.py." if differ_in == "report" else "It is sound." for n in range(20))
    model = Model((reply for task in tasks for reply in (delegate(task), WAIT)), lambda _: Reply(next(reports)))
    await assert_untouched(wire, model, await claude(model))
    assert len(await stored(wire, ExecutionStarted)) == 21


async def test_a_sub_agents_notice_does_not_wake_a_cancelled_prompt(claude, wire):
    asked_by_then = []

    async def report_after_the_cancel(_):
        await stored(wire, ExecutionEnded)
        asked_by_then.append(len(model.requests))
        return Reply("It is in cart.py.")

    model = Model([delegate("Find the bug."), *[LOOK] * LONG], report_after_the_cancel)
    results = await claude(model)
    assert await applied(wire) == LADDER
    assert asked_by_then == [len(model.requests)]
    assert "Cancelled by halfhalt" in results[-1]["result"]


async def test_a_sub_agent_that_loops_is_stopped_and_its_parent_finishes(claude, wire):
    replies = iter([LOOK] * LONG)
    model = Model([delegate("Find the bug."), WAIT], lambda _: next(replies))
    results = await claude(model)
    assert await applied(wire) == LADDER
    assert results[-1]["result"] == "Done."
    assert [event.status for event in await stored(wire, ExecutionEnded, 2)] == ["cancelled", "completed"]


async def test_a_stop_hook_after_each_call_does_not_hide_a_loop(claude, wire):
    model = Model([LOOK, Reply("That is all.")] * LONG)
    (result,) = await claude(model, refused_stops=LONG)
    assert await applied(wire) == LADDER
    assert model.read(NUDGE) and model.read("Keep going.")
    assert result["terminal_reason"] == "stop_hook_prevented"  # its answer ends the run, whatever other hooks say


async def test_a_stop_hook_between_pieces_of_work_is_untouched(claude, wire):
    model = Model(reply for n in range(12) for reply in (bash(f"echo {word(n)} | tee -a notes"), Reply("That is all.")))
    await assert_untouched(wire, model, await claude(model, refused_stops=12))


async def test_compactions_do_not_hide_a_loop(claude, wire):
    """Claude Code gives up by itself if they come more often than this."""
    model = Model([LOOK, LOOK, LOOK, bash("echo total", tokens=FULL)] * (LONG // 4))
    (result,) = await claude(model)
    assert await applied(wire) == LADDER
    assert model.compactions >= 2
    assert result["terminal_reason"] == "hook_stopped"


async def test_reading_files_again_after_a_compaction_is_untouched(claude, wire, tmp_path):
    def read(files):
        for path in (tmp_path / f"home/{word(number)}.py" for number in range(files)):
            path.write_text(f"def {path.stem}(): pass\n")
            yield bash(f"cat {path.name}", tokens=FULL if path.stem == word(files - 1) else 100)

    model = Model(itertools.chain(read(14), read(15), read(16)))
    await assert_untouched(wire, model, await claude(model))
    assert model.compactions == 3


async def test_a_loop_is_still_stopped_if_the_daemon_restarts_in_the_middle(claude, daemon, wire):
    daemon.arguments = ("--http", daemon.http.removeprefix("http://"))

    async def restart():
        await stored(wire, ExecutionStarted)
        await asyncio.to_thread(daemon.restart)
        return LOOK

    model = Model([LOOK, restart(), *[LOOK] * LONG])
    (result,) = await claude(model)
    assert await applied(wire) == LADDER
    assert result["terminal_reason"] == "hook_stopped"
    before, after = await roots(wire, ExecutionStarted)
    assert before.execution_id == after.execution_id
