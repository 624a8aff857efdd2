"""Bytes to messages and back. Everything is msgpack with named fields; agents may use JSON instead."""

from codecs import BOM_UTF8
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from halfhalt_protocol import subjects
from halfhalt_protocol.audit import AnyRecord, Record, stored_form
from halfhalt_protocol.commands import Delivery
from halfhalt_protocol.content import seal
from halfhalt_protocol.control import decode_control
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.events import AnyEvent, Event, Fingerprint
from halfhalt_protocol.findings import AnyFinding
from halfhalt_protocol.lenient import as_name, read_json, with_usable_values
from halfhalt_protocol.limits import MAX_BATCH_EVENTS, MAX_CAPTURE_CHARS, MAX_FINGERPRINT_BYTES, MAX_MESSAGE_BYTES
from halfhalt_protocol.log import Batch, Entry, Forwarded, InternalEntry, Order

WIRE_VERSION = 1

T = TypeVar("T")

_TOO_LARGE = (
    f"its `input` or `output` is too large: {MAX_FINGERPRINT_BYTES} bytes, a preview of {MAX_CAPTURE_CHARS} characters "
    "and numbers of 64 bits are allowed"
)
_JSON_STARTS = frozenset((b"{", b" ", b"\t", b"\r", b"\n", BOM_UTF8[:1]))  # no msgpack map begins so
_FINDING_TYPES = [kind.__struct_config__.tag for kind in AnyFinding.__args__]


class _WireBatch(Struct, Generic[T], gc=False):
    v: int
    emitter: str
    events: Annotated[list[T], Meta(max_length=MAX_BATCH_EVENTS)]


class _LooseBatch(_WireBatch[T], Generic[T]):
    emitter: str | int  # type: ignore[assignment]


class _Stored(Struct, Generic[T]):
    v: int
    body: T


class _Reader(Generic[T]):
    def __init__(self, type: Any) -> None:
        self._type = type
        self._json = msgspec.json.Decoder(type, float_hook=float)  # which reads 1e999 too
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
        except (msgspec.ValidationError, OverflowError, UnicodeError) as error:
            raise ProtocolError(f"unreadable message: {str(error)[:200]}") from None
        return message


_values: _Reader[Any] = _Reader(Any)
_sound_batches: _Reader[_WireBatch[Event]] = _Reader(_WireBatch[AnyEvent])
_batches: _Reader[_LooseBatch[Any]] = _Reader(_LooseBatch[Any])
_packed_batches: _Reader[_LooseBatch[Any]] = _Reader(_LooseBatch[Raw])
_events: _Reader[Event] = _Reader(AnyEvent)
_deliveries: _Reader[Delivery] = _Reader(Delivery)
_entries: _Reader[_Stored[Entry]] = _Reader(_Stored[InternalEntry])
_records: _Reader[_Stored[Record]] = _Reader(_Stored[AnyRecord])

# Every message has a namespace and an emitter, and few differ.
_check_namespace = lru_cache(maxsize=1024)(subjects.check_namespace)


@lru_cache(maxsize=4096)
def _check_emitter(emitter: str) -> None:
    if not subjects.is_token(emitter):
        raise ProtocolError(f"bad emitter id {emitter[:80]!r}: use 1 to 64 letters, digits, '-' or '_'")


def _is_json(data: bytes) -> bool:
    return data[:1] in _JSON_STARTS


def _check_version(version: int) -> None:
    if version != WIRE_VERSION:
        raise ProtocolError(f"wire version {version} is unknown; this release reads version {WIRE_VERSION}")


def _read_one_by_one(data: bytes, json: bool) -> tuple[_WireBatch[Event], list[str]]:
    """One bad or unknown event must not lose the rest. Also returns why each that was skipped was."""
    wire = _batches.convert(read_json(data)) if json else _packed_batches.read(data)
    events, reasons = [], []
    for number, item in enumerate(wire.events, 1):
        try:
            events.append(_events.convert(with_usable_values(item if json else _values.read(item))))
        except (ProtocolError, RecursionError) as error:
            reasons.append(f"event {number}: {str(error).removeprefix('unreadable message: ')}")
    return _WireBatch(wire.v, as_name(wire.emitter), events), reasons


def _fits(fingerprint: Fingerprint | None) -> bool:
    """Engines keep fingerprints, so they must be small, and their integers must fit a snapshot."""
    if fingerprint is None:
        return True
    try:
        size = len(msgspec.msgpack.encode(fingerprint)) - len(fingerprint.preview.encode())
    except OverflowError:
        return False
    return size <= MAX_FINGERPRINT_BYTES and len(fingerprint.preview) <= MAX_CAPTURE_CHARS


def _seal_raw(event: Event) -> Event:
    """A client that left out some content says so with a fingerprint that holds `partial` and no hash."""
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
    reasons: list[str] = []
    try:
        wire = _sound_batches.read(data, json)
    except ProtocolError:
        wire, reasons = _read_one_by_one(data, json)
    _check_version(wire.v)
    _check_emitter(wire.emitter)
    events = wire.events
    if json or len(data) > MAX_FINGERPRINT_BYTES:
        events = [one for one in events if _fits(getattr(one, "input", None)) and _fits(getattr(one, "output", None))]
        reasons += [_TOO_LARGE] * (len(wire.events) - len(events))
    if json:
        events = [_seal_raw(event) for event in events]
    return Batch(
        namespace=namespace,
        emitter=wire.emitter,
        events=events,
        skipped=len(reasons),
        skipped_because=reasons[0] if reasons else "",
        json=json,
    )


def encode_entry(entry: InternalEntry) -> bytes:
    return msgspec.msgpack.encode(_Stored(WIRE_VERSION, entry.packed() if isinstance(entry, Forwarded) else entry))


def decode_entry(subject: str, data: bytes) -> Entry:
    """Read any message of the log. Who may say what follows from the subject, never from the payload."""
    match subject.split("."):
        case [_, "events", _, subjects.INTERNAL, _] | [_, "control", subjects.INTERNAL, _]:
            stored = _entries.read(data)
            _check_version(stored.v)
            return stored.body
        case [_, "events", _, namespace, _]:
            return decode_batch(_check_namespace(namespace), data)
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
    return msgspec.json.encode(_Stored(WIRE_VERSION, stored_form(record)))


def decode_record(data: bytes) -> Record:
    stored = _read_with_finding(_records, data, json=True)
    _check_version(stored.v)
    return stored.body
