"""Turns an event's content into fingerprints. Live agents, JSON clients and replay all come through `seal`."""

from typing import Literal, TypeVar

from msgspec.structs import replace

from halfhalt_protocol.content.copy import Copy, copy_of
from halfhalt_protocol.content.fingerprint import fingerprint_input, fingerprint_output, fingerprint_reply
from halfhalt_protocol.content.preview import BUILT_IN, Masking, mask_label, preview
from halfhalt_protocol.content.reply import Reply, read_reply
from halfhalt_protocol.events import (
    EVENTS,
    Event,
    ExecutionEvent,
    Fingerprint,
    Retry,
    StepCompleted,
    StepFailed,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
)
from halfhalt_protocol.limits import MAX_CAPTURE_CHARS, MAX_PREVIEW_CHARS

Capture = Literal["none", "preview", "full"]
CAPTURE_CHARS: dict[str, int] = {"none": 0, "preview": MAX_PREVIEW_CHARS, "full": MAX_CAPTURE_CHARS}

CONTENT_FIELDS: dict[type[Event], tuple[str, ...]] = {
    kind: tuple(n for n in ("prompt", "args", "text", "response", "result", "error") if n in kind.__struct_fields__)
    for kind in EVENTS
}
_ALWAYS_HAVE_OUTPUT = frozenset((ToolCompleted, ToolFailed, StepFailed, Retry))

E = TypeVar("E", bound=Event)


def seal(event: E, capture: Capture = "preview", masking: Masking = BUILT_IN) -> E:
    """A copy of `event` with fingerprints in place of its content, which may be raw values or copies."""
    if not isinstance(event, ExecutionEvent):
        return event
    sealed, chars = replace(event), CAPTURE_CHARS[capture]
    if event.labels:
        sealed.labels = {name: mask_label(name, value, masking) for name, value in event.labels.items()}
    kind, given, got = type(event), None, None
    for name in CONTENT_FIELDS[kind]:
        if (value := getattr(event, name)) is not None:
            setattr(sealed, name, None)
            if name in ("prompt", "args"):
                given = copy_of(value)
            else:  # the last field wins, so an execution that has both is known by its error
                got = read_reply(value) if kind is StepCompleted else copy_of(value)

    if kind is ToolStarted:
        given = given or copy_of({})
    elif kind in _ALWAYS_HAVE_OUTPUT:
        got = got or copy_of("")
    if given and event.input is None and kind not in _ALWAYS_HAVE_OUTPUT:
        sealed.input = _show(fingerprint_input(given), given, chars, masking)
    if got is None or event.output is not None:
        return sealed

    if isinstance(got, Reply):
        fingerprint = fingerprint_reply(got)
        if got.intended is not None:
            fingerprint.intended = preview(got.intended, min(chars, MAX_PREVIEW_CHARS), masking) if chars else ""
    elif isinstance(event, ToolCompleted):
        fingerprint = fingerprint_output(got, given, tool_name=event.tool_name)
    else:
        fingerprint = fingerprint_output(
            got,
            given,
            tool_name=getattr(event, "tool_name", None) or "",
            failed=kind in _ALWAYS_HAVE_OUTPUT or getattr(event, "error", None) is not None,
            error_type=getattr(event, "error_type", None),
            status_code=getattr(event, "status_code", None),
            retry_after=getattr(event, "retry_after", None),
        )
    sealed.output = _show(fingerprint, got, chars, masking)
    return sealed


def _show(fingerprint: Fingerprint, content: Copy, chars: int, masking: Masking) -> Fingerprint:
    if chars:
        fingerprint.preview = preview(content.value, chars, masking)
    return fingerprint
