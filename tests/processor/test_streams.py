"""Streams are made if they are missing, and never silently changed. What is stored in them stays readable."""

import asyncio
import json
from pathlib import Path

import pytest
from nats.js.api import DiscardPolicy, RetentionPolicy, StreamConfig
from structlog.testing import capture_logs

from halfhalt_processor import stream_names
from halfhalt_processor.daemon import Daemon, Retention, SetupError, streams
from halfhalt_protocol import subjects
from tests.processor.wire import RUN, count, until

HELD = [subjects.ALL_EVENTS, subjects.ALL_CONTROL]
GOLDEN = json.loads((Path(__file__).parents[1] / "golden" / "processor-v1.json").read_text())


async def limits(wire, name):
    config = (await wire.js.stream_info(name)).config
    return config.max_age, config.max_bytes


async def test_new_streams_get_the_defaults_or_what_is_asked(settings, wire):
    await streams.ensure_streams(wire.js, settings(audit=Retention(max_age=60)))
    assert await limits(wire, stream_names.EVENTS) == (7 * 86400, 256 * 2**20)
    assert await limits(wire, stream_names.AUDIT) == (60, 64 * 2**20)


async def test_the_logs_are_compressed_where_the_server_can_and_stay_so_after_an_update(settings, wire):
    version = wire.client.connected_server_version
    await streams.ensure_streams(wire.js, settings())
    await streams.ensure_streams(wire.js, settings(events=Retention(3600), update_streams=True))
    for name in (stream_names.EVENTS, stream_names.AUDIT):
        compression = (await wire.js.stream_info(name)).config.compression
        assert compression == ("s2" if (version.major, version.minor) >= (2, 10) else None)


async def test_an_existing_stream_changes_only_on_request_and_keeps_its_snapshots(broker, settings, wire):
    async with Daemon(settings()):
        pass
    asked = Retention(3600, 10**7)
    with capture_logs() as logs:
        await streams.ensure_streams(wire.js, settings(events=asked))
    assert await limits(wire, stream_names.EVENTS) == (7 * 86400, 256 * 2**20)
    assert (logs[0]["stream"], logs[0]["fix"]) == (stream_names.EVENTS, "add --update-streams")

    await streams.ensure_streams(wire.js, settings(events=asked, update_streams=True))
    broker.kill()
    await asyncio.to_thread(broker.start)
    async with Daemon(settings(update_streams=True)) as daemon:
        assert await limits(wire, stream_names.EVENTS) == (3600, 10**7)
    assert not count(daemon, "problems_total", problem="snapshot_ignored")


@pytest.mark.parametrize(
    ("existing", "asked", "said"),
    [
        (StreamConfig(name=stream_names.EVENTS, subjects=HELD[:1]), {}, "needs the subject halfhalt.control.>"),
        (StreamConfig(name=stream_names.EVENTS, subjects=HELD, discard=DiscardPolicy.NEW), {}, "discard policy `old`"),
        (StreamConfig(name=stream_names.EVENTS, subjects=HELD, retention=RetentionPolicy.WORK_QUEUE), {}, "limits"),
        (StreamConfig(name="OTHER", subjects=["halfhalt.>"]), {}, "another stream"),
        (None, {"events": Retention(max_bytes=2**60)}, "lower --max-bytes"),
        (None, {"replicas": 3}, "needs a NATS cluster"),
    ],
)
async def test_a_stream_that_cannot_work_is_refused_with_the_fix(settings, wire, existing, asked, said):
    if existing:
        await wire.js.add_stream(existing)
    with pytest.raises(SetupError, match=said):
        async with Daemon(settings(**asked)):
            pass


@pytest.mark.parametrize("name", [stream_names.AUDIT, f"KV_{stream_names.LEASES}", f"KV_{stream_names.SNAPSHOTS}"])
async def test_a_stream_deleted_under_it_is_made_again(settings, wire, name):
    async with Daemon(settings(lease=1, timeout=1, snapshot_every=0.1)) as daemon:
        await wire.start(RUN)
        await wire.settle(RUN)
        await wire.js.delete_stream(name)
        await until(lambda: count(daemon, "problems_total", problem="disconnected") and daemon.ready)
        await wire.settle(RUN)
        assert await wire.js.stream_info(name)


async def test_what_is_stored_has_the_shape_of_version_1(settings, wire):
    async def stored(bucket, key):
        return json.loads((await wire.js.get_last_msg(f"KV_{bucket}", f"$KV.{bucket}.{key}")).data)

    async with Daemon(settings()) as daemon:
        await wire.start(RUN)
        await wire.settle(RUN)
        roster = await stored(stream_names.LEASES, "roster")
        (holder,) = roster["owned"]
        assert holder.startswith(daemon.name)
        assert roster | {"owned": {"holder": roster["owned"][holder]}} == GOLDEN["roster"]
        assert await stored(stream_names.LEASES, f"lease.{holder}") == GOLDEN["lease"]
    head = await stored(stream_names.SNAPSHOTS, "head.3")
    assert {key: type(head[key]) for key in GOLDEN["head"]} == {k: type(v) for k, v in GOLDEN["head"].items()}
