"""Several processors on one broker, or on a cluster."""

import asyncio
import contextlib
import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nats.aio.client import ServerVersion
from nats.js.errors import KeyWrongLastSequenceError
from structlog.testing import capture_logs

from halfhalt._transports.access import Access
from halfhalt_detectors.engine import Engine
from halfhalt_processor import stream_names, summaries
from halfhalt_processor.daemon import Daemon, Settings, streams
from halfhalt_processor.daemon.lease import Lease, LeaseLost, Watch
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.snapshots import Snapshots
from halfhalt_processor.roster import ALL_PARTITIONS, Roster
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import CommandRecord
from halfhalt_protocol.log import Tick
from tests.processor.wire import Wire, count, id_in, until
from tests.support.broker import NATS_SERVER, Broker, free_port

RUNS = [id_in(partition) for partition in subjects.PARTITIONS]


async def loop_everywhere(wire, action):
    """Earn the next command in every partition."""
    for run in RUNS:
        await wire.repeat(run, 20)
    await until(lambda: len({command.id for command in wire.commands(action)}) == len(RUNS))
    return {command.id: command for command in wire.commands(action)}.values()


async def assert_each_recorded_once(wire):
    recorded = [record.command.id for record in await wire.records(CommandRecord)]
    assert sorted(recorded) == sorted(wire.automatic())


@given(st.lists(st.tuples(st.sampled_from("abcdefghijklmnopqrst"), st.sampled_from(["look", "busy", "die"]))))
def test_the_roster_never_gives_a_partition_twice_and_ends_up_even(moves):
    roster = Roster(1, {})
    for holder, move in moves:
        before = roster.owned.get(holder, [])
        roster = roster.without({holder}) if move == "die" else roster.settle(holder, set(before * (move == "busy")))
        owned = list(itertools.chain(*roster.owned.values()))
        assert len(owned) == len(set(owned))
        assert move != "busy" or set(before) <= set(roster.owned[holder])
    for holder in ["z", *roster.owned] * 2:
        roster = roster.settle(holder, set())
    shares = [len(own) for own in roster.owned.values()]
    assert sum(shares) == len(ALL_PARTITIONS) and max(shares) - min(shares) <= 1


async def test_processors_share_evenly_and_hand_over_without_waiting_for_a_lease(settings, wire):
    async with Daemon(settings(lease=3600)) as first:
        for run in RUNS:
            await wire.start(run)
        nudges = await loop_everywhere(wire, "nudge")
        async with Daemon(settings(lease=3600)) as second, Daemon(settings(lease=3600)) as third:
            daemons = (first, second, third)
            await until(lambda: [len(daemon.partitions) for daemon in daemons] == [6, 6, 5])
            assert sorted(itertools.chain(*(daemon.partitions for daemon in daemons))) == sorted(ALL_PARTITIONS)
            for nudge in nudges:
                await wire.answer(nudge)
            for block in await loop_everywhere(wire, "block"):
                await wire.answer(block)
        await loop_everywhere(wire, "wrap_up")
        assert count(first, "partitions_owned") == 17
    await assert_each_recorded_once(wire)


async def test_a_killed_processor_is_replaced(start_daemon, settings, wire):
    victim = await asyncio.to_thread(start_daemon, "--lease", "1s", "--snapshot-every", "200ms")
    async with Daemon(settings()) as survivor:
        for run in RUNS:
            await wire.start(run)
        nudges = await loop_everywhere(wire, "nudge")
        victim.kill()
        for nudge in nudges:
            await wire.answer(nudge)
        await loop_everywhere(wire, "block")
        assert len(survivor.partitions) == 17
    assert await wire.keys(stream_names.LEASES) == ["roster"]
    await assert_each_recorded_once(wire)


async def test_a_processor_frozen_past_its_lease_writes_nothing_when_it_wakes(start_daemon, settings, wire):
    # With these timers it has no write on its way when it freezes.
    victim = await asyncio.to_thread(start_daemon, "--lease", "1s", "--tick", "4s", "--snapshot-every", "1000h")
    victim.freeze()
    # These reach its socket, so it wakes with records, forwards and commands to make.
    for run in RUNS:
        await wire.start(run)
    await wire.control("pause", namespace="default")
    async with Daemon(settings()):
        await loop_everywhere(wire, "nudge")
    records, written = await wire.records(), []

    async def note(message):
        written.append(message.subject)

    await wire.client.subscribe(">", cb=note)
    await wire.client.flush()
    victim.thaw()
    joined = await until(
        lambda: "$KV.HALFHALT_LEASES.roster" in written and written.index("$KV.HALFHALT_LEASES.roster")
    )
    assert [subject for subject in written[:joined] if subject.startswith(("halfhalt.", "$KV.HALFHALT_SNAP"))] == []
    assert victim.logs("not processing")
    await asyncio.to_thread(victim.wait_ready)
    assert await wire.records() == records


async def link_for(wire, settings, holder, seconds=3600):
    events = await streams.ensure_streams(wire.js, settings())
    lease = Lease(await wire.js.key_value(stream_names.LEASES), holder, seconds)
    await lease.renew()
    return Link(wire.client, wire.js, lease, await wire.js.key_value(stream_names.SNAPSHOTS), events)


async def test_an_ended_lease_cannot_be_renewed_and_allows_no_write(settings, wire):
    alive, silent = await link_for(wire, settings, "alive"), await link_for(wire, settings, "silent", 0.2)
    watch = Watch(wire.js, await wire.js.key_value(stream_names.LEASES))
    assert await until(lambda: watch.ended(["alive", "silent"])) == {"silent"}
    for write in (
        silent.lease.renew(),
        silent.send(subjects.commands("default", wire.emitter), b""),
        silent.store(subjects.internal("3"), b""),
        silent.put(summaries.partition_subject("3"), b""),
        Snapshots(silent, "3").fence((0, 0.0)),
    ):
        with pytest.raises(LeaseLost):
            await write
    await alive.lease.renew()


async def test_a_snapshot_that_slips_past_the_lease_is_stopped_by_the_fence(settings, wire):
    old, new = [Snapshots(await link_for(wire, settings, holder), "3") for holder in ("old", "new")]
    engine = Engine("3")
    engine.apply(Tick(), 1, 1.0)
    await old.fence((0, 0.0))
    written = await old.write(engine.snapshot(), 1, 1.0, 1)
    await new.fence((0, 0.0))
    with pytest.raises(KeyWrongLastSequenceError):
        await old.commit(*written)
    assert (await wire.head("3"))["sequence"] == 0


@pytest.mark.parametrize("written_before", [0, 1])
async def test_a_summary_that_slips_past_the_lease_cannot_replace_the_successors(settings, wire, written_before):
    old, new = [await link_for(wire, settings, holder) for holder in ("old", "new")]
    subject, frozen, thawed = summaries.partition_subject("3"), asyncio.Event(), asyncio.Event()

    async def publish_late(*arguments, **options):
        frozen.set()
        await thawed.wait()
        return await wire.js.publish(*arguments, **options)

    for _ in range(written_before):
        await old.put(subject, b"first")
    old.js = SimpleNamespace(publish=publish_late)
    late = asyncio.create_task(old.put(subject, b"stale"))
    await frozen.wait()
    old.lease.drop()
    await new.put(subject, b"fresh")
    thawed.set()
    with pytest.raises(LeaseLost):
        await late
    assert (await wire.js.get_last_msg(summaries.STREAM, subject)).data == b"fresh"


@pytest.mark.parametrize(("version", "replicas", "warned"), [("2.9.10", 3, 1), ("2.9.10", 1, 0), ("2.15.3", 3, 0)])
def test_replicas_on_an_old_server_get_a_warning(version, replicas, warned):
    client = SimpleNamespace(connected_server_version=ServerVersion(version))
    with capture_logs() as logs:
        streams.warn_if_unsound(client, SimpleNamespace(config=SimpleNamespace(num_replicas=replicas)))
    assert len(logs) == warned


async def test_the_audit_stream_drops_duplicates_for_longer_than_a_frozen_connection_lasts(settings, wire):
    await streams.ensure_streams(wire.js, settings())
    assert (await wire.js.stream_info(stream_names.AUDIT)).config.duplicate_window > 8 * 60


@pytest.mark.skipif(NATS_SERVER is None, reason="needs the nats-server binary")
async def test_with_three_replicas_it_outlives_the_loss_of_the_stream_leader(tmp_path):
    routes = [f"nats://127.0.0.1:{free_port()}" for _ in range(3)]
    common = ("--cluster_name", "test", "--routes", ",".join(routes))
    nodes = {str(n): Broker(tmp_path / str(n), "-n", str(n), "--cluster", routes[n], *common) for n in range(3)}
    async with contextlib.AsyncExitStack() as stack:
        for node in nodes.values():
            stack.callback(node.kill)
            node.start()
        access = Access(url=",".join(node.url for node in nodes.values()))
        await stack.enter_async_context(Daemon(Settings(access=access, replicas=3, tick=0.1, timeout=2)))
        wire = await Wire().connect(nodes["0"].url)
        await wire.start(RUNS[0])
        await wire.repeat(RUNS[0], 30)
        nudge = await wire.command("nudge")
        infos = await wire.js.streams_info()
        assert {info.config.num_replicas for info in infos} == {3}
        leader = (await wire.js.stream_info(stream_names.EVENTS)).cluster.leader
        await wire.client.close()
        nodes.pop(leader).kill()

        wire = await Wire().connect(next(iter(nodes.values())).url)
        stack.push_async_callback(wire.client.close)
        await until(lambda: len(wire.commands()) > 3, timeout=90)
        assert wire.commands()[-1] == nudge
