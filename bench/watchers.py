"""Three ways to make a tool call in an agent's process: under halfhalt, in an OpenTelemetry span, and bare."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import halfhalt
from bench.calls import Call
from bench.rig import SPAWN, beside, running_broker, stream_state
from halfhalt_protocol.content.copy import Copy
from halfhalt_protocol.content.fingerprint import fingerprint_input, fingerprint_output
from halfhalt_protocol.content.preview import preview
from halfhalt_protocol.limits import MAX_PREVIEW_CHARS

Caller = Callable[[Call], object]

_CALL_ID = "call_5f2b8c1d9e3a47b6c0d8e1f2"
_PATIENCE = 60


class Bare:
    @contextmanager
    def runs(self, count: int) -> Iterator[Caller]:
        """Open some runs. Calls go to each in turn."""
        yield lambda call: (lambda **_: call.result)(**call.args)

    def flush(self) -> None:
        """Wait until all is sent."""


class Halfhalt(Bare):
    def __init__(self, url: str) -> None:
        self._url = url

    @contextmanager
    def runs(self, count: int) -> Iterator[Caller]:
        with ExitStack() as stack:
            runs = cycle([stack.enter_context(halfhalt.execution("researcher", parent={})) for _ in range(count)])
            self.flush()
            yield lambda call: next(runs).call(call.tool, lambda **_: call.result, call.args, tool_call_id=_CALL_ID)
        self.flush()

    def flush(self) -> None:
        assert halfhalt.flush(_PATIENCE) and not halfhalt.default_client.dropped, "events were lost"

    def messages(self) -> int:
        return stream_state(self._url).last_seq


class Fingerprints(Bare):
    """Only this part of halfhalt's work on a call."""

    @contextmanager
    def runs(self, count: int) -> Iterator[Caller]:
        yield lambda call: (
            fingerprint_input(args := Copy(call.args, 0)),
            fingerprint_output(Copy(call.result, 0), args),
        )


class Previews(Bare):
    """Only this part, which is mostly the search for secrets."""

    @contextmanager
    def runs(self, count: int) -> Iterator[Caller]:
        yield lambda call: (preview(call.args, MAX_PREVIEW_CHARS), preview(call.result, MAX_PREVIEW_CHARS))


class Tracing(Bare):
    """A span as the GenAI conventions describe a tool call, with the SDK's default batching."""

    def __init__(self, endpoint: str) -> None:
        self.provider = TracerProvider()
        self.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=_PATIENCE)))
        self.spans = 0
        self._tracer = self.provider.get_tracer("bench")

    @contextmanager
    def runs(self, count: int) -> Iterator[Caller]:
        yield self._call
        self.flush()

    def flush(self) -> None:
        self.provider.force_flush(_PATIENCE * 1000)

    def _call(self, call: Call) -> Any:
        self.spans += 1
        attributes = {
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": _CALL_ID,
            "gen_ai.tool.call.arguments": json.dumps(call.args),
        }
        with self._tracer.start_as_current_span(f"execute_tool {call.tool}", attributes=attributes) as span:
            result = (lambda **_: call.result)(**call.args)
            span.set_attribute("gen_ai.tool.call.result", result if isinstance(result, str) else json.dumps(result))
        return result


@contextmanager
def watchers() -> Iterator[tuple[Halfhalt, Tracing]]:
    """Both connected, each to a server in another process."""
    received = SPAWN.Value("q", 0)
    with running_broker() as broker, beside(_sink, received) as port:
        halfhalt.connect(broker.url)
        tracing = Tracing(f"http://127.0.0.1:{port}/v1/traces")
        try:
            yield Halfhalt(broker.url), tracing
        finally:
            halfhalt.disconnect()
            tracing.provider.shutdown()
        assert received.value == tracing.spans, f"{received.value} of {tracing.spans} spans arrived"


def _sink(ready: Callable[[int], None], received: Any) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            received.value += sum(len(scope.spans) for one in request.resource_spans for scope in one.scope_spans)
            self.send_response_only(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Handler)
    ready(server.server_port)
    server.serve_forever()
