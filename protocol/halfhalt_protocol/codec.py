"""Bytes to messages and back. Everything is msgpack with named fields; agents may use JSON instead."""

import re
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from halfhalt_protocol import subjects
from halfhalt_protocol.audit import AnyRecord, Record
from halfhalt_protocol.commands import Delivery
from halfhalt_protocol.content import CONTENT_FIELDS, seal
from halfhalt_protocol.control import decode_control
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.events import AnyEvent, Event, ExecutionEvent
from halfhalt_protocol.findings import AnyFinding
from halfhalt_protocol.limits import MAX_LABELS, MAX_MESSAGE_BYTES, MAX_NAME_CHARS
from halfhalt_protocol.log import Batch, Entry, InternalEntry, Order

WIRE_VERSION = 1

T = TypeVar("T")

_BOM = b"\xef\xbb\xbf"
_MAX_INTEGER = 2**53
_FINDING_TYPES = [kind.__struct_config__.tag for kind in AnyFinding.__args__]
# An escaped backslash, a surrogate pair, or half a pair, which JavaScript writes when it cuts a string.
_ESCAPES = re.compile(rb"(?i)\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))")


class _WireBatch(Struct):
    v: int
    emitter: str
    events: list[Raw]  # decoded one by one, so that one bad or unknown event does not lose the rest


class _Stored(Struct, Generic[T]):
    v: int
    body: T


class _Reader(Generic[T]):
    def __init__(self, type: Any) -> None:
        self._type = type
        self._json = msgspec.json.Decoder(type)
        self._msgpack = msgspec.msgpack.Decoder(type)

    def read(self, data: bytes | Raw, json: bool = False) -> T:
        try:
            message: T = (self._json if json else self._msgpack).decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OverflowError, TypeError) as error:
            raise ProtocolError(f"unreadable message: {str(error)[:200]}") from None
        return message

    def convert(self, value: Any) -> T:
        try:
            message: T = msgspec.convert(value, self._type)
        except msgspec.ValidationError as error:
            raise ProtocolError(f"unreadable message: {str(error)[:200]}") from None
        return message


_values: _Reader[Any] = _Reader(Any)
_batches: _Reader[_WireBatch] = _Reader(_WireBatch)
_events: _Reader[Event] = _Reader(AnyEvent)
_deliveries: _Reader[Delivery] = _Reader(Delivery)
_entries: _Reader[_Stored[Entry]] = _Reader(_Stored[InternalEntry])
_records: _Reader[_Stored[Record]] = _Reader(_Stored[AnyRecord])


def _is_json(data: bytes) -> bool:
    # No msgpack map begins with one of these bytes.
    return data[:1] in (b"{", b" ", b"\t", b"\r", b"\n", _BOM[:1])


def _check_version(version: int) -> None:
    if version != WIRE_VERSION:
        raise ProtocolError(f"wire version {version} is unknown; this release reads version {WIRE_VERSION}")


def _read_json_batch(data: bytes) -> _WireBatch:
    data = data.removeprefix(_BOM)
    try:
        return _batches.read(data, json=True)
    except ProtocolError:
        return _batches.read(_ESCAPES.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data), json=True)


def _check_limits(event: Event) -> None:
    """JSON comes from anyone's client, and has integers that the engine could not save."""
    content = CONTENT_FIELDS[type(event)]
    values = [getattr(event, name) for name in event.__struct_fields__ if name not in content]
    if isinstance(event, ExecutionEvent):
        if len(labels := event.labels or {}) > MAX_LABELS:
            raise ProtocolError(f"an event may have {MAX_LABELS} labels")
        values += [*labels, *labels.values()]
        try:
            msgspec.msgpack.encode((event.input, event.output))
        except OverflowError:
            raise ProtocolError("a fingerprint holds too large an integer") from None
    for value in values:
        if (type(value) is str and len(value) > MAX_NAME_CHARS) or (type(value) is int and abs(value) > _MAX_INTEGER):
            raise ProtocolError(f"a name may have {MAX_NAME_CHARS} characters, and an integer 53 bits")


def _seal_raw(event: Event) -> Event:
    """A client that left out some content says so with a fingerprint that holds `partial` and no hash."""
    _check_limits(event)
    cut = [name for name in ("input", "output") if (f := getattr(event, name, None)) and f.partial and not f.exact]
    for name in cut:
        setattr(event, name, None)
    sealed = seal(event)
    for name in cut:
        if fingerprint := getattr(sealed, name):
            fingerprint.partial = True
    return sealed


def _read_with_finding(reader: _Reader[T], data: bytes, json: bool) -> T:
    """Read a delivery or a record. A finding of a type that this release does not know is read as a plain one."""
    try:
        return reader.read(data, json)
    except ProtocolError:
        match message := _values.read(data, json):
            case {"finding": {"type": str(tag)} as finding} | {"body": {"finding": {"type": str(tag)} as finding}}:
                if tag not in _FINDING_TYPES:
                    finding["type"] = "finding"
                    return reader.convert(message)
        raise


def encode_event(event: Event) -> bytes:
    """One sealed event, ready for `encode_batch`."""
    return msgspec.msgpack.encode(event)


def encode_batch(emitter: str, events: Iterable[bytes]) -> bytes:
    return msgspec.msgpack.encode(_WireBatch(WIRE_VERSION, emitter, [Raw(event) for event in events]))


def decode_batch(namespace: str, data: bytes) -> Batch:
    """Read an emitter's message. Raw content in JSON is fingerprinted here."""
    if len(data) > MAX_MESSAGE_BYTES:
        raise ProtocolError(f"a message may have {MAX_MESSAGE_BYTES} bytes, and this one has {len(data)}")
    json = _is_json(data)
    wire = _read_json_batch(data) if json else _batches.read(data)
    _check_version(wire.v)
    if not subjects.is_token(wire.emitter):
        raise ProtocolError(f"bad emitter id {wire.emitter[:80]!r}: use 1 to 64 letters, digits, '-' or '_'")
    batch = Batch(namespace=namespace, emitter=wire.emitter, events=[], json=json)
    for raw in wire.events:
        try:
            event = _events.read(raw, json)
            batch.events.append(_seal_raw(event) if json else event)
        except ProtocolError:
            batch.skipped += 1
    return batch


def encode_entry(entry: InternalEntry) -> bytes:
    return msgspec.msgpack.encode(_Stored(WIRE_VERSION, entry))


def decode_entry(subject: str, data: bytes) -> Entry:
    """Read any message of the log. Who may say what follows from the subject, never from the payload."""
    match subject.split("."):
        case [_, "events", _, subjects.INTERNAL, _] | [_, "control", subjects.INTERNAL, _]:
            stored = _entries.read(data)
            _check_version(stored.v)
            return stored.body
        case [_, "events", _, namespace, _]:
            return decode_batch(subjects.check_namespace(namespace), data)
        case [_, "control", action]:
            return Order(action=action, control=decode_control(action, data))
    raise ProtocolError(f"unknown subject {subject[:200]!r}")


def encode_delivery(delivery: Delivery, json: bool = False) -> bytes:
    return msgspec.json.encode(delivery) if json else msgspec.msgpack.encode(delivery)


def decode_delivery(data: bytes) -> Delivery:
    delivery = _read_with_finding(_deliveries, data, _is_json(data))
    _check_version(delivery.v)
    return delivery


def encode_record(record: Record) -> bytes:
    """Audit records are JSON, so that any NATS client can show them."""
    return msgspec.json.encode(_Stored(WIRE_VERSION, record))


def decode_record(data: bytes) -> Record:
    stored = _read_with_finding(_records, data, json=True)
    _check_version(stored.v)
    return stored.body
