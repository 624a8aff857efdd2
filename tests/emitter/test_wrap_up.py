import pytest

import halfhalt
from tests.emitter.helpers import command, deliver, of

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
