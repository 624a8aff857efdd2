"""Bytes to messages and back. Everything is msgpack with named fields; agents may use JSON instead."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from halfhalt_protocol import subjects
from halfhalt_protocol.audit import AnyRecord, Record
from halfhalt_protocol.commands import Delivery
from halfhalt_protocol.content import seal
from halfhalt_protocol.control import decode_control
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.events import AnyEvent, Event
from halfhalt_protocol.limits import MAX_MESSAGE_BYTES
from halfhalt_protocol.log import Batch, Entry, InternalEntry, Order

WIRE_VERSION = 1

T = TypeVar("T")


class _WireBatch(Struct):
    v: int
    emitter: str
    events: list[Raw]  # decoded one by one, so that one bad or unknown event does not lose the rest


class _Stored(Struct, Generic[T]):
    v: int
    body: T


class _Reader(Generic[T]):
    def __init__(self, type: Any) -> None:
        self._json = msgspec.json.Decoder(type)
        self._msgpack = msgspec.msgpack.Decoder(type)

    def read(self, data: bytes | Raw, json: bool = False) -> T:
        try:
            message: T = (self._json if json else self._msgpack).decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OverflowError) as error:
            raise ProtocolError(f"unreadable message: {str(error)[:200]}") from None
        return message


_batches: _Reader[_WireBatch] = _Reader(_WireBatch)
_events: _Reader[Event] = _Reader(AnyEvent)
_deliveries: _Reader[Delivery] = _Reader(Delivery)
_entries: _Reader[_Stored[Entry]] = _Reader(_Stored[InternalEntry])
_records: _Reader[_Stored[Record]] = _Reader(_Stored[AnyRecord])


def _is_json(data: bytes) -> bool:
    # No msgpack map begins with one of these bytes.
    return data[:1] in (b"{", b" ", b"\t", b"\r", b"\n")


def _check_version(version: int) -> None:
    if version != WIRE_VERSION:
        raise ProtocolError(f"wire version {version} is unknown; this release reads version {WIRE_VERSION}")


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
    wire = _batches.read(data, json)
    _check_version(wire.v)
    if not subjects.is_token(wire.emitter):
        raise ProtocolError(f"bad emitter id {wire.emitter[:80]!r}: use 1 to 64 letters, digits, '-' or '_'")
    batch = Batch(namespace=namespace, emitter=wire.emitter, events=[], json=json)
    for raw in wire.events:
        try:
            event = _events.read(raw, json)
        except ProtocolError:
            batch.skipped += 1
        else:
            batch.events.append(seal(event) if json else event)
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
    delivery = _deliveries.read(data, _is_json(data))
    _check_version(delivery.v)
    return delivery


def encode_record(record: Record) -> bytes:
    """Audit records are JSON, so that any NATS client can show them."""
    return msgspec.json.encode(_Stored(WIRE_VERSION, record))


def decode_record(data: bytes) -> Record:
    stored = _records.read(data, json=True)
    _check_version(stored.v)
    return stored.body
