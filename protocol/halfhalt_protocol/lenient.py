"""Reads what other languages' encoders write, so that one bad value loses neither its event nor its batch."""

import json
import re
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.events import AnyEvent
from halfhalt_protocol.limits import MAX_NAME_CHARS

_HALF_PAIR = re.compile("[\ud800-\udfff]")


def read_json(data: bytes) -> Any:
    """Unlike msgspec, the standard parser takes NaN, and the half character that is left where a string was cut."""
    try:
        return json.loads(data.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"unreadable message: {str(error)[:200]}") from None


def strict_json(data: bytes) -> bytes:
    """The same values, as any parser takes them."""
    text = _HALF_PAIR.sub("\ufffd", json.dumps(read_json(data), ensure_ascii=False))
    return msgspec.json.encode(json.loads(text))


def with_usable_values(event: Any) -> Any:
    """An event's values, with text for a number that stands for a name, and without numbers that are of no use."""
    tag = event.get("type") if isinstance(event, dict) else None
    return _usable(event, _shapes().get(tag)) if isinstance(tag, str) else event


def as_name(value: Any) -> Any:
    """A number or boolean as JSON writes it. A whole number has no fraction, since not every language can tell."""
    if type(value) is str:
        return _HALF_PAIR.sub("\ufffd", value)
    if type(value) is float and value.is_integer():
        value = int(value)
    return json.dumps(value) if type(value) in (int, float, bool) else value


def _as_label(value: Any) -> str:
    value = as_name(value)
    return str(value if isinstance(value, str) else as_name(_as_json(value))[:MAX_NAME_CHARS])


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str, skipkeys=True)


@cache
def _shapes() -> dict[object, inspect.Type]:
    shapes: Any = inspect.type_info(AnyEvent)
    return {shape.tag: shape for shape in shapes.types}


def _usable(value: Any, shape: inspect.Type | None) -> Any:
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
        fields = {field.name: _usable(value[field.name], field.type) for field in shape.fields if field.name in value}
        return {name: item for name, item in (value | fields).items() if item is not None}
    if isinstance(shape, inspect.ListType) and isinstance(value, list):
        return [_usable(item, shape.item_type) for item in value]
    if isinstance(shape, inspect.DictType) and isinstance(value, dict):
        if isinstance(shape.value_type, inspect.FloatType):  # a heartbeat's call is open whatever its age is
            return {as_name(key): _usable(item, shape.value_type) or 0.0 for key, item in value.items()}
        return {_as_label(key): _as_label(item) for key, item in value.items() if item is not None}
    if isinstance(shape, inspect.DictType) and value == []:  # as PHP and Lua write an empty map
        return {}
    return value
