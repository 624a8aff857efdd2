"""What each capture mode lets out of the agent."""

import msgspec
import pytest
from msgspec.structs import replace

from halfhalt_protocol import codec
from halfhalt_protocol.content import CONTENT_FIELDS, seal
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.events import EVENTS, ToolCompleted, ToolStarted
from halfhalt_protocol.limits import MAX_CAPTURE_CHARS, MAX_PREVIEW_CHARS

TEXT = "confidential words\n" * 5000
IDS = {"execution_id": "a", "root_execution_id": "a"}
CALL = {**IDS, "tool_name": "t", "tool_call_id": "c"}

every_kind = pytest.mark.parametrize("kind", [kind for kind in EVENTS if CONTENT_FIELDS[kind]])


def event_with(kind, content):
    required = {field.name: "x" for field in msgspec.structs.fields(kind) if field.required}
    return kind(**required, **dict.fromkeys(CONTENT_FIELDS[kind], content))


def fingerprints(event):
    return [fingerprint for fingerprint in (event.input, event.output) if fingerprint]


@every_kind
def test_none_holds_no_text(kind):
    for content in ("confidential words", {"confidential": ["words"]}, ValueError("confidential words")):
        data = codec.encode_event(seal(event_with(kind, content), "none"))
        assert b"confidential" not in data and b"words" not in data


@every_kind
def test_the_mode_changes_only_the_preview(kind):
    event = event_with(kind, TEXT[:200])
    none, *others = (fingerprints(seal(event, mode)) for mode in ("none", "preview", "full"))
    assert none
    for other in others:
        assert [replace(fingerprint, preview="") for fingerprint in other] == none


@pytest.mark.parametrize(("mode", "limit"), [("preview", MAX_PREVIEW_CHARS), ("full", MAX_CAPTURE_CHARS)])
def test_text_is_masked_and_capped(mode, limit):
    shown = seal(ToolCompleted(**CALL, result="password=hunter2 " + TEXT[:20_000]), mode).output.preview
    assert shown.startswith("password=*** confidential") and shown.endswith("…")
    assert len(shown) == limit


def test_sealing_leaves_the_event_for_the_hooks():
    event = ToolStarted(**CALL, args={"a": 1})
    assert seal(event).args is None
    assert (event.args, event.input) == ({"a": 1}, None)


def test_a_snapshot_seals_as_its_value_did():
    args = {"a": [1]}
    before, taken = seal(ToolStarted(**CALL, args=args)), copy_of(args)
    args["a"].append(2)
    assert seal(ToolStarted(**CALL, args=taken)) == before != seal(ToolStarted(**CALL, args=args))
