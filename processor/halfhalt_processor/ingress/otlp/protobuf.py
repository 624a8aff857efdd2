"""Reads an export of traces from protobuf into the shape of OTLP's JSON.

The `protobuf` package would do this, but agents install this project too, and their frameworks pin versions of it that
exclude each other. OTLP's field numbers are stable, and few of them are needed.
"""

import struct
from collections.abc import Callable
from typing import Any

MAX_FIELDS = 1_000_000  # a field of two bytes can take hundreds once it is read
_MAX_DEPTH = 64
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_WIDTHS = {_FIXED64: 8, _FIXED32: 4}

_SCALARS: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "string": (_BYTES, lambda data: str(data, "utf-8", "replace")),
    "hex": (_BYTES, lambda data: data.hex()),
    "bool": (_VARINT, bool),
    "int64": (_VARINT, lambda number: number - 2**64 * (number >= 2**63)),
    "fixed64": (_FIXED64, lambda data: int.from_bytes(data, "little")),
    "double": (_FIXED64, lambda data: struct.unpack("<d", data)[0]),
}
_MESSAGES = {
    "Request": {1: ("resourceSpans", "ResourceSpans")},
    "ResourceSpans": {1: ("resource", "Resource"), 2: ("scopeSpans", "ScopeSpans")},
    "Resource": {1: ("attributes", "KeyValue")},
    "ScopeSpans": {2: ("spans", "Span")},
    "Span": {
        1: ("traceId", "hex"),
        2: ("spanId", "hex"),
        4: ("parentSpanId", "hex"),
        5: ("name", "string"),
        7: ("startTimeUnixNano", "fixed64"),
        8: ("endTimeUnixNano", "fixed64"),
        9: ("attributes", "KeyValue"),
        11: ("events", "Event"),
        15: ("status", "Status"),
    },
    "Event": {2: ("name", "string"), 3: ("attributes", "KeyValue")},
    "Status": {2: ("message", "string"), 3: ("code", "int64")},
    "KeyValue": {1: ("key", "string"), 2: ("value", "AnyValue")},
    "AnyValue": {
        1: ("stringValue", "string"),
        2: ("boolValue", "bool"),
        3: ("intValue", "int64"),
        4: ("doubleValue", "double"),
        5: ("arrayValue", "ArrayValue"),
        6: ("kvlistValue", "KeyValueList"),
        7: ("bytesValue", "hex"),
    },
    "ArrayValue": {1: ("values", "AnyValue")},
    "KeyValueList": {1: ("values", "KeyValue")},
}
_REPEATED = {"resourceSpans", "scopeSpans", "spans", "attributes", "events", "values"}


class TooMany(ValueError):
    """A request holds more than is read of one."""


def read_request(body: bytes) -> dict[str, Any]:
    """Raises ValueError."""
    return _Reader(body).message("Request", 0, len(body), 0)


def status_with(message: str) -> bytes:
    """The body of a refusal: a `google.rpc.Status` whose field 2 is the message."""
    text = message.encode(errors="replace")[: 2**14 - 1]
    return bytes([2 << 3 | _BYTES, len(text) & 0x7F | 0x80, len(text) >> 7]) + text


class _Reader:
    def __init__(self, body: bytes) -> None:
        self._body = body
        self._fields = 0

    def message(self, kind: str, at: int, end: int, depth: int) -> dict[str, Any]:
        if depth > _MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        found: dict[str, Any] = {}
        while at < end:
            self._fields += 1
            if self._fields > MAX_FIELDS:
                raise TooMany(f"a request may have {MAX_FIELDS:,} fields")
            tag, at = self._varint(at, end)
            wire_type, number, size = tag & 7, 0, _WIDTHS.get(tag & 7, 0)
            if wire_type == _VARINT:
                number, at = self._varint(at, end)
            elif wire_type == _BYTES:
                size, at = self._varint(at, end)
            elif not size:
                raise ValueError(f"there is no field at byte {at - 1}")
            start, at = at, at + size
            if at > end:
                raise ValueError("it is cut short")
            name, type = _MESSAGES[kind].get(tag >> 3, ("", ""))
            if type in _MESSAGES and wire_type == _BYTES:
                value = self.message(type, start, at, depth + 1)
            elif type in _SCALARS and wire_type == _SCALARS[type][0]:
                value = _SCALARS[type][1](number if wire_type == _VARINT else self._body[start:at])
            else:
                continue
            if name in _REPEATED:
                found.setdefault(name, []).append(value)
            else:
                found[name] = value
        return found

    def _varint(self, at: int, end: int) -> tuple[int, int]:
        number = shift = 0
        while at < end and shift < 70:
            byte = self._body[at]
            number, at, shift = number | (byte & 0x7F) << shift, at + 1, shift + 7
            if byte < 0x80:
                return number, at
        raise ValueError("it is cut short")
