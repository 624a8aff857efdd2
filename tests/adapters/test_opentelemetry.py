"""An execution can be found from the trace that it began in."""

import asyncio

from opentelemetry.sdk.trace import TracerProvider

import halfhalt
from tests.support.emitter import Log

tracer = TracerProvider().get_tracer(__name__)  # with no exporter


def test_the_active_trace_id_is_stored(nats_url):
    log = Log(nats_url).create()
    halfhalt.connect(nats_url)
    with tracer.start_as_current_span("request") as span, halfhalt.execution("parent"), halfhalt.execution("child"):
        pass
    with halfhalt.execution("untraced"):
        pass
    assert halfhalt.flush(30)
    trace_id = format(span.get_span_context().trace_id, "032x")
    stored = {event.agent: event.trace_id for event in log.events(halfhalt.ExecutionStarted)}
    assert stored == {"parent": trace_id, "child": trace_id, "untraced": None}


async def test_runs_at_once_each_have_their_own(events):
    async def request(name):
        with tracer.start_as_current_span(name) as span:
            await asyncio.sleep(0)
            async with halfhalt.execution(name):
                return name, format(span.get_span_context().trace_id, "032x")

    expected = dict(await asyncio.gather(request("one"), request("two")))
    assert {e.agent: e.trace_id for e in events if isinstance(e, halfhalt.ExecutionStarted)} == expected
    assert len(set(expected.values())) == 2
