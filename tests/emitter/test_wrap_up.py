"""A stop keeps the work."""

import asyncio
import pickle
from contextlib import suppress

import pytest

import halfhalt
from halfhalt.driver import refusal_text
from tests.emitter.helpers import command, deliver, of, until

TEXT = "Say what is done."


def wrap_up(run, **fields):
    return command("wrap_up", run, **{"text": TEXT, "reason": "over budget", "issuer": "detector:budget"} | fields)


def reply(run, **options):
    with run.step(**options) as step:
        step.record("a reply")
    return step


def test_the_next_step_is_final_and_the_run_completes(events):
    with halfhalt.execution("agent") as run:
        with run.step() as open_step:
            deliver(wrap_up(run))
        assert not open_step.final
        assert run.call("tool", pytest.fail) == TEXT
        step = reply(run)
        assert (step.final, step.nudges) == (True, [TEXT])
    ended = of(events, halfhalt.ExecutionEnded)[0]
    assert (ended.status, ended.wrapped_up, run.wrapped_up) == ("completed", "budget", "budget")


def test_a_run_that_goes_on_is_cancelled_and_keeps_its_messages(events):
    messages = []
    with pytest.raises(halfhalt.ExecutionCancelled) as raised, halfhalt.execution("agent") as run:
        run.keep(messages)
        deliver(wrap_up(run, id="w"))
        for number in range(5):
            reply(run)
            messages.append(number)
    assert (raised.value.cause, raised.value.reason, raised.value.messages) == ("budget", "over budget", [0])
    ended = of(events, halfhalt.ExecutionEnded)[0]
    assert (ended.status, ended.cancelled_by, ended.wrapped_up) == ("cancelled", "w", None)


def test_a_wrap_up_for_a_later_step_lets_calls_run_until_then():
    with halfhalt.execution("agent") as run:
        deliver(wrap_up(run, step=3))
        seen = [(reply(run).final, run.call("tool", lambda: "ran")) for _ in range(3)]
    assert seen == [(False, "ran"), (False, "ran"), (True, TEXT)]


def test_a_run_that_finishes_by_itself_is_not_wrapped_up(events, receipts):
    with halfhalt.execution("agent") as run, run.step():
        deliver(wrap_up(run), interim=True)
    assert (run.wrapped_up, of(events, halfhalt.ExecutionEnded)[0].wrapped_up) == (None, None)
    assert receipts == ["accepted", "unread"]


@pytest.mark.parametrize(("read", "last"), [("final", "applied"), ("nudges", "applied"), ("model", "unread")])
def test_it_is_applied_once_the_final_step_has_been_read_and_answered(receipts, read, last):
    with halfhalt.execution("agent") as run:
        reply(run)
        deliver(wrap_up(run), interim=True)
        run.call("tool", pytest.fail)
        with run.step() as step:
            getattr(step, read)
            assert receipts == ["accepted"]
    assert receipts == ["accepted", last]


def test_a_running_call_finishes_but_is_not_retried():
    with halfhalt.execution("agent") as run:
        reply(run)
        assert run.call("tool", lambda: deliver(wrap_up(run))) == "applied"
    with halfhalt.execution("agent") as run:
        reply(run)
        assert run.call("tool", lambda: (deliver(wrap_up(run)), run.retry(TimeoutError()))) == TEXT


async def test_a_call_that_waits_at_the_gate_is_refused_at_once(events):
    async with halfhalt.execution("agent") as run:
        deliver(command("throttle", run, duration=600))
        waiting = asyncio.create_task(run.acall("tool", pytest.fail))
        await until(lambda: of(events, halfhalt.Waiting))
        deliver(wrap_up(run))
        assert await waiting == TEXT
    assert [event.on for event in of(events, halfhalt.Waiting)] == ["throttle", None]


def test_a_final_step_that_fails_is_tried_again_but_not_for_ever():
    tries = []
    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("agent") as run:
        deliver(wrap_up(run))
        for _ in range(10):
            with suppress(TimeoutError), run.step() as step:
                run.retry(TimeoutError())
                tries.append((step.final, step.nudges))
                raise TimeoutError
    assert tries == [(True, [TEXT])] * 3


def test_summaries_and_clean_up_are_neither_final_nor_refused():
    with halfhalt.execution("agent") as run:
        deliver(wrap_up(run))
        assert [reply(run, nudges=nudges).final for nudges in (False, True, False)] == [False, True, False]
        with halfhalt.shield():
            assert (reply(run).final, run.call("save", lambda: "saved")) == (False, "saved")
    assert run.wrapped_up == "budget"


def test_a_person_who_speaks_does_not_lift_it_but_a_release_does():
    with halfhalt.execution("agent") as run:
        deliver(wrap_up(run, id="w"))
        run.user_message("Go on.")
        assert run.call("tool", pytest.fail) == TEXT
        deliver(command("release", run, releases="w"))
        assert (run.call("tool", lambda: "ran"), reply(run).final, run.wrapped_up) == ("ran", False, None)


def test_the_first_to_come_into_force_holds():
    with halfhalt.execution("agent") as run:
        assert deliver(wrap_up(run, step=5)) == "applied"
        assert deliver(wrap_up(run, step=6)) == "stale"
        assert deliver(wrap_up(run, issuer="detector:loop")) == "applied"
        assert deliver(wrap_up(run, issuer="someone")) == "stale"
        assert reply(run).final
    assert (run.wrapped_up, run.stop_reason) == ("loop", "over budget")


@pytest.mark.parametrize(("kinds", "refusals"), [(1, 2), (2, 4), (100, 20)])
def test_with_no_steps_the_text_rides_on_results_until_the_run_is_cancelled(receipts, kinds, refusals):
    results = []
    with pytest.raises(halfhalt.ExecutionCancelled) as raised, halfhalt.execution("agent") as run:
        tool = halfhalt.guard(lambda page: deliver(wrap_up(run), interim=True), name="tool")
        while len(results) < 100:
            results.append(tool(len(results) % kinds))
    assert results == [f"accepted\n\n{TEXT}"] + [TEXT] * refusals
    assert (receipts, raised.value.cause, run.wrapped_up) == (["accepted", "applied"], "budget", None)


def test_a_guarded_tool_says_it_once():
    with halfhalt.execution("agent") as run:
        reply(run)
        deliver(wrap_up(run))
        assert halfhalt.guard(lambda: "ran", name="tool")() == TEXT


def test_sub_agents_wrap_up_and_then_their_parent_does(events, caplog):
    def delegate():
        with halfhalt.execution("child") as child:
            reply(child)
            deliver(wrap_up(run))
            assert child.call("tool", pytest.fail) == TEXT
            assert reply(child).final
        with halfhalt.execution("later child") as child:
            assert reply(child).final
        return "their work"

    with halfhalt.execution("parent") as run:
        reply(run)
        assert run.call("delegate", delegate) == "their work"
        assert reply(run).final
    assert [event.wrapped_up for event in of(events, halfhalt.ExecutionEnded)] == ["budget"] * 3
    assert [run.id in line and "over budget" in line for line in caplog.messages] == [True]


def test_a_childs_wrap_up_is_not_its_parents():
    with halfhalt.execution("parent") as run:
        with halfhalt.execution("child") as child:
            deliver(wrap_up(child))
            assert reply(child).final
        assert not reply(run).final
    assert (child.wrapped_up, run.wrapped_up) == ("budget", None)


def test_a_cancel_says_where_to_look_and_has_the_messages_of_a_child():
    halfhalt.local()
    run = halfhalt.execution("request")
    with pytest.raises(halfhalt.ExecutionCancelled) as raised, run, halfhalt.execution("agent") as child:
        child.keep(lambda: ["found one"])
        deliver(command("cancel", run, reason="It loops.", issuer="detector:loop"))
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.cause, error.reason, error.messages) == ("loop", "It loops.", ["found one"])
    assert all(part in str(error) for part in ("It loops.", "loop detector", run.id))
    assert refusal_text(error) == "It loops."


def test_a_runs_own_cancel_needs_no_pointer_and_survives_unreadable_messages(swallowed):
    halfhalt.local()
    with pytest.raises(halfhalt.ExecutionCancelled) as raised, halfhalt.execution("agent") as run:
        run.keep(lambda: 1 / 0)
        run.cancel("enough")
    assert (str(raised.value), raised.value.cause, raised.value.messages) == ("enough", "agent", None)
    assert type(swallowed.pop()) is ZeroDivisionError
