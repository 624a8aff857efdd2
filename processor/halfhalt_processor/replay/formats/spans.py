"""Finds the spans in a trace export: OTLP JSON, Tempo, Jaeger, Phoenix, or what an SDK's console exporter prints."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from halfhalt_processor.replay.formats.envelopes import args_in, result_in
from halfhalt_processor.replay.formats.fields import first, number, seconds, table, word
from halfhalt_processor.replay.formats.model_spans import HIDDEN, read_step
from halfhalt_processor.replay.run import UNRECORDED, Call, Step
from halfhalt_processor.replay.spool import is_list

_MAX_DEPTH = 12
_SPAN_ID = ("spanId", "span_id", "spanID", "context.span_id")
_KIND_KEYS = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind", "llm.request.type")
_KINDS = {
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion", "llm"), "step"),
    **dict.fromkeys(("execute_tool", "tool"), "call"),
}
# The two conventions first, then what instrumentations wrote before those had names for it.
_ARGS = (
    "gen_ai.tool.call.arguments",
    "input.value",
    "gcp.vertex.agent.tool_call_args",
    "traceloop.entity.input",
    "ai.toolCall.args",
    "tool_arguments",
    "gen_ai.tool.message:content",
    "gen_ai.input.messages",
    "gen_ai.client.inference.operation.details:gen_ai.input.messages",
)
_RESULT = (
    "gen_ai.tool.call.result",
    "output.value",
    "gcp.vertex.agent.tool_response",
    "traceloop.entity.output",
    "ai.toolCall.result",
    "tool_response",
    "gen_ai.choice:message",
    "gen_ai.output.messages",
    "gen_ai.client.inference.operation.details:gen_ai.output.messages",
)


class Span(Struct, kw_only=True):
    """The little that replay keeps of a span. At most one of `agent`, `step` and `call` is set."""

    trace_id: str
    id: str
    parent_id: str
    start: float | None
    failed: bool = False
    session_id: str = ""
    agent: str | None = None
    step: Step | None = None
    call: Call | None = None
    asked: int = 0
    """Of a step: how many calls the model asked for."""
    convention: str = ""
    """The attribute that told its kind."""


def find_spans(value: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and word(value, "name", "operationName") and _id(value, *_SPAN_ID):
        yield value
    elif (isinstance(value, dict) or is_list(value)) and depth < _MAX_DEPTH:
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_spans(item, depth + 1)


def read_span(raw: dict[str, Any]) -> Span:
    attributes = _attributes(raw)
    start = seconds(first(raw, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"))
    end = seconds(first(raw, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime"))
    if end is None and start is not None and "spanID" in raw:  # Jaeger
        end = seconds(start + number(raw.get("duration")) / 1e6)
    references = raw.get("references")
    span = Span(
        trace_id=_id(raw, "traceId", "trace_id", "traceID", "context.trace_id"),
        id=_id(raw, *_SPAN_ID),
        parent_id=word(raw, "parentSpanId", "parent_span_id", "parent_id", "parentId")
        or word(table(raw.get("parentSpanContext")), "spanId")
        or (word(table(references[0]), "spanID") if isinstance(references, list) and references else ""),
        start=start,
        failed=_has_failed(raw, attributes),
        session_id=word(attributes, "gen_ai.conversation.id", "session.id"),
    )
    name, kind = word(raw, "name", "operationName"), _kind(raw, attributes)
    span.convention = next((key for key in _KIND_KEYS if key in attributes), "")
    if kind == "agent":
        span.agent = word(attributes, "gen_ai.agent.name", "agent.name") or name.removeprefix("invoke_agent ")
    elif kind == "step":
        span.step, span.asked = read_step(attributes)
        span.step.start, span.step.replied = start, end
    elif kind == "call":
        tool = word(attributes, "gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
        if not tool.startswith("(merged"):  # ADK's summary of parallel calls that have spans of their own
            span.call = _call(tool or name.removeprefix("execute_tool "), raw, attributes, span.failed)
            span.call.start, span.call.duration = start, None if start is None or end is None else end - start
    return span


def service_of(resource: Any) -> str:
    return word(_attributes(table(resource)), "service.name")


def _id(raw: dict[str, Any], *keys: str) -> str:
    return word(raw, *keys) or word(table(raw.get("context")), *keys)


def _kind(raw: dict[str, Any], attributes: dict[str, Any]) -> str | None:
    for key in _KIND_KEYS:
        if kind := _KINDS.get(word(attributes, key).lower()):
            return kind
    if "ai.toolCall.name" in attributes or ("gen_ai.tool.name" in attributes and "gen_ai.tool.call.id" in attributes):
        return "call"
    if word(attributes, "ai.operationId").endswith((".doGenerate", ".doStream")):
        return "step"
    return _KINDS.get(word(raw, "span_kind").lower())


def _has_failed(raw: dict[str, Any], attributes: dict[str, Any]) -> bool:
    status = table(raw.get("status"))
    code = word(status, "code", "status_code") or word(raw, "status_code") or word(attributes, "otel.status_code")
    return code.upper() in ("2", "ERROR", "STATUS_CODE_ERROR") or bool(first(attributes, "error.type", "error"))


def _call(tool: str, raw: dict[str, Any], attributes: dict[str, Any], failed: bool) -> Call:
    args, result = first(attributes, *_ARGS), first(attributes, *_RESULT)
    result, refused = (None, False) if result in HIDDEN else result_in(result, tool)
    failed |= refused
    if failed and result is None:
        result = (
            word(table(raw.get("status")), "message", "description")
            or word(raw, "status_message")
            or word(attributes, "exception:exception.message", "otel.status_description")
            or None
        )
    return Call(
        tool=tool,
        args=UNRECORDED if args is None or args in HIDDEN else args_in(args, tool),
        result=result,
        error=failed,
        answered=result is not None,
    )


def _attributes(raw: dict[str, Any]) -> dict[str, Any]:
    """By dotted name. Those of the span's events are under `event:name`."""
    found = {key.removeprefix("attributes."): value for key, value in raw.items() if key.startswith("attributes.")}
    found |= _pairs(first(raw, "attributes", "tags"))
    for event in events if isinstance(events := first(raw, "events", "span_events"), list) else ():
        name = word(table(event), "name", "event_name")
        found |= {f"{name}:{key}": value for key, value in _pairs(table(event).get("attributes")).items()}
    return found


def _pairs(attributes: Any, prefix: str = "", depth: int = 0) -> dict[str, Any]:
    if isinstance(attributes, list):
        return {word(pair, "key"): _plain(pair.get("value")) for pair in attributes if isinstance(pair, dict)}
    found = {}
    for key, value in table(attributes).items():
        found[prefix + key] = value
        if isinstance(value, dict) and depth < 4:  # Phoenix stores dotted names as nested objects
            found |= _pairs(value, f"{prefix}{key}.", depth + 1)
    return found


def _plain(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(value.items()), ("", None))
    items = table(inner).get("values")
    if kind.startswith("array"):
        return [_plain(item) for item in items] if isinstance(items, list) else []
    return _pairs(items) if kind.startswith("kvlist") else inner
