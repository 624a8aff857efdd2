"""What was once on the wire stays readable, with the same meaning."""

import json
import re
import typing
from pathlib import Path

import msgspec
import pytest

from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import AnyRecord
from halfhalt_protocol.commands import ACTIONS
from halfhalt_protocol.content import CONTENT_FIELDS
from halfhalt_protocol.control import CONTROL_ACTIONS
from halfhalt_protocol.events import EVENTS
from halfhalt_protocol.findings import AnyFinding
from halfhalt_protocol.log import Forwarded, InternalEntry
from tests.protocol import golden

SEALED = [path for path in golden.MESSAGES if path.parent.name != "raw"]


def assert_holds(decoded, written, where="$"):
    """Every value of the file is in the message. The message may have fields that were added since."""
    if isinstance(decoded, msgspec.Struct):
        for key, value in written.items():
            found = decoded.__struct_config__.tag if key == "type" else getattr(decoded, key)
            assert_holds(found, value, f"{where}.{key}")
    elif isinstance(decoded, list | tuple):
        for index, (found, value) in enumerate(zip(decoded, written, strict=True)):
            assert_holds(found, value, f"{where}[{index}]")
    else:
        assert decoded == written, where


def written_in(path):
    written = json.loads(path.with_suffix(".json").read_bytes())
    written.pop("v", None)
    return written.get("body", written)


@pytest.mark.parametrize("path", SEALED, ids=golden.name)
def test_is_read_with_every_value(path):
    message = golden.decode(path)
    assert_holds(message.packed() if isinstance(message, Forwarded) else message, written_in(path))


@pytest.mark.parametrize("path", [path for path in SEALED if path.parent.name != "control"], ids=golden.name)
def test_is_written_as_older_readers_expect(path):
    message, is_json = golden.decode(path), path.suffix == ".json"
    match path.parent.name:
        case "events":
            data, is_json = codec.encode_batch(message.emitter, map(codec.encode_event, message.events)), False
        case "commands" | "findings":
            data = codec.encode_delivery(message, json=is_json)
        case "log":
            data = codec.encode_entry(message)
        case _:
            data = codec.encode_record(message)
    again = json.loads(data) if is_json else msgspec.msgpack.decode(data)
    assert again == json.loads(path.with_suffix(".json").read_bytes())


def test_raw_content_becomes_fingerprints():
    path = golden.WIRE / "raw/every_event.json"
    batch = golden.decode(path)
    assert batch.json and not batch.skipped
    for event, written in zip(batch.events, written_in(path)["events"], strict=True):
        content = {name: written.pop(name) for name in CONTENT_FIELDS[type(event)] if name in written}
        assert_holds(event, written)
        assert all(getattr(event, name) is None for name in content)
        if content:
            assert (event.input or event.output).exact
            assert (event.input or event.output).preview


def test_every_type_of_message_has_a_file():
    """For a new type, add a file: see tests/golden/wire/README.md."""

    def decoded(folder):
        return [golden.decode(path) for path in golden.MESSAGES if path.parent.name == folder]

    assert {type(batch.events[0]) for batch in decoded("events")} == set(EVENTS)
    assert {delivery.command.action for delivery in decoded("commands")} == set(ACTIONS)
    assert {type(delivery.finding) for delivery in decoded("findings")} == set(AnyFinding.__args__)
    assert {type(record) for record in decoded("audit")} == set(AnyRecord.__args__)
    assert {path.stem for path in golden.WIRE.glob("control/*")} == set(CONTROL_ACTIONS)
    entries = decoded("log")
    assert {type(entry) for entry in entries} == set(InternalEntry.__args__)
    forwarded = {type(entry.entry) for entry in entries if isinstance(entry, Forwarded)}
    assert forwarded == set(typing.get_type_hints(Forwarded)["entry"].__args__)


def test_what_is_left_out_keeps_its_meaning():
    """Writers omit defaults, so a changed default would change old messages."""
    ids = {"execution_id": "a", "root_execution_id": "a"}
    events = [
        {"type": "tool_started", "tool_name": "t", "tool_call_id": "c", **ids},
        {"type": "retry", **ids},
        {"type": "waiting", **ids},
        {"type": "heartbeat", "executions": [ids]},
    ]
    data = msgspec.msgpack.encode({"v": 1, "emitter": "e", "events": events})
    call, retry, waiting, heartbeat = codec.decode_batch("default", data).events
    assert_holds(call, {"seq": 0, "step": 0, "mono": None, "attempt": 1, "kind": None, "deadline": None})
    assert (retry.attempt, waiting.on, heartbeat.interval) == (2, None, 5.0)
    assert_holds(heartbeat.executions[0], {"calls": {}, "step_silence": None, "waiting": False, "loop_lag": 0})

    command = {"id": "c1", "action": "block", "calls": [{"tool_name": "t"}]}
    finding = {"type": "finding", "kind": "k", "message": "m"}
    delivery = codec.decode_delivery(
        json.dumps({"v": 1, "reply": "r", "command": command, "finding": finding}).encode()
    )
    assert_holds(delivery.command, {"target": {"execution_id": None}, "rate": None, "jitter": 0, "as_of": None})
    assert_holds(delivery.command.calls[0], {"tool_call_id": "", "args": 0, "count": 1, "blockable": True})
    assert delivery.finding.severity == 1


def test_the_examples_of_the_protocol_page_can_be_read():
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text(encoding="utf-8")
    examples = [block.encode() for block in re.findall(r"```json\n(.*?)```", page, re.DOTALL)]
    assert examples and subjects.events("default", "run-1") in page
    for data in examples:
        written = json.loads(data)
        del written["v"]
        if "events" in written:
            batch = codec.decode_batch("default", data)
            for event, fields in zip(batch.events, written["events"], strict=True):
                assert_holds(event, {name: fields[name] for name in fields.keys() - CONTENT_FIELDS[type(event)]})
        elif "reply" in written:
            assert_holds(codec.decode_delivery(data), written)
        else:
            assert_holds(codec.decode_record(data), written["body"])
