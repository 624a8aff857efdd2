"""Mends what other languages' encoders write, so that one bad value loses neither its event nor its batch."""

import json
import re
from functools import cache
from typing import Any

from msgspec import inspect

from halfhalt_protocol.events import AnyEvent
from halfhalt_protocol.limits import MAX_NAME_CHARS

# An escaped backslash, a surrogate pair, or half a pair, which JavaScript writes when it cuts a string.
_ESCAPES = rb"(?i)\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))"
# A string, which need not be closed; or what Python's `json` writes for a number that JSON does not have.
_NOT_NUMBERS = rb'(?s)"(?:[^"\\]|\\.)*+"?|(NaN|-?Infinity)'


def mend_json(data: bytes) -> bytes:
    data = re.sub(_ESCAPES, lambda escape: rb"\ufffd" if escape[1] else escape[0], data)
    return re.sub(_NOT_NUMBERS, lambda token: b"null" if token[1] else token[0], data)


def mend_values(event: Any) -> Any:
    """An event's values, with text for a number that stands for a name, and without numbers that are of no use."""
    tag = event.get("type") if isinstance(event, dict) else None
    return _mend(event, _shapes().get(tag)) if isinstance(tag, str) else event


mend_numbers = mend_values


def as_name(value: Any) -> Any:
    """A number or boolean as JSON writes it. A whole number has no fraction, since not every language can tell."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return json.dumps(value) if type(value) in (int, float, bool) else value


def _as_label(value: Any) -> str:
    value = as_name(value)
    return value if isinstance(value, str) else _as_json(value)[:MAX_NAME_CHARS]


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str, skipkeys=True)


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
    if isinstance(shape, inspect.StrType):
        return as_name(value)
    if isinstance(shape, inspect.StructType) and isinstance(value, dict):
        fields = {field.name: _mend(value[field.name], field.type) for field in shape.fields if field.name in value}
        return {name: item for name, item in (value | fields).items() if item is not None}
    if isinstance(shape, inspect.ListType) and isinstance(value, list):
        return [_mend(item, shape.item_type) for item in value]
    if isinstance(shape, inspect.DictType) and isinstance(value, dict):
        if isinstance(shape.value_type, inspect.FloatType):  # a heartbeat's call is open whatever its age is
            return {as_name(key): _mend(item, shape.value_type) or 0.0 for key, item in value.items()}
        return {_as_label(key): _as_label(item) for key, item in value.items() if item is not None}
    if isinstance(shape, inspect.DictType) and value == []:  # as PHP and Lua write an empty map
        return {}
    return value
