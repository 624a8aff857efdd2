"""Claude Code's hooks, over HTTP to a real daemon on a real broker."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from halfhalt._transports.access import Access
from halfhalt_processor.ingress.hooks import route
from halfhalt_processor.ingress.hooks.hook_json import PATH
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import FindingRecord, LiftRecord, ReceiptRecord
from halfhalt_protocol.events import ExecutionEnded, ExecutionStarted, Waiting
from tests.processor.wire import until
from tests.support.claude_code import FIXTURES, SESSION, Claude
from tests.support.emitter import Log, swallowed  # noqa: F401

JSON = {"Content-Type": "application/json"}


def claude_at(daemon, **fields):
    async def send(body):
        async with aiohttp.request("POST", daemon.http + PATH, data=body, headers=JSON) as response:
            assert response.status == 200
            return await response.json()

    return Claude(send, **fields)


async def findings(wire):
    return [record.finding for record in await wire.records(FindingRecord)]


async def stored(wire, kind, count=1):
    """The log's events of one kind, once there are `count`."""

    async def read():
        stream = await wire.js.find_stream_name_by_subject(subjects.ALL_EVENTS)
        last = (await wire.js.stream_info(stream)).state.last_seq
        messages = [await wire.js.get_msg(stream, number) for number in range(1, last + 1)]
        entries = [codec.decode_entry(message.subject, message.data) for message in messages]
        events = [event for entry in entries for event in getattr(entry, "events", ()) if isinstance(event, kind)]
        return events if len(events) >= count else None

    return await until(read)


async def test_a_loop_climbs_the_ladder_beside_a_healthy_session(daemon, wire):
    looping, healthy = claude_at(daemon), claude_at(daemon, session_id="healthy")
    await looping.hook("UserPromptSubmit")
    await healthy.hook("UserPromptSubmit")
    outcomes = []

    async def stopped():
        assert await healthy.step(f"cat part{len(outcomes)}.py", f"def part{len(outcomes)}(): pass") == "ran"
        outcomes.append(await looping.step())
        return outcomes[-1] == "stopped"

    await until(stopped)
    assert list(dict.fromkeys(outcomes)) == ["ran", "nudged", "denied", "stopped"]
    assert {finding.session_id for finding in await findings(wire)} == {SESSION}

    async def obeyed(action, **fields):
        id = await wire.control(action, agent="claude-code", **fields)

        async def applied():
            return any(r.status == "applied" and r.command_id == id for r in await wire.records(ReceiptRecord))

        await until(applied)

    await obeyed("pause", duration=600)
    held = asyncio.create_task(healthy.step("ls", "shop"))
    assert (await stored(wire, Waiting))[0].on == "pause"
    assert not held.done()
    await obeyed("resume")
    assert await held == "ran"


async def test_a_session_goes_on_through_a_restart_and_a_broker_outage(daemon, broker, wire):
    claude = claude_at(daemon)
    for event in ("UserPromptSubmit", "PreToolUse"):
        await claude.hook(event)
    (first,) = await stored(wire, ExecutionStarted)
    daemon.kill()
    daemon.start(ready=False)
    for event in ("PostToolUse", "PostToolBatch"):
        assert await claude.hook(event) == {}
    await stored(wire, ExecutionStarted, 2)
    broker.kill()
    assert await claude.step("cat cart.py", "total = 0") == "ran"
    assert await claude.hook("Stop") == {}
    broker.start()
    (end,) = await stored(wire, ExecutionEnded)
    assert (end.execution_id, end.status) == (first.execution_id, "completed")

    await claude.having(prompt_id="next").hook("UserPromptSubmit")
    daemon.wait_ready()
    assert await findings(wire) == []
    assert daemon.stop() == 0
    assert [event.status for event in await stored(wire, ExecutionEnded)] == ["completed", "cancelled"]


@pytest.fixture
async def client(nats_url):
    Log(nats_url).create()
    app = web.Application()
    route.add_route(app, Access(url=nats_url))
    async with TestClient(TestServer(app)) as client:
        yield client


async def test_bad_requests_are_refused_with_their_cause(client, monkeypatch):
    monkeypatch.setattr(route, "MAX_BODY", 300_000)
    good = json.dumps(FIXTURES["PreToolUse"])

    async def chunks():
        for _ in range(4):
            yield b" " * 100_000

    for status, cause, body, headers, query in [
        (400, "Expecting value", "", JSON, ""),
        (400, "object", "[]", JSON, ""),
        (400, "decode", b'{"a": "\xff"}', JSON, ""),
        (400, "nested too deeply", "[" * 200_000, JSON, ""),
        (400, "session_id", '{"hook_event_name": "Stop"}', JSON, ""),
        (400, "tool_use_id", good.replace("tool_use_id", "other"), JSON, ""),
        (400, "max_wait", good, JSON, "?max_wait=nan"),
        (413, "MiB", " " * 300_001, JSON, ""),
        (413, "MiB", chunks(), JSON, ""),
    ]:
        async with client.post(PATH + query, data=body, headers=headers) as response:
            assert response.status == status
            assert cause in await response.text()


async def test_odd_text_and_our_own_faults_let_the_call_go_on(client, monkeypatch):
    async def post(body):
        async with client.post(PATH, data=body, headers={"Content-Type": "Application/JSON; charset=utf-8"}) as reply:
            return reply.status, await reply.json()

    cut = FIXTURES["PreToolUse"] | {"tool_input": {"command": "echo \ud83d"}, "session_id": "\ud83d" * 9999}
    assert await post(b"\xef\xbb\xbf" + json.dumps(cut).encode() + b"\r\n") == (200, {})
    monkeypatch.setattr(route.Sessions, "answer", None)
    assert await post(json.dumps(FIXTURES["PreToolUse"])) == (200, {})


@pytest.mark.parametrize("by_id", [True, False])
async def test_a_pause_outlasts_a_restart_in_mid_prompt(daemon, wire, by_id):
    claude = claude_at(daemon)
    await claude.hook("UserPromptSubmit")
    (first,) = await stored(wire, ExecutionStarted)
    await wire.control("pause", **{"execution_id": first.execution_id} if by_id else {"agent": "claude-code"})
    await until(lambda: wire.records(ReceiptRecord))
    daemon.restart()
    await claude.hook("PostToolUse")

    async def paused_again():
        return len({record.emitter for record in await wire.records(ReceiptRecord) if record.action == "pause"}) == 2

    await until(paused_again)
    assert not await wire.records(LiftRecord)
