"""OpenTelemetry's own SDK and exporter, against a real daemon on loopback."""

import asyncio
import base64
import gzip
import json
import time

import aiohttp
import pytest
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode, set_span_in_context

from halfhalt_processor.ingress.otlp import protobuf
from halfhalt_processor.ingress.otlp.decoding import spans_in
from halfhalt_protocol.audit import CommandRecord, FindingRecord
from halfhalt_protocol.events import ExecutionEnded, ExecutionStarted, StepCompleted, ToolCompleted
from tests.processor.conftest import wire  # noqa: F401
from tests.processor.test_claude_code_daemon import stored
from tests.processor.wire import until
from tests.support.stories import word

# ruff: noqa: F811

SECOND = 10**9
TOKEN = "a-made-up-token-for-tests"


def provider_of(service, processor):
    provider = TracerProvider(resource=Resource({"service.name": service}), shutdown_on_exit=False)
    provider.add_span_processor(processor)
    return provider


def work(provider, files):
    """Returns the agent's span, which is still open."""
    tracer, now = provider.get_tracer("test"), time.time_ns() - 100 * SECOND
    agent = tracer.start_span("invoke_agent", attributes={"gen_ai.operation.name": "invoke_agent"}, start_time=now)
    for file in files:
        step = {"operation.name": "chat", "request.model": "gpt-4o", "conversation.id": "chat-1"}
        step |= {"usage.input_tokens": 900, "usage.cache_read.input_tokens": 500, "usage.output_tokens": 40}
        call = {"operation.name": "execute_tool", "tool.name": "read_file"}
        call |= {"tool.call.arguments": json.dumps({"path": f"{file}.py"}), "tool.call.result": f"def {file}(): ..."}
        for fields in (step, call):
            attributes = {f"gen_ai.{name}": value for name, value in fields.items()}
            span = tracer.start_span("work", set_span_in_context(agent), attributes=attributes, start_time=now)
            span.end(now := now + SECOND // 10)
    return agent


def as_json(spans):
    """OTLP's JSON is protobuf's, but for ids in hex and numbers for enums."""
    request = MessageToDict(encode_spans(spans), use_integers_for_enums=True)
    for span in (span for one in request["resourceSpans"] for scope in one["scopeSpans"] for span in scope["spans"]):
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = base64.b64decode(span[key]).hex()
    return json.dumps(request).encode()


@pytest.mark.parametrize("compression", ["none", "gzip"])
async def test_a_loop_is_reported_while_it_runs_and_nothing_is_sent(start_daemon, wire, monkeypatch, compression):
    daemon = start_daemon("--http-token", TOKEN, policy='[stall]\nreport_after = "1s"')
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{daemon.http}/v1/traces")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_HEADERS", f"Authorization=Bearer%20{TOKEN}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", compression)
    looping, healthy = (
        provider_of(name, BatchSpanProcessor(OTLPSpanExporter(), max_export_batch_size=7))
        for name in ("looping", "healthy")
    )
    agents = [work(looping, ["cart"] * 20), work(healthy, map(word, range(20)))]
    for provider in (looping, healthy):
        await asyncio.to_thread(provider.force_flush)

    async def commands():
        records = await wire.records(CommandRecord)
        return len(records) >= 3 and [(record.command.action, record.withheld) for record in records]

    assert (await until(commands))[:3] == [("nudge", "observe"), ("block", "observe"), ("cancel", "observe")]
    agents[0].set_status(StatusCode.ERROR)
    for agent, provider in zip(agents, (looping, healthy), strict=True):
        agent.end()
        await asyncio.to_thread(provider.shutdown)
    ends = await stored(wire, ExecutionEnded, 2)
    assert {(end.agent, end.status, end.session_id) for end in ends} == {
        ("looping", "error", "chat-1"),
        ("healthy", "completed", "chat-1"),
    }
    assert {start.trace_id for start in await stored(wire, ExecutionStarted)} == {
        f"{agent.context.trace_id:032x}" for agent in agents
    }
    steps = await stored(wire, StepCompleted)
    assert [(one.model, one.input_tokens, one.cached_tokens) for one in steps] == [("gpt-4o", 900, 500)] * 40
    assert {(r.finding.agent, r.finding.detector) for r in await wire.records(FindingRecord)} == {("looping", "loop")}


async def test_json_in_reverse_order_outlasts_a_broker_outage_and_a_shutdown_tells_the_rest(daemon, broker, wire):
    async def export(files, ends):
        agent = work(provider_of("shop", SimpleSpanProcessor(memory := InMemorySpanExporter())), files)
        if ends:
            agent.end()
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
        for span in reversed(memory.get_finished_spans()):
            body = gzip.compress(as_json([span]))
            async with aiohttp.request("POST", f"{daemon.http}/v1/traces", data=body, headers=headers) as response:
                assert (response.status, await response.json()) == (200, {})

    broker.kill()
    await export(["cart", "tax"], ends=True)
    await until(lambda: daemon.logs("runs from traces cannot be published, and wait"))
    broker.start()
    await stored(wire, ExecutionEnded)
    await export(["stock"], ends=False)
    assert daemon.stop() == 0
    results = [call.output.preview for call in await stored(wire, ToolCompleted, 3)]
    assert results == [f"def {file}(): ..." for file in ("cart", "tax", "stock")]


def test_our_reading_of_protobuf_agrees_with_the_library():
    provider = provider_of("shöp", SimpleSpanProcessor(memory := InMemorySpanExporter()))
    work(provider, ["cart"]).end()
    values = {
        "text": "né\n" * 9000,
        "yes": True,
        "no": False,
        "below": -5,
        "large": 2**62,
        "part": 0.25,
        "list": [1, 2],
    }
    call = {"openinference.span.kind": "TOOL", "input.value": ["a", "b"]}
    with provider.get_tracer("test").start_as_current_span("read", attributes=values | call) as span:
        span.record_exception(OSError("No such file"))
        span.set_status(StatusCode.ERROR)
    body = encode_spans(spans := memory.get_finished_spans()).SerializeToString()
    assert spans_in(body, is_json=False) == spans_in(as_json(spans), is_json=True)
    assert spans_in(body, is_json=False)[-1][1].call.result == "No such file"
    read = protobuf.read_request(body)["resourceSpans"][0]["scopeSpans"][-1]["spans"][-1]["attributes"]
    assert [next(iter(pair["value"].values())) for pair in read[:6]] == list(values.values())[:6]
    for message in ("short", "long " * 100):
        assert Status.FromString(protobuf.status_with(message)).message == message
