"""Mends what other languages' encoders write, so that one bad value loses neither its event nor its batch."""

import re
from functools import cache
from typing import Any

from msgspec import inspect

from halfhalt_protocol.events import AnyEvent

# An escaped backslash, a surrogate pair, or half a pair, which JavaScript writes when it cuts a string.
_ESCAPES = rb"(?i)\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))"
# A string, which need not be closed; or what Python's `json` writes for a number that JSON does not have.
_NOT_NUMBERS = rb'(?s)"(?:[^"\\]|\\.)*+"?|(NaN|-?Infinity)'


def mend_json(data: bytes) -> bytes:
    data = re.sub(_ESCAPES, lambda escape: rb"\ufffd" if escape[1] else escape[0], data)
    return re.sub(_NOT_NUMBERS, lambda token: b"null" if token[1] else token[0], data)


def mend_numbers(event: Any) -> Any:
    """An event's values, without the numbers that are null, not finite or out of range."""
    tag = event.get("type") if isinstance(event, dict) else None
    return _mend(event, _shapes().get(tag)) if isinstance(tag, str) else event


@cache
def _shapes() -> dict[object, inspect.Type]:
    shapes: Any = inspect.type_info(AnyEvent)
    return {shape.tag: shape for shape in shapes.types}


def _mend(value: Any, shape: inspect.Type | None) -> Any:
    if isinstance(shape, inspect.UnionType):
        shape = shape.types[0]
    if isinstance(shape, inspect.IntType | inspect.FloatType) and type(value) in (int, float):
        if shape.ge is None or shape.le is None:
            return value
        number = int if isinstance(shape, inspect.IntType) else float
        return number(value) if shape.ge <= value <= shape.le else None
    if isinstance(shape, inspect.StructType) and isinstance(value, dict):
        fields = {field.name: _mend(value[field.name], field.type) for field in shape.fields if field.name in value}
        return {name: item for name, item in (value | fields).items() if item is not None}
    if isinstance(shape, inspect.ListType) and isinstance(value, list):
        return [_mend(item, shape.item_type) for item in value]
    if isinstance(shape, inspect.DictType) and isinstance(shape.value_type, inspect.FloatType):
        # A heartbeat's call is open whatever its age is.
        return {k: _mend(v, shape.value_type) or 0.0 for k, v in value.items()} if isinstance(value, dict) else value
    return value
