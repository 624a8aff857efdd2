"""From a request's body to its spans, by replay's readers."""

import json
from itertools import islice
from typing import Any

from halfhalt_processor.ingress.otlp import protobuf
from halfhalt_processor.replay.formats.fields import first, table, tables
from halfhalt_processor.replay.formats.spans import Span, find_spans, read_span, service_of
from halfhalt_processor.replay.source import InputError
from halfhalt_protocol.limits import MAX_NAME_CHARS

MAX_SPANS = 20_000
_NO_SERVICE = "unknown_service"  # OpenTelemetry's own default


def spans_in(body: bytes, is_json: bool) -> list[tuple[str, Span]]:
    """Each with the name of its service. Raises ValueError, which is `TooMany` past a limit."""
    try:
        request = json.loads(body) if is_json else protobuf.read_request(body)
        listed = first(table(request), "resourceSpans", "resource_spans")
        if listed is None and request != {}:
            raise ValueError("it has no `resourceSpans`")
        found: list[tuple[str, dict[str, Any]]] = []
        for group in tables(listed, "resourceSpans"):
            service = service_of(group.get("resource"))[:MAX_NAME_CHARS] or _NO_SERVICE
            found += [(service, raw) for raw in islice(find_spans(group), MAX_SPANS + 1)]
            if len(found) > MAX_SPANS:
                raise protobuf.TooMany(f"a request may have {MAX_SPANS:,} spans")
        spans = [(service, read_span(raw)) for service, raw in found]
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except InputError as error:
        raise ValueError(str(error)) from None
    if any(not span.trace_id or max(map(len, (span.trace_id, span.id, span.parent_id))) > 64 for _, span in spans):
        raise ValueError("each span needs a `traceId`, and an id has at most 32 hex digits")
    return spans
