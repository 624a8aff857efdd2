import json

import pytest

from halfhalt_protocol.control import Control, control_id, decode_control
from halfhalt_protocol.errors import ProtocolError


@pytest.mark.parametrize(
    ("action", "message", "problem"),
    [
        ("stop", {"agent": "a"}, "use one of nudge"),
        ("cancel", {}, "needs a target"),
        ("cancel", {"namespace": "a", "executionId": "x"}, "unknown field `executionId`"),
        ("cancel", {"namespace": "a", "execution_id": ""}, "length >= 1"),
        ("cancel", {"namespace": "a", "execution_id": None}, "`execution_id` is null"),
        ("cancel", {"namespace": "a.*"}, "bad namespace"),
        ("cancel", {"dependency": "api"}, "cannot target a dependency"),
        ("cancel", {"namespace": "a", "detector": "loop"}, "cannot use `detector`"),
        ("cancel", {"namespace": "a", "tool_call_id": "c"}, "cannot use `tool_call_id`"),
        ("throttle", {"namespace": "a", "tool_name": "t"}, "cannot use `tool_name`"),
        ("resume", {"namespace": "a", "command_id": "c1"}, "cannot use `command_id`"),
        ("nudge", {"agent": "a"}, "needs `text`"),
        ("block", {"agent": "a"}, "needs `tool_name`"),
        ("interrupt", {"agent": "a"}, "needs `tool_call_id`"),
        ("release", {}, "needs `command_id`"),
        ("throttle", {"agent": "a", "rate": 0}, "rate"),
        ("pause", {"agent": "a", "duration": "5m"}, "duration"),
        ("pause", {"agent": "a", "duration": 1e30}, "duration"),
        ("pause", {"agent": "a", "reason": "x" * 70_000}, "may have 65536 bytes"),
        ("pause", ["agent"], "Expected `object`"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_message_is_refused_with_its_cause(action, message, problem):
    with pytest.raises(ProtocolError, match=problem):
        decode_control(action, json.dumps(message).encode())


def test_a_file_from_an_editor_reads_like_a_clean_one():
    assert decode_control("cancel", b'\xef\xbb\xbf\r\n{\r\n"agent": "a"\r\n}\r\n\r\n') == Control(agent="a")


def test_an_empty_message_silences_everything_and_cancels_nothing():
    assert decode_control("silence", b"") == Control()
    with pytest.raises(ProtocolError, match="needs a target"):
        decode_control("cancel", b"")


def test_a_null_beside_a_real_target_is_no_mistake():
    assert decode_control("cancel", b'{"agent": "a", "execution_id": null}') == Control(agent="a")


def test_the_id_follows_from_the_stream_sequence():
    assert control_id(42) == "c42"
