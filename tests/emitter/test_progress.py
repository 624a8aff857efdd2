"""Progress moves a call's deadline only if it is news."""

import asyncio

import pytest

import halfhalt
from halfhalt._api.scope import state_of


def restarts(texts, deadline):
    with halfhalt.execution("a") as run, run.tool_call("t", deadline=deadline) as call:
        clock, moved = state_of(call), []
        for text in texts:
            clock.since = -1.0
            run.progress(text)
            moved.append(clock.since != -1.0)
    return moved


@pytest.mark.parametrize(
    ("texts", "moved"),
    [
        (["still working"] * 3, [True, False, False]),
        ([None] * 2, [False, False]),
        (["tick", "tock", "tick", "tock"], [True, True, False, False]),
        (["still working after 12 s", "still working after 13 s"], [True, False]),
        (["waiting at 23:00:00", "waiting at 23:00:01", "waiting at 23:00:01..."], [True, False, False]),
        (["transcribed 90 seconds", "transcribed 120 seconds"], [True, True]),
        (["at 00:07:00 of 02:00:00", "at 00:08:00 of 02:00:00"], [True, True]),
        (["up to 2024-01-01 05:00:00", "up to 2024-01-02 05:00:00"], [True, True]),
        (["10% done", "20% done", {"rows": 1}, {"rows": 2}], [True] * 4),
        ([object(), object()], [True, True]),
    ],
)
def test_which_progress_restarts_the_clock(texts, moved):
    assert restarts(texts, deadline=60) == moved
    assert all(restarts(texts, deadline=None))


async def test_a_call_that_only_says_that_it_is_working_is_interrupted():
    async def work():
        while True:
            run.progress("still working")
            await asyncio.sleep(0.01)

    halfhalt.local()
    async with halfhalt.execution("a") as run:
        assert "has not answered" in await run.acall("work", work, deadline=0.1)
