"""The breaker with the emitter's own gates, in one process."""

import asyncio

import halfhalt
from halfhalt._transports import local
from halfhalt.driver import GoOn

POLICY = '[breaker]\nprobe_every = "10ms"\nrelease_over = "10ms"\n[retry_storm]\nenabled = false'


async def test_waiters_probe_one_at_a_time_in_turn_and_all_finish(monkeypatch):
    monkeypatch.setattr(local, "_TICK", 0.02)
    halfhalt.local(policy=POLICY)
    held, ever_held, probes = set(), set(), []

    def note(event):
        (held.add if event.on else held.discard)(event.execution_id)
        ever_held.add(event.execution_id)

    def api():
        if len(probes) == 5:
            return "ok"
        if len(ever_held) == 20:
            probes.append((halfhalt.current().id, len(held)))
        raise ConnectionError("connection refused")

    async def agent():
        async with halfhalt.execution("worker") as run:
            for attempt in range(100):
                try:
                    return await run.acall("api", api)
                except ConnectionError:
                    await asyncio.sleep(0 if ever_held else 0.02 * 2**attempt)
        return None

    halfhalt.on(halfhalt.Waiting, note)
    assert await asyncio.gather(*(agent() for _ in range(20))) == ["ok"] * 20
    assert len({id for id, _ in probes}) == 5
    assert [others for _, others in probes] == [19] * 5


async def test_callers_that_retry_after_one_429_each_are_spread():
    class Busy(Exception):
        status_code, retry_after = 429, 1

    async def retry():
        async with halfhalt.execution("a", max_wait=0.6) as run, run.tool_call("ask"):
            await run.aretry(Busy("slow down"))

    halfhalt.local()
    refusals = await asyncio.gather(*(retry() for _ in range(20)), return_exceptions=True)
    delays = sorted(refusal.retry_after for refusal in refusals)
    assert delays[-1] - delays[0] > 1


def test_a_lone_caller_is_not_held_for_long_and_not_at_all_with_no_engine():
    class Busy(Exception):
        status_code, retry_after = 429, 60

    with halfhalt.execution("a") as run:
        assert run.attempt(Busy()).begin() == GoOn()
    halfhalt.local()
    with halfhalt.execution("a") as run:
        answer = run.attempt(Busy()).begin()
        assert answer == GoOn() or (answer.on, answer.seconds <= 0.5) == ("verdict", True)
