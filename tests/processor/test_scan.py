"""Every reading rests on `scan`, so it must end, and must end with everything."""

import asyncio
import contextlib

import nats
import pytest

from halfhalt_processor.connection import Unreachable, heeding_cancel
from halfhalt_processor.reading import scan as scanning
from halfhalt_processor.reading.scan import read_all, scan
from tests.support.broker import Broker


@pytest.fixture
async def client(nats_url):
    client = await nats.connect(nats_url, allow_reconnect=False)
    await client.jetstream(timeout=30).add_stream(name="S", subjects=["s.>"], max_msgs_per_subject=1)
    yield client
    await client.close()


async def store(client, count, size=1):
    for number in range(count - 1):
        await client.publish(f"s.{number % 2}.{number}", b"x" * size)
    await client.jetstream(timeout=30).publish(f"s.{(count - 1) % 2}.{count - 1}", b"x" * size)


@pytest.mark.parametrize("count, size", [(2000, 1), (2001, 1), (30, 600_000)])
@pytest.mark.parametrize("ask_again_after", [0.2, 0.001], ids=["prompt", "slow enough to be asked twice"])
async def test_a_scan_of_several_pulls_has_each_message_once(client, monkeypatch, count, size, ask_again_after):
    monkeypatch.setattr(scanning, "_ASK_AGAIN_AFTER", ask_again_after)
    await store(client, count, size)
    assert [message.sequence for message in await read_all(client, "S", "s.>")] == list(range(1, count + 1))
    assert await read_all(client, "S", "s.none.*") == []


async def test_a_scan_ends_while_its_keys_are_being_overwritten(client):
    """That makes the server's count of pending messages too high."""

    async def overwrite():
        while True:
            await store(client, 20)

    await store(client, 20)
    writing = asyncio.create_task(overwrite())
    try:
        for _ in range(20):
            assert len({message.subject for message in await read_all(client, "S", "s.0.*")}) == 10
    finally:
        writing.cancel()


async def test_following_says_when_it_has_caught_up_and_when_the_broker_has_gone(client, broker):
    await store(client, 3)
    async with contextlib.aclosing(scan(client, "S", "s.>", follow=True)) as reading:
        assert [len(await anext(reading)), len(await anext(reading))] == [3, 0]
        await store(client, 1)
        assert [message.sequence for message in await anext(reading)] == [4]
        broker.kill()
        with pytest.raises(Unreachable, match="NATS stopped"):
            async for _ in reading:
                pass


async def test_a_cancel_that_comes_with_the_message_is_not_lost():
    message = asyncio.get_running_loop().create_future()
    waiting = asyncio.create_task(heeding_cancel(asyncio.wait_for(message, 30)))
    await asyncio.sleep(0)
    message.set_result("arrived")
    waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled()


async def test_following_goes_on_when_its_consumer_has_gone(client, monkeypatch):
    monkeypatch.setattr(scanning, "_WAIT", 0.1)
    js, seen = client.jetstream(timeout=30), []
    await store(client, 3)
    async with contextlib.aclosing(scan(client, "S", "s.>", follow=True, timeout=2)) as reading:
        assert [len(await anext(reading)), len(await anext(reading))] == [3, 0]
        [consumer] = await js.consumers_info("S")
        await js.delete_consumer("S", consumer.name)
        await store(client, 1)
        while not seen:
            seen = await anext(reading)
    assert [message.sequence for message in seen] == [4]


@pytest.fixture
async def limited(tmp_path):
    """A client of a broker that allows small pulls, and one consumer."""
    config = tmp_path / "limits.conf"
    config.write_text(
        "jetstream { limits { max_request_batch: 16 } }\n"
        "accounts { A { jetstream { max_consumers: 1 }, users: [{user: a, password: a}] } }\n"
        "no_auth_user: a\n"
    )
    broker = Broker(tmp_path / "nats", "-c", config).start()
    client = await nats.connect(broker.url, allow_reconnect=False)
    await client.jetstream(timeout=30).add_stream(name="S", subjects=["s.>"])
    yield client
    await client.close()
    broker.kill()


@pytest.mark.parametrize("ask_again_after", [0.2, 0.0001], ids=["prompt", "slow enough to be asked twice"])
async def test_readers_take_turns_and_small_pulls_where_the_broker_says_so(limited, monkeypatch, ask_again_after):
    monkeypatch.setattr(scanning, "_ASK_AGAIN_AFTER", ask_again_after)
    await store(limited, 100)

    async def sequences():
        return [message.sequence async for messages in scan(limited, "S", "s.>", timeout=30) for message in messages]

    assert await asyncio.gather(*(sequences() for _ in range(4))) == [list(range(1, 101))] * 4
    assert await scanning.broker_time(limited, "S") > 0


async def test_with_no_consumer_to_be_had_the_limit_is_named(limited):
    async with contextlib.aclosing(scan(limited, "S", "s.>", follow=True, timeout=30)) as following:
        await anext(following)
        with pytest.raises(Unreachable, match="max_consumers"):
            await anext(scan(limited, "S", "s.>", timeout=1))


async def test_a_scan_goes_on_when_its_consumer_went_while_the_reader_was_busy(client):
    js = client.jetstream(timeout=30)
    await store(client, 1500)
    async with contextlib.aclosing(scan(client, "S", "s.>", timeout=2)) as reading:
        seen = await anext(reading)
        [consumer] = await js.consumers_info("S")
        await js.delete_consumer("S", consumer.name)
        seen += [message async for messages in reading for message in messages]
    assert [message.sequence for message in seen] == list(range(1, 1501))
