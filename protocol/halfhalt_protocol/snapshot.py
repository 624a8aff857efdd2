"""Copies of an agent's values, taken on its own thread at a bounded cost.

The copy is made of dicts, lists, strings, numbers and None. Strings cannot change, so they are shared, not copied.
An object's `repr` is never called: it may be slow, raise, or run a query.
"""

import datetime
import decimal
import enum
import pathlib
import uuid
from collections import deque
from itertools import islice
from typing import Any

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

_MAX_DEPTH = 16
_MAX_ITEMS = 4000
_MAX_CHARS = 128 * 1024
_MAX_STRING = 32 * 1024
_MIN_STRING = 64
_MAX_HASHED = 2 * 1024 * 1024
_MAX_INT_BITS = 4096
_ITEM_BYTES = 48
_PRINTABLE = (
    BaseException,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    decimal.Decimal,
    pathlib.PurePath,
    uuid.UUID,
)


class Snapshot(Struct, gc=False):
    value: Any
    size: int
    """Roughly the bytes that it holds."""
    partial: bool = False
    """Some of the original could not be looked at, so equal snapshots do not prove equal originals."""


def snapshot(value: Any) -> Snapshot:
    """Copy `value`. Never raises."""
    kind = type(value)
    if kind is str and len(value) <= _MAX_STRING:
        return Snapshot(value, len(value))
    if kind is Snapshot:
        return value  # type: ignore[no-any-return]
    if kind is dict or kind is list:
        try:
            copy, size = _copy_plain(value, _ITEM_BYTES, 0)
            return Snapshot(copy, size)
        except Exception:
            pass
    copier = _Copier()
    copy = copier.copy(value, 0)
    return Snapshot(copy, _MAX_CHARS - copier.chars + _ITEM_BYTES * (_MAX_ITEMS - copier.items), copier.partial)


def _copy_plain(container: Any, size: int, depth: int) -> tuple[Any, int]:
    """What `_Copier` would make of the usual value, several times sooner: JSON's types, and too small to be cut.

    Also returns `size` with the container's added. Raises on any other value.
    """
    size += _ITEM_BYTES * len(container)
    if size > _MAX_STRING or depth >= _MAX_DEPTH:
        raise ValueError
    copy = container.copy()
    keyed = type(copy) is dict
    for key, item in copy.items() if keyed else enumerate(copy):
        if keyed:
            if type(key) is not str:
                raise ValueError
            size += len(key)
        kind = type(item)
        if kind is str:
            size += len(item)
        elif kind is dict or kind is list:
            copy[key], size = _copy_plain(item, size, depth + 1)
        elif not (item.bit_length() < 64 if kind is int else kind is float or kind is bool or item is None):
            raise ValueError
    if size > _MAX_STRING:
        raise ValueError
    return copy, size


class _Copier:
    __slots__ = ("chars", "hashed", "items", "partial", "path")

    def __init__(self) -> None:
        self.items = _MAX_ITEMS
        self.chars = _MAX_CHARS
        self.hashed = _MAX_HASHED
        self.partial = False
        self.path: list[int] = []

    def copy(self, value: Any, depth: int) -> Any:
        self.items -= 1
        kind = type(value)
        if kind is str:
            return self._text(value)
        if value is None or kind is bool or kind is float:
            return value
        if kind is int:
            bits = value.bit_length()
            return value if bits < 64 else self._text(hex(value)) if bits <= _MAX_INT_BITS else self._opaque(value)
        if id(value) in self.path:
            return "<cycle>"
        if depth >= _MAX_DEPTH:
            return self._opaque(value)
        self.path.append(id(value))
        try:
            return self._mapping(value, depth + 1) if isinstance(value, dict) else self._other(value, depth + 1)
        except Exception:  # a hostile object, or a container that another thread is changing
            return self._opaque(value)
        finally:
            self.path.pop()

    def _text(self, text: str) -> str:
        room = min(_MAX_STRING, max(self.chars, _MIN_STRING))
        if len(text) > room:
            half = room // 2
            text = f"{text[:half]}\n<cut {self._digest(text)}>\n{text[-half:]}"
        self.chars -= len(text)
        return text

    def _digest(self, data: str | bytes | bytearray | memoryview) -> str:
        """Stands for what is cut, spelt in letters so that it is not masked as an id."""
        size = len(data)
        if size > self.hashed:
            self.partial = True
            data = data[:: size // 64 + 1]
        self.hashed -= len(data)
        raw = data.encode("utf-8", "replace") if isinstance(data, str) else bytes(data)
        return xxh3_64_hexdigest(raw, seed=size).translate(_LETTERS)

    def _mapping(self, mapping: Any, depth: int) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        for key, item in mapping.items():
            if self.items <= 0:
                self.partial = True
                copy["<size>"] = len(mapping)
                break
            name = self._text(key) if type(key) is str else str(self.copy(key, depth))
            if name in copy:  # as with the keys 1 and "1"
                self.partial = True
            copy[name] = self.copy(item, depth)
        return copy

    def _sequence(self, items: Any, depth: int) -> list[Any]:
        copy: list[Any] = []
        for item in items:
            if self.items <= 0:
                self.partial = True
                copy.append(f"<{len(items)} items>")
                break
            copy.append(self.copy(item, depth))
        return copy

    def _other(self, value: Any, depth: int) -> Any:
        if isinstance(value, list | tuple | deque):
            return self._sequence(value, depth)
        if isinstance(value, set | frozenset):
            return sorted(self._sequence(value, depth), key=str)
        if isinstance(value, enum.Enum):
            return self.copy(value.value, depth)
        if isinstance(value, str):
            # Making a plain string of a subclass copies it.
            affordable = str.__len__(value) <= max(self.hashed, _MIN_STRING)
            self.partial |= not affordable
            return self._text(str.__getitem__(value, slice(None if affordable else _MIN_STRING)))
        if isinstance(value, int | float):
            return self.copy(int(value) if isinstance(value, int) else float(value), depth)
        if isinstance(value, BaseException) and _prints_objects(value):
            return self.copy(value.args[0] if len(value.args) == 1 else value.args, depth)
        if isinstance(value, _PRINTABLE):
            return self._text(str(value))
        if isinstance(value, bytes | bytearray) and len(value) <= min(_MAX_STRING, self.chars):
            return self._text(value.decode("utf-8", "backslashreplace"))
        try:
            view = memoryview(value)
        except TypeError:
            return self._attributes(value, depth)
        with view:
            return f"<{view.nbytes} bytes {self._digest(view.cast('B'))}>"

    def _attributes(self, value: Any, depth: int) -> Any:
        """Dataclasses, models and plain objects are their public attributes."""
        kind = type(value)
        if kind.__name__ == "mappingproxy":
            return self._mapping(value, depth)
        names = getattr(kind, "__struct_fields__", None) or getattr(kind, "__dataclass_fields__", None)
        if names:
            return self._mapping({name: getattr(value, name, None) for name in names}, depth)
        state = {} if callable(value) else dict(islice(getattr(value, "__dict__", {}).items(), max(self.items, 0) + 1))
        public = {name: item for name, item in state.items() if not name.startswith("_")}
        self.items -= len(state) - len(public)
        if not public:
            return self._opaque(value)
        self.partial |= len(public) < len(state)
        return self._mapping(public, depth)

    def _opaque(self, value: Any) -> str:
        self.partial = True
        return f"<{_name_of(type(value))}>"


def _prints_objects(error: BaseException) -> bool:
    """Whether `str(error)` would print arguments of any size, through their `repr`."""
    inherited = type(error).__str__ in (BaseException.__str__, KeyError.__str__)
    return inherited and not all(type(arg) in (str, int, float) for arg in error.args)


_name_of = vars(type)["__name__"].__get__  # past any metaclass
_LETTERS = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")
