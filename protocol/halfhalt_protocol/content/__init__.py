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
    ToolEvent,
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

E = TypeVar("E", bound=Event)


def seal(event: E, capture: Capture = "preview", masking: Masking = BUILT_IN) -> E:
    """A copy of `event` with fingerprints in place of its content, which may be raw values or copies."""
    if not isinstance(event, ExecutionEvent):
        return event
    fields = CONTENT_FIELDS[type(event)]
    take = read_reply if isinstance(event, StepCompleted) else copy_of
    content = {name: take(value) for name in fields if (value := getattr(event, name)) is not None}
    sealed = replace(event, **dict.fromkeys(content))
    chars = CAPTURE_CHARS[capture]
    if event.labels:
        sealed.labels = {name: mask_label(name, value, masking) for name, value in event.labels.items()}
    args = content.pop("args", None)

    given = (args or copy_of({})) if isinstance(event, ToolStarted) else content.pop("prompt", None)
    if given is not None and event.input is None:
        sealed.input = _show(fingerprint_input(given), given, chars, masking)

    # The last field wins, so an execution that has both is known by its error.
    got = content.popitem()[1] if content else copy_of("") if _always_has_output(event) else None
    if isinstance(got, Reply) and event.output is None:
        sealed.output = _show(fingerprint_reply(got), got, chars, masking)
        if got.intended is not None:
            sealed.output.intended = preview(got.intended, min(chars, MAX_PREVIEW_CHARS), masking) if chars else ""
    elif got is not None and event.output is None:
        fingerprint = fingerprint_output(
            got,
            args,
            tool_name=getattr(event, "tool_name", None) or "",
            failed=isinstance(event, ToolFailed | StepFailed | Retry) or getattr(event, "error", None) is not None,
            error_type=getattr(event, "error_type", None),
            status_code=getattr(event, "status_code", None),
            retry_after=getattr(event, "retry_after", None),
        )
        sealed.output = _show(fingerprint, got, chars, masking)
    return sealed


def _always_has_output(event: ExecutionEvent) -> bool:
    return isinstance(event, ToolEvent | StepFailed | Retry) and not isinstance(event, ToolStarted)


def _show(fingerprint: Fingerprint, content: Copy, chars: int, masking: Masking) -> Fingerprint:
    if chars:
        fingerprint.preview = preview(content.value, chars, masking)
    return fingerprint
