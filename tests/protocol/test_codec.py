"""Messages from later releases, from other people's clients, and from no sane client at all."""

import json
import math
import random

import msgspec
import pytest

from halfhalt_protocol import codec, subjects
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.findings import Finding
from halfhalt_protocol.limits import MAX_BATCH_EVENTS, MAX_CAPTURE_CHARS, MAX_LABELS, MAX_MESSAGE_BYTES, MAX_NAME_CHARS
from tests.protocol import golden

PROGRESS = {"type": "progress", "execution_id": "a", "root_execution_id": "a"}
CALL = {**PROGRESS, "type": "tool_started", "tool_name": "t", "tool_call_id": "c"}


def as_json(value):
    return json.dumps(value).encode()


def batch_of(*events, encode=as_json, **fields):
    return codec.decode_batch("default", encode({"v": 1, "emitter": "e", "events": events, **fields}))


def encoder_for(path):
    return as_json if path.suffix == ".json" else msgspec.msgpack.encode


def values_of(path):
    return json.loads(path.with_suffix(".json").read_bytes())


both_encodings = pytest.mark.parametrize("encode", [as_json, msgspec.msgpack.encode], ids=["json", "msgpack"])


def with_new_fields(value):
    if isinstance(value, list):
        return [with_new_fields(item) for item in value]
    if not isinstance(value, dict):
        return value
    # Maps whose keys are data, and control messages, which are strict.
    closed = {key for key, item in value.items() if key in ("labels", "calls", "control") and isinstance(item, dict)}
    known = {key: item if key in closed else with_new_fields(item) for key, item in value.items()}
    return known | {"from_a_later_release": [{"a": 1}]}


def test_unknown_fields_are_ignored_at_every_level():
    for path in golden.MESSAGES:
        if path.parent.name not in ("control", "raw"):
            data = encoder_for(path)(with_new_fields(values_of(path)))
            assert golden.decode(path, data) == golden.decode(path), path


def test_an_unknown_version_is_named():
    for path in golden.MESSAGES:
        if path.parent.name != "control":
            with pytest.raises(ProtocolError, match="version 2 is unknown"):
                golden.decode(path, encoder_for(path)(values_of(path) | {"v": 2}))


@both_encodings
def test_open_sets_take_new_values(encode):
    events = [{**CALL, "kind": "new"}, {**PROGRESS, "type": "execution_ended", "status": "new"}]
    call, end = batch_of(*events, encode=encode).events
    assert (call.kind, end.status) == ("new", "new")
    delivery = codec.decode_delivery(encode({"v": 1, "reply": "r", "command": {"id": "c1", "action": "new"}}))
    assert delivery.command.action == "new"


@pytest.mark.parametrize(
    "name", ["findings/loop_detected.json", "findings/loop_detected.msgpack", "audit/finding.json"]
)
def test_a_finding_of_a_new_type_is_read_as_a_plain_finding(name):
    path = golden.WIRE / name
    values = values_of(path)
    values.get("body", values)["finding"]["type"] = "drift_detected"
    finding = golden.decode(path, encoder_for(path)(values)).finding
    assert type(finding) is Finding
    assert msgspec.structs.asdict(finding) == msgspec.structs.asdict(golden.decode(path).finding)


@both_encodings
@pytest.mark.parametrize(
    "bad",
    [{**PROGRESS, "type": "new"}, {"type": "progress"}, {**PROGRESS, "seq": "1"}, {}, [], None, 7, "progress"],
    ids=str,
)
def test_one_bad_event_does_not_lose_its_batch(encode, bad):
    batch = batch_of({**PROGRESS, "seq": 1}, bad, {**PROGRESS, "seq": 3}, encode=encode)
    assert ([event.seq for event in batch.events], batch.skipped) == ([1, 3], 1)


@pytest.mark.parametrize(
    ("within", "past"),
    [
        ({"agent": "x" * MAX_NAME_CHARS}, {"agent": "x" * (MAX_NAME_CHARS + 1)}),
        ({"labels": {"a": "x" * MAX_NAME_CHARS}}, {"labels": {"a": "x" * (MAX_NAME_CHARS + 1)}}),
        tuple({"labels": {str(n): "" for n in range(count)}} for count in (MAX_LABELS, MAX_LABELS + 1)),
        tuple({"output": {"preview": "é" * size}} for size in (MAX_CAPTURE_CHARS, MAX_CAPTURE_CHARS + 1)),
        ({"output": {"ids": [1] * 4000}}, {"output": {"ids": [1] * 4100}}),
    ],
    ids=["name", "label", "labels", "preview", "fingerprint"],
)
@both_encodings
def test_an_event_past_a_limit_is_skipped(encode, within, past):
    batch = batch_of(PROGRESS | within, PROGRESS | past, encode=encode)
    assert (len(batch.events), batch.skipped) == (1, 1)


@both_encodings
def test_a_label_or_id_that_is_not_text_drops_nothing(encode):
    labels = {"int": 7, "whole": 7.0, "part": 0.5, "yes": True, "none": None, "list": ["a", 1], "long": ["x"] * 999}
    ids = {"execution_id": 42, "root_execution_id": 42.0, "session_id": None, "agent": None}
    batch = batch_of(PROGRESS | ids | {"labels": labels}, PROGRESS | {"labels": []}, encode=encode)
    first, second = batch.events
    assert len(first.labels.pop("long")) == MAX_NAME_CHARS
    assert first.labels == {"int": "7", "whole": "7", "part": "0.5", "yes": "true", "list": '["a",1]'}
    assert (first.execution_id, first.root_execution_id, second.labels, batch.skipped) == ("42", "42", {}, 0)


def test_an_emitter_may_be_a_number():
    assert codec.decode_batch("default", b'{"v": 1, "emitter": 4711, "events": []}').emitter == "4711"


@pytest.mark.parametrize(
    ("bad", "said"),
    [({"seq": "1"}, "$.seq"), ({"type": "new"}, "'new'"), ({"output": {"ids": [1] * 4100}}, "too large")],
)
def test_a_batch_says_why_it_skipped_an_event(bad, said):
    assert said in batch_of(PROGRESS, PROGRESS | bad).skipped_because


def test_only_content_may_hold_an_integer_that_a_snapshot_cannot():
    batch = batch_of(PROGRESS | {"text": ["x" * 1000, 10**30]}, PROGRESS | {"output": {"exact": 10**30}})
    assert (len(batch.events), batch.skipped) == (1, 1)


@both_encodings
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, -(2**60), 2**60, None], ids=str)
def test_a_number_that_makes_no_sense_is_left_out_and_its_event_is_kept(encode, bad):
    step = {**PROGRESS, "type": "step_completed", "output_tokens": 7, "response": "NaN, and -Infinity"}
    numbers = dict.fromkeys(["time", "mono", "seq", "step", "duration", "input_tokens", "cost"], bad)
    run = {"execution_id": "a", "root_execution_id": "a"}

    def beat(**fields):
        return {"type": "heartbeat", "executions": [run | fields]}

    mended = batch_of(step | numbers, CALL | {"deadline": bad}, beat(calls={"c": bad}, loop_lag=bad), encode=encode)
    assert mended == batch_of(step, CALL, beat(calls={"c": 0}), encode=encode)


def test_a_clock_may_be_negative_and_a_cost_may_not():
    data = b'{"v": 1, "emitter": "e", "events": [{"type": "step_completed", "execution_id": "a", "cost": -1, '
    data += b'"root_execution_id": "a", "mono": -5, "duration": 1e999, "input_tokens": 12.0}]}'
    (step,) = codec.decode_batch("default", data).events
    assert (step.mono, step.cost, step.duration, step.input_tokens) == (-5, 0, None, 12)


@both_encodings
def test_a_message_of_countless_scraps_is_refused_whole(encode):
    with pytest.raises(ProtocolError, match=str(MAX_BATCH_EVENTS)):
        batch_of(*[0] * (MAX_BATCH_EVENTS + 1), encode=encode)


@pytest.mark.parametrize(
    ("sent", "shown"),
    [("cut \ud83d", "cut \ufffd"), ("\ude00 🐎", "\ufffd 🐎"), ("\\ud83d \ud83d", "\\ud83d \ufffd")],
    ids=["first half", "second half", "escaped backslash"],
)
def test_half_a_surrogate_pair_loses_nothing(sent, shown):
    batch = batch_of(PROGRESS, {**PROGRESS, "text": sent})
    assert batch.events[1].output.preview == shown


def test_contents_that_differ_in_half_a_pair_are_different_and_a_name_with_one_can_be_stored():
    first, second = batch_of(*({**PROGRESS, "text": half, "agent": half} for half in ("a\ud83d", "a\ud83e"))).events
    assert first.output.masked != second.output.masked
    assert codec.encode_event(first) and first.agent == "a\ufffd"


@pytest.mark.parametrize("prefix", [b"\xef\xbb\xbf", b"\r\n  "])
def test_json_may_begin_as_editors_save_it(prefix):
    path = golden.WIRE / "raw/every_event.json"
    assert golden.decode(path, prefix + path.read_bytes().replace(b"\n", b"\r\n")) == golden.decode(path)


def test_a_client_can_say_that_content_is_partial():
    whole, cut = batch_of({**CALL, "args": [1]}, {**CALL, "args": [1], "input": {"partial": True}}).events
    assert not whole.input.partial
    assert cut.input == msgspec.structs.replace(whole.input, partial=True)


def test_the_namespace_comes_from_the_subject():
    data = as_json({"v": 1, "emitter": "e", "namespace": "theirs", "events": []})
    assert codec.decode_entry(subjects.events("ours", "a"), data).namespace == "ours"


def test_an_agent_cannot_write_a_processors_entry():
    data = (golden.WIRE / "log/policy_changed.msgpack").read_bytes()
    for subject in (subjects.events("default", "a"), subjects.control("cancel"), "halfhalt.events.a._x.y", "other"):
        with pytest.raises(ProtocolError):
            codec.decode_entry(subject, data)


@pytest.mark.parametrize("emitter", ["", "a.b", ">", "a b", "x" * 65])
def test_an_emitter_id_must_fit_in_a_subject(emitter):
    with pytest.raises(ProtocolError, match="bad emitter id"):
        batch_of(emitter=emitter)


def test_too_large_or_deep_a_message_is_refused():
    with pytest.raises(ProtocolError, match=f"may have {MAX_MESSAGE_BYTES} bytes"):
        batch_of({**PROGRESS, "text": "x" * MAX_MESSAGE_BYTES})
    for path in golden.MESSAGES:
        for data in (b'{"new":' + b"[" * 60_000, b"\x81\xa3new" + b"\x91" * 60_000):
            with pytest.raises(ProtocolError):
                golden.decode(path, data)


@pytest.mark.parametrize("depth", [20, 500])
def test_deep_content_is_read_and_never_taken_for_a_repeat(depth):
    text = "deep"
    for _ in range(depth):
        text = [text]
    [event] = batch_of({**PROGRESS, "text": text}).events
    assert event.output.partial


ODD = [
    None,
    True,
    -1,
    2**63,
    1.5,
    1e308,
    math.nan,
    "",
    "\x00",
    "x" * 300,
    [],
    [[]],
    {},
    {"type": []},
    {"partial": True},
]
SPLICES = [b"\xff", b"\xc1", b"\xdd\xff\xff\xff\xff", b"\x81\x80\x01", b"\xd7\xff", b"\\ud800", b"1e999", b"9" * 30]


def damage_bytes(data, rng):
    at = rng.randrange(len(data))
    splice = rng.choice([rng.randbytes(1), rng.randbytes(3), b"", rng.choice(SPLICES)])
    return data[:at] + splice + data[at + rng.choice([0, 1, 1, 4, len(data)]) :]


def damage_values(value, rng):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(ODD)
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    value = value.copy()
    value[key] = damage_values(value[key], rng)
    return value


@pytest.mark.parametrize("folder", sorted({path.parent.name for path in golden.MESSAGES}))
def test_fuzzing_gives_a_protocol_error_or_a_message_that_can_be_saved(folder):
    rng = random.Random(folder)
    seeds = [(path, path.read_bytes(), values_of(path)) for path in golden.MESSAGES if path.parent.name == folder]
    read = refused = 0
    for _ in range(300 if folder == "raw" else 2000):
        path, data, values = rng.choice(seeds)
        data = damage_bytes(data, rng) if rng.random() < 0.5 else encoder_for(path)(damage_values(values, rng))
        try:
            message = golden.decode(path, data)
        except ProtocolError as error:
            assert len(str(error)) < 400
            refused += 1
        else:
            if folder in ("events", "raw", "log", "control"):
                msgspec.msgpack.encode(message)
            read += 1
    assert read and refused
