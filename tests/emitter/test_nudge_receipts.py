"""A nudge is applied only once the model has had it."""

import asyncio

import pytest

import halfhalt
from halfhalt_protocol.audit import ReceiptRecord
from tests.processor.conftest import wire  # noqa: F401
from tests.processor.wire import until


@pytest.fixture
def statuses():
    halfhalt.local()
    heard = []
    halfhalt.on(halfhalt.Receipt, lambda receipt: receipt.id.endswith("-nudge") and heard.append(receipt.status))
    return heard


def repeat_until(run, done):
    while not done():
        run.call("search", lambda: "no results")


def test_a_step_that_is_read_and_answered_applies_it(statuses):
    with halfhalt.execution("a") as run:
        repeat_until(run, lambda: statuses)
        with pytest.raises(TimeoutError), run.step() as failed:
            assert failed.nudges
            raise TimeoutError
        with run.step(nudges=False) as summary:
            assert not summary.nudges
        with run.step() as step:
            assert (bool(step.nudges), statuses) == (True, ["accepted"])
    assert statuses == ["accepted", "applied"]


@pytest.mark.parametrize(
    ("then", "last"),
    [(halfhalt.Execution.take_nudges, "applied"), (halfhalt.Execution.user_message, "stale"), (repr, "unread")],
)
def test_without_steps(statuses, then, last):
    with halfhalt.execution("a") as run:
        repeat_until(run, lambda: statuses)
        then(run)
    assert statuses == ["accepted", last]


def test_an_agent_that_never_reads_it_is_still_stopped(statuses):
    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("a") as run:
        for _ in range(30):
            with run.step():
                pass
            run.call("search", lambda: "no results")
    assert statuses == ["accepted", "unread"]


async def test_the_audit_trail_has_both_receipts(daemon, wire):  # noqa: F811
    async def recorded(*expected):
        return [record.status for record in await wire.records(ReceiptRecord)] == list(expected)

    halfhalt.connect(daemon.url)
    async with halfhalt.execution("a") as run:
        await asyncio.to_thread(halfhalt.flush, 30)
        await wire.control("nudge", execution_id=run.id, text="try another way")
        await until(lambda: recorded("accepted"))
        assert run.take_nudges() == ["try another way"]
        await until(lambda: recorded("accepted", "applied"))
