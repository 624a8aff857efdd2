"""A successor carries on where its predecessor stopped, whatever stopped it."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from nats.js import JetStreamContext
from nats.js.api import StreamConfig

from halfhalt_processor.daemon import Daemon, Retention, reader
from halfhalt_processor.daemon.reader import Reader
from halfhalt_processor.daemon.report import Report
from halfhalt_processor.daemon.snapshots import Snapshots
from halfhalt_processor.roster import read_roster
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import CommandRecord, FindingRecord, ReceiptRecord
from tests.processor.wire import RUN, count, id_in, until

SNAPSHOTS = "HALFHALT_SNAPSHOTS"


async def put(wire, key, value):
    await wire.js.publish(f"$KV.{SNAPSHOTS}.{key}", value)


async def chunks(wire, partition="3"):
    return [key for key in await wire.keys(SNAPSHOTS) if key.startswith(f"chunk.{partition}.")]


async def calls_until_a_finding(wire, run):
    await wire.start(run)
    for calls in range(1, 40):
        await wire.repeat(run, 1)
        await wire.settle(run)
        if any(record.root_execution_id == run for record in await wire.records(FindingRecord)):
            return calls
    raise AssertionError("no finding")


async def test_after_kill_it_carries_on_in_mid_window(start_daemon, wire):
    daemon = await asyncio.to_thread(start_daemon, "--snapshot-every", "200ms", "--lease", "1s")
    needed = await calls_until_a_finding(wire, id_in("5"))
    await wire.start(RUN)
    await wire.repeat(RUN, needed - 1)
    last = (await wire.js.stream_info("HALFHALT_EVENTS")).state.last_seq
    await wire.saved("3", last)
    daemon.kill()
    await wire.js.purge_stream("HALFHALT_EVENTS", seq=last + 1)  # only the snapshot knows of those calls now

    await asyncio.to_thread(daemon.start)
    await wire.settle(RUN)
    assert len(await wire.records(FindingRecord)) == 1
    await wire.repeat(RUN, 1)
    await until(lambda: wire.automatic(RUN))
    assert len(await wire.records(FindingRecord)) == 2


async def test_after_kill_no_command_is_lost_or_doubled_even_past_the_deduplication_window(start_daemon, wire):
    for name, held in (("EVENTS", [subjects.ALL_EVENTS, subjects.ALL_CONTROL]), ("AUDIT", [subjects.ALL_AUDIT])):
        await wire.js.add_stream(StreamConfig(name=f"HALFHALT_{name}", subjects=held, duplicate_window=0.1))
    daemon = await asyncio.to_thread(start_daemon, "--snapshot-every", "1000h", "--lease", "1s")
    await wire.start(RUN)
    await wire.settle(RUN)
    for action in ("nudge", "block"):
        await wire.repeat(RUN, 30)
        commands = await until(lambda a=action: [command for command in wire.commands(a) if command.finding_id])
        await wire.answer(commands[0])
    await wire.repeat(RUN, 30)
    stop = await wire.command("wrap_up")
    before = await wire.records()
    daemon.kill()
    assert (await wire.head("3"))["sequence"] == 0
    wire.deliveries.clear()
    while_down = await wire.control("pause", execution_id=RUN)

    await asyncio.to_thread(daemon.start)
    await wire.command("pause")
    assert await wire.command("wrap_up") == stop
    assert {command.id for command in wire.commands()} == {stop.id, while_down}
    *replayed, new = await wire.records()
    assert replayed == before
    assert new.command.id == while_down
    assert len(daemon.logs("command")) == 5


async def test_a_clean_shutdown_saves_all_and_leaves_nothing_behind(daemon, wire):
    ack = await wire.start(RUN)
    await wire.settle(RUN)
    assert await asyncio.to_thread(daemon.stop) == 0
    assert (await wire.head("3"))["sequence"] > ack.seq
    assert await wire.keys("HALFHALT_LEASES") == ["roster"]
    assert {line["level"] for line in daemon.logs()} == {"info"}

    async def no_consumers():
        return not (await wire.js.stream_info("HALFHALT_EVENTS")).state.consumer_count

    await until(no_consumers, timeout=20)  # sooner than the server would remove them


@pytest.mark.parametrize("fault", ["restart", "freeze"])
async def test_it_outlives_a_broker_outage(broker, settings, wire, fault):
    async with Daemon(settings(lease=1, snapshot_every=0.2)) as daemon:
        await wire.start(RUN)
        await wire.repeat(RUN, 30)
        nudge = await wire.command("nudge")
        await wire.saved("3", (await wire.records(FindingRecord))[0].position[0])
        broker.kill() if fault == "restart" else broker.freeze()
        await until(lambda: not daemon.ready)
        assert daemon.healthy
        wire.deliveries.clear()
        await asyncio.to_thread(broker.start if fault == "restart" else broker.thaw)

        await until(lambda: daemon.ready and wire.client.is_connected)
        assert await wire.command("nudge") == nudge
        await wire.answer(nudge)
        await wire.repeat(RUN, 30)
        await wire.command("block")
    assert [record.command.action for record in await wire.records(CommandRecord)] == ["nudge", "block"]
    assert not any(count(daemon, "problems_total", problem=f"snapshot_{fate}") for fate in ("rebuilt", "ignored"))


async def test_a_pull_that_ends_without_a_word_is_replaced_on_the_same_consumer(settings, wire, monkeypatch):
    pulls = []
    monkeypatch.setattr(Reader, "_end_pull", lambda *_: None)
    monkeypatch.setattr(reader, "_EXPIRES", 0.4)
    monkeypatch.setattr(reader, "_RENEW_AFTER", 0.3)
    monkeypatch.setattr(reader, "_SILENCE", 3600)

    async def note(message):
        pulls.append(message.subject)

    await wire.client.subscribe("$JS.API.CONSUMER.MSG.NEXT.HALFHALT_EVENTS.*", cb=note)
    await wire.client.flush()
    async with Daemon(settings()):
        await wire.start(RUN)
        await until(lambda: sum(".halfhalt-3-" in subject for subject in pulls) > 1)
    assert len({subject for subject in pulls if ".halfhalt-3-" in subject}) == 1


async def test_a_snapshot_that_the_broker_is_slow_to_take_delays_no_command(settings, wire, monkeypatch):
    write, begun, go_on = Snapshots.write, set(), asyncio.Event()

    async def slowly(self, *arguments):
        begun.add(self._partition)
        await go_on.wait()
        return await write(self, *arguments)

    monkeypatch.setattr(Snapshots, "write", slowly)
    async with Daemon(settings(snapshot_every=0.1)):
        await wire.start(RUN)
        await until(lambda: "3" in begun)
        await wire.repeat(RUN, 12)
        await wire.command("nudge")
        assert (await wire.head("3"))["sequence"] == 0
        go_on.set()
    assert (await wire.head("3"))["sequence"] > 12


async def test_a_deleted_consumer_is_replaced(settings, wire):
    async with Daemon(settings()) as daemon:
        await wire.start(RUN)
        for consumer in await wire.js.consumers_info("HALFHALT_EVENTS"):
            await wire.js.delete_consumer("HALFHALT_EVENTS", consumer.name)
        await wire.settle(RUN)
    assert not count(daemon, "problems_total", problem="owner_restarted")


@pytest.mark.parametrize("damage", ["chunk", "missing chunk", "head", "later head"])
async def test_a_bad_snapshot_is_rebuilt_from_the_log_issuing_nothing(settings, wire, damage):
    async with Daemon(settings()):
        await wire.start(RUN)
        await wire.repeat(RUN, 30)
        await wire.command("nudge")
        await wire.control("pause", execution_id=RUN)
        await wire.answer(await wire.command("pause"))
        await until(lambda: wire.records(ReceiptRecord))
    before = await wire.records()
    (chunk,) = await chunks(wire)
    if damage == "missing chunk":
        await wire.js.purge_stream(f"KV_{SNAPSHOTS}", subject=f"$KV.{SNAPSHOTS}.{chunk}")
    else:
        await put(wire, chunk if damage == "chunk" else "head.3", b'{"v": 2}' if damage == "later head" else b"\xff")
    wire.deliveries.clear()

    async with Daemon(settings()) as daemon:
        assert await wire.records() == before
        await wire.settle(RUN)  # which reaches only a run that the engine knows
        assert [command.text for command in wire.commands()][:1] == ["settle"]
        assert wire.automatic() == []
        await wire.repeat(RUN, 30)
        await until(wire.automatic)
    assert count(daemon, "problems_total", problem="snapshot_rebuilt") == 1


@pytest.mark.parametrize("running", [False, True])
async def test_state_from_a_deleted_stream_is_not_used(settings, wire, running):
    async def loop():
        await wire.start(RUN)
        await wire.repeat(RUN, 30)
        await wire.command("nudge")

    async with Daemon(settings()):
        await loop()
    config = (await wire.js.stream_info("HALFHALT_EVENTS")).config
    daemon = Daemon(settings(lease=1))
    if running:
        await daemon.__aenter__()
    await wire.js.delete_stream("HALFHALT_EVENTS")
    await wire.js.add_stream(config)
    (old,) = wire.automatic()
    await loop()
    await wire.repeat(id_in("4"), 150)  # so that the old snapshot's sequence is a valid one again
    if not running:
        await daemon.__aenter__()
    try:
        (new,) = await until(lambda: set(wire.automatic(RUN)) - {old})
    finally:
        await daemon.__aexit__()
    recorded = [record.command.id for record in await wire.records(CommandRecord) if record.root_execution_id == RUN]
    assert recorded == [old, new]
    assert count(daemon, "problems_total", problem="snapshot_ignored")


@pytest.mark.parametrize("aged_out", [False, True])
async def test_snapshots_outlive_a_restore_that_dates_the_stream_anew(settings, wire, monkeypatch, aged_out):
    async with Daemon(settings()):
        await wire.start(RUN)
    if aged_out:
        await wire.start(id_in("4"))
        await wire.js.purge_stream("HALFHALT_EVENTS", keep=1)
    restored_at, stream_info = datetime.now(UTC), JetStreamContext.stream_info

    async def as_on_a_newer_server(js, name):
        return replace(await stream_info(js, name), created=restored_at)

    monkeypatch.setattr(JetStreamContext, "stream_info", as_on_a_newer_server)
    async with Daemon(settings()) as daemon:
        assert not count(daemon, "problems_total", problem="snapshot_ignored")


async def test_a_large_snapshot_goes_in_chunks_and_old_ones_are_removed(settings, wire, monkeypatch):
    monkeypatch.setattr("halfhalt_processor.daemon.snapshots._CHUNK_BYTES", 1024)
    runs = [run for n in range(600) if subjects.partition_of(run := f"{n:0200}") == "3"]
    async with Daemon(settings(snapshot_every=0.2)):
        await put(wire, "chunk.3.1.0", b"left by an owner that was killed")
        ack = await wire.publish(RUN, *(wire.started(run) for run in runs))
        await wire.saved("3", ack.seq)
    head = await wire.head("3")
    assert head["chunks"] > 10
    assert set(await chunks(wire)) == {f"chunk.3.{head['epoch']}.{n}" for n in range(head["chunks"])}
    await wire.js.purge_stream("HALFHALT_EVENTS")
    async with Daemon(settings()):
        await wire.settle(runs[-1])


async def test_an_idle_partition_is_not_saved_again(settings, wire):
    async with Daemon(settings(snapshot_every=0.1)) as daemon:
        idle = await wire.saved("4", 1)
        await wire.start(RUN)
        saved = count(daemon, "snapshots_total")
        await until(lambda: count(daemon, "snapshots_total") > saved + 20)
    assert (await wire.head("4"))["epoch"] == idle["epoch"]


async def test_a_full_stream_stops_nothing_and_what_was_lost_is_counted(settings, wire):
    small = settings(events=Retention(max_bytes=100_000))
    async with Daemon(small) as daemon:
        await wire.start(RUN)
        await wire.settle(RUN)
    assert not count(daemon, "problems_total", problem="log_gap")
    await wire.repeat(RUN, 400)
    assert (await wire.js.stream_info("HALFHALT_EVENTS")).state.first_seq > (await wire.head("3"))["sequence"] + 1

    async with Daemon(small) as daemon:
        await until(wire.automatic)
    assert count(daemon, "problems_total", problem="log_gap")
    assert count(daemon, "engine_total", count="events_missed")
    async with Daemon(small) as daemon:
        await wire.settle(RUN)
    assert not count(daemon, "problems_total", problem="log_gap")


async def test_a_hole_in_the_log_of_a_partition_that_lags_is_counted(settings, wire, monkeypatch):
    pull, go_on = Reader.pull, asyncio.Event()

    async def lag(self):
        if self._partition == "3":
            await go_on.wait()
            await pull(self)
            await until(lambda: self.inbox or self._awaited <= 0)
        else:
            await pull(self)

    problems = []
    monkeypatch.setattr(Report, "problem", lambda _, *problem, **facts: problems.append(problem))
    async with Daemon(settings(events=Retention(max_bytes=100_000))):
        await wire.start(RUN)
        await wire.settle(RUN)
        monkeypatch.setattr(Reader, "pull", lag)
        await wire.repeat(RUN, 1200)
        go_on.set()
        await until(lambda: ("log_gap", "3") in problems)


async def test_a_last_snapshot_that_never_ends_does_not_hold_up_the_handover(settings, wire, monkeypatch):
    async def stuck(self, *_):
        while True:
            await asyncio.sleep(0)
            self._link.lease.check()

    async with Daemon(settings(lease=3600, timeout=3)):
        monkeypatch.setattr(Snapshots, "write", stuck)
    roster, _ = await read_roster(await wire.js.key_value("HALFHALT_LEASES"))
    assert roster.owned == {}
