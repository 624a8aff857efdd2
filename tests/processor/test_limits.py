"""Limits, as an operator sees them."""

from types import SimpleNamespace

from structlog.testing import capture_logs

from halfhalt_detectors.journal import Output
from halfhalt_detectors.policy import Policy
from halfhalt_processor.daemon import Daemon, summariser
from halfhalt_processor.reading.runs import partition_summaries
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.log import Batch
from tests.processor.wire import RUN, count, until
from tests.support.feed import ended, started
from tests.support.script import World


async def flood(wire, events):
    batch = codec.encode_batch("flooder", map(codec.encode_event, events))
    await wire.js.publish(subjects.events("noisy", RUN), batch)


async def test_a_flood_is_counted_and_logged_and_its_neighbour_is_still_watched(settings, wire):
    with capture_logs() as logs:
        async with Daemon(settings(), Policy("max_executions = 100")) as daemon:
            await flood(wire, [started(f"child-{n}", RUN) for n in range(130)])
            await wire.start(RUN)
            await wire.repeat(RUN, 12)
            await wire.command("nudge")
            assert count(daemon, "engine_total", count="executions_refused") == 30
    [line] = [line for line in logs if line["event"].startswith("limit reached")]
    assert (line["event"], line["namespace"]) == ("limit reached: executions_refused", "noisy")


async def test_one_namespaces_commands_do_not_push_anothers_off_the_list(settings, wire, monkeypatch):
    monkeypatch.setattr(summariser, "_MAX_LISTED", 10)

    async def listed():
        found = [one for one in await partition_summaries(wire.client) if one.partition == "3" and one.left_out == 21]
        return found and [one.namespace for one in found[0].commands]

    async with Daemon(settings()):
        await wire.start(RUN)
        await wire.control("cancel", execution_id=RUN)
        await wire.command("cancel")
        await flood(wire, [ended(f"quitter-{n}", RUN, cancelled_by="agent") for n in range(30)])
        assert sorted(await until(listed)) == ["default"] + ["noisy"] * 9


async def test_when_summaries_cannot_be_written_the_largest_namespace_loses_its_oldest(monkeypatch):
    monkeypatch.setattr(summariser, "_MAX_WAITING", 10)
    monkeypatch.setattr(summariser, "_EVERY", 0.001)
    world, stored, reachable = World(), set(), False

    async def put(subject, data, final=False):
        if not reachable:
            raise OSError("the broker is down")
        stored.add(subject)

    engine = world.engines.engine
    observer = summariser.summarise(SimpleNamespace(put=put, max_bytes=2**20, backlogs=0), engine)
    for namespace, runs in (("quiet", 3), ("noisy", 30)):
        batch = Batch(namespace=namespace, emitter="p1", events=[started(f"run-{n}") for n in range(runs)])
        world.apply(batch)
        observer.applied(batch, Output())

    async def exceeded():
        await observer.flush(saving=False)
        return engine.take().exceeded

    assert await until(exceeded) == [("summaries_dropped", "noisy")]
    reachable = True

    async def written():
        await observer.flush(saving=False)
        return any(".partition." in subject for subject in stored)

    await until(written)
    observer.close()
    assert [sum(f".run.{name}." in subject for subject in stored) for name in ("quiet", "noisy")] == [3, 7]
