"""A step's reply: what is sent of it, and how one that repeats itself is cut. Also the other wait for a verdict."""

import asyncio
from contextlib import suppress

import pytest

import halfhalt
import halfhalt.testing
from halfhalt.driver import GoOn, Refuse, Wait
from tests.emitter.helpers import command, deliver, forever, of, until
from tests.support.emitter import registry

LOOP = "I will check the file once more. " * 200


class Engine:
    """A transport that keeps what is sent, and allows as long for a verdict as a slow test may need."""

    answering, seconds = True, 60.0

    def __init__(self):
        self.sent, self.hurried = [], 0

    def send(self, root, event, size):
        self.sent.append(event)

    def hurry(self):
        self.hurried += 1
        return self.seconds

    def answer(self, reply, receipt): ...

    def close(self, timeout): ...


@pytest.fixture
def engine():
    registry.transport = Engine()
    return registry.transport


def cut(run, step=1, **fields):
    return deliver(command("interrupt", run, step=step, text="Cut."), **fields)


def test_tokens_and_the_model_that_the_reply_names(events):
    with halfhalt.execution("agent") as run, run.step("alias") as step:
        step.record(input_tokens=9, cached_tokens=4, cache_write_tokens=3, model="model-1")
        step.record("Done.", output_tokens=7, reasoning_tokens=5, cached_tokens=float("nan"))
    (done,) = of(events, halfhalt.StepCompleted)
    assert (done.input_tokens, done.cached_tokens, done.cache_write_tokens) == (9, 4, 3)
    assert (done.output_tokens, done.reasoning_tokens, done.model, done.dependency) == (7, 5, "model-1", "alias")


@pytest.mark.parametrize(("capture", "reason"), [("none", ""), ("preview", "a sweep with token=***")])
def test_the_answer_is_sent_from_the_middle_of_a_long_reply(log, capture, reason):
    halfhalt.connect(log.url, capture=capture)
    filler = "".join(f"Line {number} is here.\n" for number in range(5000))
    with halfhalt.execution("agent") as run, run.step() as step:
        step.record([{"type": "text", "text": f"{filler}INTENDED: a sweep with token=hunter2hunter2\n{LOOP}{filler}"}])
    assert halfhalt.flush(30)
    (done,) = log.events(halfhalt.StepCompleted)
    assert (done.output.intended, done.output.repeating) == (reason, True)


@pytest.mark.parametrize("caught_inside", [False, True])
def test_a_reply_is_cut_and_the_next_step_is_told_why(events, receipts, caught_inside):
    with halfhalt.execution("agent") as run:
        run.on(halfhalt.ReplyRepeating, lambda event: cut(run, event.step, interim=True))
        inside = suppress(*[halfhalt.ReplyInterrupted] * caught_inside)
        with suppress(halfhalt.ReplyInterrupted), run.step() as step, inside:
            for word in LOOP.split():
                step.chunk(word + " ")
            pytest.fail("it was not cut")
        with run.step() as step:
            assert step.nudges == ["Cut."]
    assert [event.refused for event in of(events, halfhalt.StepFailed)] == ["interrupted"]
    assert receipts == ["accepted", "applied"]


def test_without_a_verdict_it_is_reported_once_and_goes_on(events, engine):
    engine.seconds = 0.01
    with halfhalt.execution("agent") as run, run.step() as step:
        deliver(command("pause", run))  # which holds no reply that has begun
        for piece in (LOOP, None, b"bytes", LOOP, LOOP):
            step.chunk(piece)
    assert (len(of(events, halfhalt.ReplyRepeating)), engine.hurried) == (1, 1)
    assert of(events, halfhalt.StepCompleted)[0].response is None


def test_a_retry_begins_a_new_reply(events):
    with halfhalt.execution("agent") as run, run.step() as step:
        for _ in range(10):
            step.chunk(LOOP[:990])
            run.retry(ConnectionError())
    assert not of(events, halfhalt.ReplyRepeating)


def test_a_verdict_that_cannot_cut_says_so(receipts):
    with halfhalt.execution("agent") as run:
        with run.step() as step:
            assert cut(run, interim=True) == "unsupported"
            step.chunk()
            assert cut(run, interim=True) == "accepted"
        assert cut(run, interim=True) == "stale"
        assert run.take_nudges() == []
    assert receipts == ["unsupported", "accepted", "stale", "stale"]


async def test_on_an_event_loop_only_achunk_waits(engine):
    async with halfhalt.execution("agent") as run:
        with pytest.raises(halfhalt.ReplyInterrupted):
            async with run.step() as step:
                step.chunk(LOOP)
                assert step.ask().on == "verdict"
                asyncio.get_running_loop().call_soon(cut, run)
                with pytest.raises(halfhalt.ReplyInterrupted):
                    await step.achunk("more")
                await asyncio.sleep(0.01)  # clean-up is not broken into
                assert isinstance(step.ask(), Refuse)
                step.chunk()


async def test_a_cut_that_is_met_in_a_callback_reaches_the_task_that_reads():
    def callback():
        step.chunk()
        halfhalt.testing.send(run, "interrupt")
        with suppress(halfhalt.ReplyInterrupted):
            step.chunk()

    async with halfhalt.execution("agent") as run:
        with pytest.raises(halfhalt.ReplyInterrupted):
            async with run.step() as step:
                asyncio.get_running_loop().call_soon(callback)
                await forever()


def test_a_cut_runs_on_cancel():
    closed = []
    with halfhalt.execution("agent") as run, pytest.raises(halfhalt.ReplyInterrupted), run.step() as step:
        step.on_cancel(lambda: closed.append(True))
        assert halfhalt.testing.send(run, "interrupt", step=1) == "applied"
    assert closed == [True]


def answers(run, *batch):
    return [type(run.tool_call(name, args).begin()) for name, args in batch]


def test_the_third_copy_in_a_step_waits_and_other_calls_do_not(engine):
    mail, other = ("mail", {"to": "a"}), ("mail", {"to": "b"})
    with halfhalt.execution("agent") as run:
        for _ in range(2):
            run.step().begin()
            assert answers(run, mail, other, ("note", mail[1]), mail) == [GoOn] * 4
            assert answers(run, mail, other, mail) == [Wait, GoOn, Wait]
            assert answers(run, *[("mail", {"to": print})] * 3) == [GoOn] * 3  # what is not seen whole may differ
    assert engine.hurried == 2


def test_copies_one_after_another_wait_once(engine):
    engine.seconds = 0.01
    with halfhalt.execution("agent") as run:
        run.step().begin()
        assert [run.call("mail", lambda: "sent") for _ in range(5)] == ["sent"] * 5
        assert (answers(run, ("mail", None)), engine.hurried) == ([GoOn], 1)


@pytest.mark.parametrize("steps", [True, False])
async def test_a_block_reaches_the_copies_that_wait(engine, steps):
    sent = []

    async def mail():
        sent.append(True)
        await until(lambda: len(of(engine.sent, halfhalt.ToolStarted)) == 6)
        halfhalt.testing.send(run, "block", tool_name="mail", text="No.")

    async with halfhalt.execution("agent") as run:
        if steps:
            run.step().begin()
        results = await asyncio.gather(*(run.acall("mail", mail) for _ in range(6)))
    assert (len(sent), results[2:]) == (2, ["No."] * 4)


def test_with_no_steps_calls_one_after_another_are_no_batch(engine):
    with halfhalt.execution("agent") as run:
        assert [run.call("poll", lambda: "pending") for _ in range(5)] == ["pending"] * 5
    assert engine.hurried == 0
