"""What a real broker is sent of a process's secrets, and what becomes of the user's own function."""

import asyncio

import nats
import pytest

import halfhalt
from halfhalt_protocol.codec import decode_batch
from halfhalt_protocol.events import ToolCompleted, ToolFailed


@pytest.fixture
def sent(nats_url):
    """Runs `work` in a connected process, and gives the messages that the broker stored."""

    async def run(work, options):
        client = await nats.connect(nats_url)
        stream = client.jetstream()
        await stream.add_stream(name="events", subjects=["halfhalt.events.>"])
        halfhalt.connect(nats_url, **options)
        await asyncio.to_thread(work)
        assert await asyncio.to_thread(halfhalt.flush, 60)
        count = (await stream.stream_info("events")).state.messages
        messages = [(await stream.get_msg("events", n + 1)).data for n in range(count)]
        await client.close()
        return messages

    return lambda work, **options: asyncio.run(run(work, options))


def outputs(messages):
    events = [event for message in messages for event in decode_batch("default", message).events]
    return [event.output for event in events if isinstance(event, ToolCompleted | ToolFailed)]


def test_the_environments_secrets_take_no_road_to_the_broker(sent, monkeypatch):
    monkeypatch.setenv("EARLY_KEY", "zqearly words")

    def fail(**_):
        raise ValueError("no luck with zqlate")

    def work():
        monkeypatch.delenv("EARLY_KEY")
        monkeypatch.setenv("LATE_TOKEN", "zqlate")
        with halfhalt.execution("a", prompt="zqearly words", labels={"note": "zqlate", "api_key": "zqlabel"}) as run:
            run.progress("zqlate")
            run.call("echo", lambda text: f"got {text}", {"text": "zqearly%20words"})
            with pytest.raises(ValueError, match="zqlate"):
                run.call("fails", fail, {})

    messages = sent(work, capture="full")
    assert [output.preview for output in outputs(messages)] == ["got ***", "no luck with ***"]
    assert not any(b"zqearly" in message or b"zqlate" in message or b"zqlabel" in message for message in messages)


class Text(str):
    pass


def test_the_users_function_adds_to_the_rules_and_its_failures_withhold_the_text(sent, caplog):
    def mask(text):
        if text == "zq raises":
            raise ValueError(text)
        if text == "zq exits":
            raise SystemExit(text)
        return None if text == "zq forgets" else Text(text.replace("Ada", "someone").replace("Bob", "someone"))

    def work():
        with halfhalt.execution("a", labels={"for": "Ada Lovelace"}) as run:
            for text in ("Ada password=zq", "Bob password=zq", "zq raises", "zq exits", "zq forgets"):
                assert run.call("echo", lambda text=text: text, {}) == text

    messages = sent(work, mask=mask)
    assert [output.preview for output in outputs(messages)] == ["someone password=***"] * 2 + ["***"] * 3
    assert len({output.masked for output in outputs(messages)}) == 5
    assert not any(b"Ada Lovelace" in message for message in messages)
    assert "`mask` function raised ValueError" in caplog.text and "zq" not in caplog.text


def test_a_mask_that_is_no_function_is_refused():
    with pytest.raises(TypeError, match="`mask` must be a function"):
        halfhalt.local(mask="password")
