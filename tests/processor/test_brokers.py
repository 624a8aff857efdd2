"""Other people's brokers: the daemon works within their limits, or names the limit, and never claims too much."""

import asyncio
import contextlib
import gc
import itertools
import warnings

import pytest
from click.testing import CliRunner
from structlog.testing import capture_logs

import halfhalt
from halfhalt._transports import access as _access
from halfhalt._transports.access import Access
from halfhalt._transports.nats import QuietClient, discard
from halfhalt_detectors.policy import Policy
from halfhalt_processor import consumers
from halfhalt_processor.cli import main
from halfhalt_processor.connection import Crowded, close_connection, open_connection
from halfhalt_processor.daemon import Daemon, SetupError
from halfhalt_processor.daemon.publisher import Publisher
from halfhalt_processor.reading.processors import Processor, Processors
from halfhalt_protocol import subjects
from tests.processor.brokers import account, settings_for
from tests.processor.wire import RUN, Wire, count, id_in, until
from tests.support.broker import free_port, wait_until


@contextlib.asynccontextmanager
async def wired(broker):
    wire = await Wire().connect(broker.url)
    try:
        yield wire
    finally:
        await wire.client.close()


async def cli(url, *arguments):
    with capture_logs():  # or the log of a daemon in this process would pass for the command's output
        return await asyncio.to_thread(CliRunner().invoke, main, [*arguments, "-s", url, "--timeout", "30s"])


async def loops_are_noticed(wire, runs):
    for run in runs:
        await wire.start(run)
        await wire.repeat(run, 8)
    await until(lambda: all(wire.automatic(run) for run in runs))


HOSTED = account("max_bytes_required: true, max_consumers: 10, max_file: 100MB, max_mem: 0, max_ack_pending: 10")
WORKABLE = {
    "hosted": HOSTED + "\njetstream: {limits: {duplicate_window: 90s, max_request_batch: 3}}",
    "memory": account("max_file: 0, max_mem: 64MB, max_consumers: 1, mem_max_stream_bytes: 8MB", "max_payload: 4096"),
    "subscriptions": "max_subscriptions: 10\n" + account("disk_max_stream_bytes: 10MB", deny="$JS.API.INFO"),
}


@pytest.mark.parametrize("config", WORKABLE.values(), ids=WORKABLE)
async def test_every_partition_is_watched_within_the_limits(configured, config):
    broker = configured(config)
    async with Daemon(settings_for(broker)) as daemon, wired(broker) as wire:
        await loops_are_noticed(wire, [id_in(partition) for partition in subjects.PARTITIONS])
        await wire.settle(RUN)
        assert count(daemon, "partitions_owned") == 17
        assert "all 17" in (await cli(broker.url, "status")).output


async def test_processors_that_share_a_consumer_hand_over_and_lose_nothing(configured):
    broker = configured(account("max_consumers: 2"))
    runs = [id_in(partition) for partition in "05af"]
    async with wired(broker) as wire, contextlib.AsyncExitStack() as stack:
        async with Daemon(settings_for(broker)):
            for run in runs:
                await wire.start(run)
                await wire.repeat(run, 1)
            second = await stack.enter_async_context(Daemon(settings_for(broker)))
        for run in runs:
            await wire.repeat(run, 7)
        await until(lambda: all(wire.automatic(run) for run in runs))
        assert not count(second, "engine_total", count="events_missed")
        assert not count(second, "problems_total", problem="log_gap")


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (account("max_streams: 3"), r"allows 3\); halfhalt needs 5 streams.*max_streams"),
        (account("max_file: 1MB, max_mem: 0"), "max_file"),
        (account(deny="$JS.API.CONSUMER.MSG.NEXT.>"), "does not allow this user to publish to .*next"),
        (account(deny="$JS.API.CONSUMER.CREATE.>"), "does not allow this user to publish to .*CREATE"),
        ("accounts: {A: {users: [{user: u, password: p}]}}\nno_auth_user: u", "jetstream: enabled"),
        ("max_payload: 1024", "the policy takes .* raise max_payload"),
    ],
    ids=["streams", "disk", "pulls", "consumers", "account", "payload"],
)
async def test_a_limit_that_cannot_be_met_ends_the_daemon_with_the_fix(configured, config, said):
    with pytest.raises(SetupError, match=said):
        async with Daemon(settings_for(configured(config)), Policy("#" * 1000)):
            pass


@pytest.mark.parametrize(("domain", "said"), [(None, "-js, or on a leaf"), ("hob", r"at \$JS.hob.API"), ("a.b", "dot")])
async def test_a_jetstream_that_is_not_there_is_not_waited_for(configured, domain, said):
    with pytest.raises(SetupError, match=said):
        async with Daemon(settings_for(configured(jetstream=False), domain, timeout=0.2, lease=0.5)):
            pass


async def test_a_partition_that_fails_is_not_called_watched(configured, monkeypatch):
    broker, store = configured(), Publisher.store

    async def refuse(self, *arguments):
        raise OSError("the disk is full")

    async def status(code):
        result = await cli(broker.url, "status")
        return result.exit_code == code and result.output

    async with Daemon(settings_for(broker)) as daemon, wired(broker) as wire:
        assert "all 17" in await status(0)
        monkeypatch.setattr(Publisher, "store", refuse)
        await wire.start(RUN)
        await wire.repeat(RUN, 8)
        said = " ".join((await until(lambda: status(1))).split())
        assert "no processor watches the partitions 3; " in said and "the disk is full" in said
        assert "all 17" not in said and "start" not in said
        assert (daemon.ready, count(daemon, "partitions_owned")) == (False, 16)
        monkeypatch.setattr(Publisher, "store", store)
        await until(lambda: status(0))
        assert (daemon.ready, count(daemon, "partitions_owned")) == (True, 17)


def test_nobody_is_told_to_start_a_processor_that_may_be_running():
    silent = Processor(name="vm-1", alive=False, renewed_at=1, partitions=[])
    assert "start" not in Processors(now=9, all=[silent], unowned=[]).advice
    assert "start" in Processors(now=9, all=[], unowned=[]).advice


async def test_a_consumer_waits_for_a_place_and_is_asked_for_again(configured, monkeypatch):
    create, tries = consumers._create, itertools.count()

    async def first_is_unanswered(*arguments):
        return await (create(*arguments) if next(tries) else asyncio.Future())

    async with wired(configured(account("max_consumers: 1"))) as wire:
        await wire.js.add_stream(name="S")
        monkeypatch.setattr(consumers, "_create", first_is_unanswered)
        monkeypatch.setattr(consumers, "_ASK_AGAIN_AFTER", 0.1)
        first = await consumers.add_consumer(wire.client, "S", "test", 30)
        monkeypatch.setattr(consumers, "_ASK_AGAIN_AFTER", 30)
        with pytest.raises(Crowded, match="max_consumers"):
            await consumers.add_consumer(wire.client, "S", "test", 0.5)
        second = asyncio.create_task(consumers.add_consumer(wire.client, "S", "test", 30))
        await consumers.delete_consumer(wire.client, "S", first.name)
        assert (await second).name != first.name


async def test_a_frozen_server_in_a_list_is_passed_over(configured, monkeypatch):
    frozen, sound = configured(), configured()
    frozen.freeze()
    monkeypatch.setattr(_access._random, "sample", lambda addresses, _: addresses)
    client = await open_connection(Access(url=f"{frozen.url},nats://127.0.0.1:{free_port()},{sound.url}"), 30)
    assert client.connected_url.port == sound.port
    await close_connection(client)


async def test_a_websocket_client_is_discarded_whole_even_if_its_server_is_frozen(configured):
    port = free_port()
    broker = configured(f'websocket: {{listen: "127.0.0.1:{port}", no_tls: true}}')
    complaints = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        await Access(url=f"ws://127.0.0.1:{port}").connect(client := QuietClient())
        broker.freeze()
        await discard(client)
        del client
        gc.collect()
    assert not complaints and not [one for one in warned if "session" in str(one.message)]


async def test_the_daemon_the_cli_and_an_agent_work_from_a_leaf_node(configured, monkeypatch):
    place = f"127.0.0.1:{free_port()}"
    hub = configured(f'server_name: hub\njetstream: {{domain: hub}}\nleafnodes: {{listen: "{place}"}}')
    leaf = configured(f'jetstream: {{domain: edge}}\nleafnodes: {{remotes: [{{url: "nats://{place}"}}]}}')

    def loop():
        halfhalt.connect(leaf.url, linger=0)
        try:
            with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("agent") as run:
                wait_until(lambda: run.call("search", lambda: "nothing") is None, timeout=60)
        finally:
            halfhalt.disconnect()

    async with Daemon(settings_for(leaf, "hub"), Policy('[loop]\nladder = ["cancel"]')):
        await asyncio.to_thread(loop)
        assert (await cli(leaf.url, "status")).exit_code == 1
        assert "all 17" in (await cli(leaf.url, "status", "--js-domain", "hub")).output
        assert "all 17" in (await cli(hub.url, "status")).output
        monkeypatch.setenv("NATS_JS_DOMAIN", "hub")
        assert "search" in (await cli(leaf.url, "findings")).output


async def test_a_connection_that_breaks_with_unsent_data_is_reported_closed(configured):
    closed = asyncio.Event()

    async def on_closed():
        closed.set()

    client = QuietClient()
    await client.connect(configured("").url, allow_reconnect=False, closed_cb=on_closed)
    await client.publish("anything", b"sent")
    await client.flush()
    client._pending, client._pending_data_size = [b"PING\r\n"], 6  # as when the flusher has not yet had its turn
    client._transport._io_writer.transport.abort()
    await asyncio.wait_for(closed.wait(), 5)
    await discard(client)
