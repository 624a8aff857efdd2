"""Spans that arrive late and out of order become the runs that replay finds. tests/otlp has the real exporter."""

import gzip
import json
import math
import random

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from structlog.testing import capture_logs

from halfhalt._transports.access import Access
from halfhalt_processor.ingress.otlp import decoding, protobuf, route, sender, traces
from halfhalt_processor.ingress.otlp.traces import QUIET, SETTLE, Traces
from halfhalt_processor.replay.formats.spans import read_span
from halfhalt_processor.web.guard import add_guard
from halfhalt_protocol.events import ExecutionEnded, ExecutionStarted, StepCompleted, ToolCompleted, ToolStarted
from tests.replay.samples import LOOP, otlp

AGENT, CHAT, PLAIN = {"gen_ai.operation.name": "invoke_agent"}, {"gen_ai.operation.name": "chat"}, {}


def span(id, parent, start, end, attributes, trace="t", **fields):
    times = {"start_time": 1_780_000_000 + start, "end_time": 1_780_000_000 + end}
    return dict(name=id, trace_id=trace, span_id=id, parent_id=parent, attributes=attributes, **times, **fields)


def tool(name, result="ok"):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name} | (
        {"gen_ai.tool.call.arguments": "{}", "gen_ai.tool.call.result": result} if result else {}
    )


def work(id, parent, start, steps, kind=AGENT, wrapped=False, trace="t"):
    """An agent's spans. Each step has two calls at once."""
    spans = []
    for n in range(steps):
        at, above = start + 3 * n, f"{id}-turn{n}" if wrapped else id
        spans.append(span(f"{id}-m{n}", above, at, at + 1, CHAT, trace))
        spans.append(span(f"{id}-a{n}", above, at + 1, at + 2.5, tool(f"{id}{n}a"), trace))
        spans.append(span(f"{id}-b{n}", above, at + 1.1, at + 2, tool(f"{id}{n}b"), trace))
        spans += [span(above, id, at, at + 2.9, PLAIN, trace)] * wrapped
    return [*spans, span(id, parent, start, start + 3 * steps, kind, trace)]


def add(held, spans, now):
    return held.add([("shop", read_span(one)) for one in spans], now)


def outlines(events):
    runs = {}
    for event in events:
        if isinstance(event, ToolStarted):
            runs.setdefault(event.execution_id, []).append((event.step, event.tool_name))
    return sorted(runs.values())


def expected(id, steps):
    return [(n + 1, f"{id}{n}{letter}") for n in range(steps) for letter in "ab"]


@pytest.mark.parametrize("seed", range(24))
def test_spans_that_are_delayed_and_sent_twice_give_the_same_runs(seed):
    chance = random.Random(seed)
    shape = {"wrapped": seed % 2 == 1}
    steps = chance.choice([1, 2, 9])
    spans = [*work("x", "root", 0, steps, **shape), *work("y", "root", 1, 8, **shape), span("root", "", 0, 40, PLAIN)]
    sent = [*spans, *chance.sample(spans, 5)]
    arrivals = [(one["end_time"] - 1_780_000_000 + chance.uniform(0, SETTLE - 1), one) for one in sent]
    held, events = Traces(), []
    for now in range(60):
        add(held, [one for at, one in arrivals if now - 1 < at <= now], now)
        events += held.tell(now)
        if now == 24:  # before its own span has ended
            assert any(getattr(event, "tool_name", "") == "y2a" for event in events)
    assert outlines(events) == [expected("x", steps), expected("y", 8)]
    assert [event.status for event in events if isinstance(event, ExecutionEnded)] == ["completed"] * 2
    assert (held.tell(math.inf), held.bytes) == ([], 0)


@pytest.mark.parametrize("steps", [2, 9])
def test_work_under_a_span_that_is_no_agent_is_one_run(steps):
    *spans, root = work("x", "", 0, steps, kind=PLAIN)
    held = Traces()
    add(held, spans, 0)
    events = held.tell(10)
    add(held, [root | {"status": {"code": 2}}], 20)
    events += held.tell(30)
    assert (outlines(events), events[-1].status) == ([expected("x", steps)], "error")


def test_a_run_whose_own_span_never_comes_ends_when_the_trace_is_quiet():
    held = Traces()
    add(held, work("x", "", 0, 5)[:-1], 0)
    events = held.tell(QUIET - 1)
    assert held.open_runs == [events[0].execution_id]
    events += held.tell(QUIET + 1)
    assert (outlines(events), type(events[-1]), held.open_runs) == ([expected("x", 5)], ExecutionEnded, [])
    assert [event.seq for event in events] == list(range(1, len(events) + 1))


def test_other_traffic_makes_room_first_and_no_call_is_lost(monkeypatch):
    monkeypatch.setattr(traces, "MAX_BYTES", 50_000)
    held = Traces()
    add(held, work("x", "", 0, 5)[:-1], 0)
    assert add(held, [span("get", "", 0, 1, PLAIN, f"web{n}") for n in range(200)], 1) == []
    with capture_logs() as logged:
        events = add(held, work("y", "", 0, 100, trace="long"), 2)
    assert held.bytes <= 50_000 and "judged in parts" in logged[-1]["event"]
    events += held.tell(math.inf)
    assert sum(isinstance(event, ToolCompleted) for event in events) == 210
    assert sum(isinstance(event, ExecutionStarted) for event in events) > 2


@pytest.mark.parametrize("result", ["ok", None])
def test_a_service_that_records_no_content_is_named_once(result):
    with capture_logs() as logged:
        add(Traces(), [span(f"c{n}", "", n, n + 1, tool("read", result)) for n in range(20)], 0)
    assert [line["log_level"] for line in logged] == ["info", *["warning"] * (result is None)]


@pytest.mark.parametrize("has_tool_spans", [True, False])
def test_a_service_that_traces_only_its_model_is_named_once(has_tool_spans):
    asking = CHAT | {"gen_ai.output.messages": json.dumps([{"parts": [{"type": "tool_call"}] * 30}])}
    held = Traces()
    with capture_logs() as logged:
        for n in range(40):
            add(held, [span(f"m{n}", "", n, n + 0.5, asking)], 0)
            add(held, [span(f"c{n}", "", n + 0.5, n + 1, tool("read"))] * has_tool_spans, 0)
    assert [line["log_level"] for line in logged] == ["info", *["warning"] * (not has_tool_spans)]


def test_a_chat_with_no_tools_has_its_steps():
    held = Traces()
    add(held, [span("m", "", 0, 1, CHAT | {"gen_ai.usage.input_tokens": 7})], 0)
    assert [event.input_tokens for event in held.tell(SETTLE) if isinstance(event, StepCompleted)] == [7]


def test_any_bytes_are_read_or_refused():
    chance = random.Random(0)
    refused = 0
    for _ in range(2000):
        body = bytes(chance.choices([0, 1, 2, 3, 4, 8, 10, 18, 42, 57, 74, 255], k=chance.randrange(20)))
        try:
            assert decoding.spans_in(body, is_json=False) == []
        except ValueError:
            refused += 1
    assert 0 < refused < 2000


async def test_bad_requests_are_refused_with_their_cause(nats_url, monkeypatch):
    monkeypatch.setattr(route, "MAX_BODY", 300_000)
    monkeypatch.setattr(decoding, "MAX_SPANS", 10)
    monkeypatch.setattr(protobuf, "MAX_FIELDS", 100)
    app = web.Application()
    add_guard(app, None, False)
    route.add_route(app, Access(url=nats_url))
    as_json, as_protobuf = {"Content-Type": "application/json"}, {"Content-Type": route.PROTOBUF}
    zipped = as_json | {"Content-Encoding": "gzip"}
    async with TestClient(TestServer(app)) as client:

        async def post(body, headers):
            async with client.post(route.PATH, data=body, headers=headers) as response:
                return response.status, await response.read()

        for status, cause, body, headers in [
            (200, b"{}", b"\xef\xbb\xbf{}\r\n", as_json),
            (200, b"{}", gzip.compress(b'{"resourceSpans": []}'), zipped),
            (200, b"", b"", as_protobuf),
            (400, b"resourceSpans", '{"resourceLogs": []}', as_json),
            (400, b"list of objects", '{"resourceSpans": 1}', as_json),
            (400, b"traceId", '{"resourceSpans": [{"spans": [{"name": "a", "spanId": "1"}]}]}', as_json),
            (400, b"nested too deeply", "[" * 200_000, as_json),
            (400, b"cut short", b"\x0a\x05a", as_protobuf),
            (413, b"10 spans", json.dumps(otlp(LOOP)), as_json),
            (413, b"100 fields", b"\x0a\x00" * 101, as_protobuf),
            (413, b"MiB", gzip.compress(b" " * 900_000), zipped),
            (415, b"x-protobuf", "{}", {"Content-Type": "text/plain"}),
        ]:
            answer = await post(body, headers)
            assert answer[0] == status and cause in answer[1]
        monkeypatch.setattr(sender, "MAX_BYTES", -1)
        assert (await post("{}", as_json))[0] == 503
