"""The breaker with the emitter's own gates, in one process."""

import asyncio

import halfhalt
from halfhalt._transports import local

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
