"""Copies any value into plain data, within a budget, and runs none of the value's code.

Each method gives a copy and its *mark*: a hash of what tells the original from others with the same copy, such as its
class and its private attributes. Plain data has the mark 0.
"""

import array
import datetime
import decimal
import enum
import gc
import math
import pathlib
import uuid
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from itertools import islice
from types import MappingProxyType, MethodDescriptorType, SimpleNamespace, WrapperDescriptorType
from typing import Any

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from halfhalt_protocol.content.layout import Layout, Layouts, find, name_of
from halfhalt_protocol.content.memory import DICT_BYTES, ENTRY_BYTES, ITEM_BYTES, LIST_BYTES, bytes_of_characters
from halfhalt_protocol.content.text import render

MAX_DEPTH = 16
MAX_CHARS = 128 * 1024
MAX_STRING = 32 * 1024
_MAX_ITEMS = 4000
_MIN_STRING = 64
_MAX_HASHED = 2 * 1024 * 1024
_MAX_INT_BITS = 4096
_MAX_PRINTED = 8
_LETTERS = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")

Marked = tuple[Any, int]
Pairs = list[tuple[Any, Any]]


class Copier:
    __slots__ = ("_chars", "_hashed", "_items", "_path", "_shows", "asks_errors", "behind", "partial", "size")

    def __init__(self, path: list[int] | None = None) -> None:
        self._items, self._chars, self._hashed = _MAX_ITEMS, MAX_CHARS, _MAX_HASHED
        self._path = path or []
        self._shows = path is None
        self.asks_errors = False
        """Whether an exception's own `__str__` may run."""
        self.behind: Copier | None = None
        """Reads the state that goes only into marks, on a budget of its own."""
        self.partial = False
        self.size = 0

    def copy(self, value: Any) -> Marked:
        self._items -= 1
        kind = type(value)
        if kind is str:
            return self._text(value), 0
        if value is None or kind is bool:
            return value, 0
        if kind is float:
            return value, 0 if math.isfinite(value) else _mark(value)  # JSON has only null for these
        if kind is int:
            return self._int(value)
        if id(value) in self._path:
            return "<cycle>", _mark(self._path[::-1].index(id(value)))
        if len(self._path) >= MAX_DEPTH:
            return self._opaque(value)
        self._path.append(id(value))
        try:
            if kind is dict:
                return self._dict(value)
            return self._sequence(value, len(value)) if kind is list else self._object(value, _layouts.of(kind))
        except Exception:  # a container that another thread is changing, or an error that cannot say what it is
            return self._opaque(value)
        finally:
            self._path.pop()

    def _miss(self) -> None:
        self.partial = True
        if not self._shows:
            self._items = 0  # nothing more can make the mark whole

    def _opaque(self, value: Any) -> Marked:
        self._miss()
        return self._text("".join(("<", name_of(type(value)), ">"))), 0

    # Objects

    def _object(self, value: Any, layout: Layout) -> Marked:
        base = layout.base
        if id(type(value)) in _PRINTABLE:
            return self._text(str(value)), _mark(layout.name)
        constant = issubclass(type(value), enum.Enum)
        if base is object and not constant and (not layout.whole or (layout.stands_in and not layout.record)):
            return self._opaque(value)
        state = list(islice(layout.attributes(value), max(self._items, 0) + 1))
        if constant:
            return self._named(layout.name, next(item for name, item in state if name == "_value_"))
        if len(state) > max(self._items, 0):
            self._miss()
        if base is object:
            return self._attributes(value, layout, state)
        self._items -= len(state)
        if issubclass(base, BaseException):
            return self._error(value, layout, state)
        copy, mark = _READERS.get(id(base), Copier._numpy)(self, value, base)
        if not layout.whole or layout.iterates:
            self._miss()
            return (copy, 0) if copy else self._opaque(value)
        return copy, _mark(layout.name, name_of(base), mark, self._hide(state))

    def _attributes(self, value: Any, layout: Layout, state: Pairs) -> Marked:
        """Dataclasses, models and plain objects show their public attributes."""
        public: Pairs = []
        private: Pairs = []
        given = None
        for name, item in state:
            if type(name) is not str or name[:1] != "_":
                public.append((name, item))
            elif name == "__pydantic_extra__" and type(item) is dict:
                public += islice(item.items(), max(self._items, 0) + 1)
            elif name == "__pydantic_fields_set__" and type(item) is set and len(item) <= _MAX_ITEMS:
                given = sorted(field for field in item.copy() if type(field) is str)
            elif name != "__orig_class__" and (item is not None or not name.startswith("__pydantic_")):
                private.append((name, item))
        self._items -= len(private)
        if layout.described:
            names = {name.lstrip("_") for name, _ in state if type(name) is str}
            if not names.issuperset(layout.described):
                self._miss()
        if public or layout.record or type(value) is SimpleNamespace:
            copy, mark = self._mapping(public, len(public))
        elif private and "<locals>" not in layout.name:  # a class made in a function may keep the rest in its closure
            copy, mark = self._text(f"<{layout.name.rpartition('.')[2]}>"), 0
        else:
            return self._opaque(value)
        return copy, _mark(layout.name, mark, given, self._hide(private))

    def _hide(self, state: Pairs) -> int:
        """The mark of attributes that the copy leaves out. They may be secrets, or lead to half of the program."""
        if not state or self.partial:
            return 0
        behind = self._behind()
        copy, mark = behind._mapping(state, len(state))
        return 0 if behind.partial else xxh3_64_intdigest(render(copy), seed=mark)

    def _behind(self) -> "Copier":
        if self._shows and self.behind is None:
            self.behind = Copier(self._path)
        return self.behind or self

    def _named(self, name: str, value: Any) -> Marked:
        copy, mark = self.copy(value)
        return copy, _mark(name, mark)

    def _error(self, error: BaseException, layout: Layout, state: Pairs) -> Marked:
        args = vars(BaseException)["args"].__get__(error)
        state = [pair for pair in state if pair[1] is not None]
        method = find(type(error), "__str__")
        if type(method) is WrapperDescriptorType and issubclass(layout.base, method.__objclass__):
            # Those of built-in exceptions print the arguments and the slots, whatever those are.
            slots = dict(layout.slots)
            printed = [item for name, item in state if type(name) is str and name in slots]
            speaks = _prints_safely(args) and all(map(_prints_safely, printed))
        elif not (speaks := self.asks_errors) and not args and not state:
            return self._opaque(error)
        copy, mark = self.copy(str.__str__(str(error)) if speaks else args[0] if len(args) == 1 else args)
        if speaks and not (len(args) == 1 and args[0] is copy):
            state.append(("<args>", args))
        if not layout.whole:
            self._behind()._miss()
        return copy, _mark(layout.name, mark, len(args), self._hide(state))

    # Containers

    def _dict(self, value: Any, base: Any = dict) -> Marked:
        return self._mapping(dict.items(value), dict.__len__(value))

    def _ordered_dict(self, value: Any, base: Any) -> Marked:
        copy, mark = self._dict(value)
        if self.partial or not all(id(type(key)) in _SCALARS for key in dict.keys(value)):
            self._miss()  # listing them in order would hash them
            return copy, 0
        return copy, _mark(mark, self._hide([("<order>", list(base.keys(value)))]))

    def _mapping_proxy(self, value: Any, base: Any) -> Marked:
        (mapping,) = gc.get_referents(value)  # its own methods would call those of the mapping
        return self.copy(mapping)

    def _mapping(self, pairs: Iterable[tuple[Any, Any]], length: int) -> Marked:
        copy: dict[str, Any] = {}
        marks = []
        for key, item in pairs:
            if self._items <= 0:
                self._miss()
                copy["<size>"] = length
                break
            if type(key) is str:
                name, key_mark = self._text(key), 0
            else:
                shown, key_mark = self._named("key", key)
                name = str(shown)
                self.size += bytes_of_characters(name)
            if name in copy:  # as with the keys 1 and "1"
                self._miss()
            copy[name], mark = self.copy(item)
            if mark or key_mark:
                marks.append((name, key_mark, mark))
        self.size += DICT_BYTES + ENTRY_BYTES * len(copy)
        return copy, _mark(sorted(marks)) if marks else 0

    def _collection(self, value: Any, base: Any) -> Marked:
        return self._sequence(base.__iter__(value), base.__len__(value))

    def _set(self, value: Any, base: Any) -> Marked:
        copies, marks = self._each(base.__iter__(value), base.__len__(value))
        pairs = sorted(zip(copies, marks, strict=True), key=lambda pair: (str(pair[0]), repr(pair)))
        return [copy for copy, _ in pairs], _mark([mark for _, mark in pairs])

    def _sequence(self, items: Iterable[Any], length: int) -> Marked:
        copies, marks = self._each(items, length)
        if not any(marks):
            return copies, 0
        # Lists of one kind of thing share a mark at any length, so that detectors can see that they overlap.
        return copies, _mark(marks[0] if len(set(marks)) == 1 else marks)

    def _each(self, items: Iterable[Any], length: int) -> tuple[list[Any], list[int]]:
        copies, marks = [], []
        for item in items:
            if self._items <= 0:
                self._miss()
                copies.append(f"<{length} items>")
                marks.append(0)
                break
            copy, mark = self.copy(item)
            copies.append(copy)
            marks.append(mark)
        self.size += LIST_BYTES + ITEM_BYTES * len(copies)
        return copies, marks

    # Text and numbers

    def _text(self, text: str) -> str:
        if len(text) > _MIN_STRING and len(text) > (room := min(MAX_STRING, max(self._chars, _MIN_STRING))):
            half = room // 2
            text = f"{text[:half]}\n<cut {self._digest(len(text), text.__getitem__)}>\n{text[-half:]}"
        self._chars -= len(text)
        self.size += bytes_of_characters(text)
        return text

    def _digest(self, size: int, take: Callable[[slice], Any]) -> str:
        """Stands for what is cut, spelt in letters so that it is not masked as an id."""
        if size > self._hashed:
            self._miss()
        data = take(slice(None, None, size // 64 + 1 if size > self._hashed else 1))
        self._hashed -= len(data)
        return xxh3_64_hexdigest(render(data) if type(data) is str else data, seed=size).translate(_LETTERS)

    def _string(self, value: Any, base: Any) -> Marked:
        # Making a plain string of a subclass copies it.
        if str.__len__(value) <= max(self._hashed, _MIN_STRING):
            return self._text(str.__str__(value)), 0
        self._miss()
        return self._text(str.__getitem__(value, slice(_MIN_STRING))), 0

    def _int(self, value: Any, base: Any = int) -> Marked:
        bits = int.bit_length(value)
        if bits > _MAX_INT_BITS:
            return self._opaque(value)
        value = int.__int__(value)
        return value if bits < 64 else self._text(hex(value)), 0

    def _float(self, value: Any, base: Any) -> Marked:
        return self.copy(float.__float__(value))

    def _printed(self, value: Any, base: Any) -> Marked:
        return self._text(base.__repr__(value) if base is complex else base.__str__(value)), 0

    def _range(self, value: range, base: Any) -> Marked:
        return self.copy({"start": value.start, "stop": value.stop, "step": value.step})

    def _date(self, value: Any, base: Any) -> Marked:
        return self._text(base.isoformat(value)), 0

    def _time(self, value: Any, base: Any) -> Marked:
        zone, fold = base.tzinfo.__get__(value), base.fold.__get__(value)
        mark = 0
        if zone is not None and type(find(type(zone), "utcoffset")) is not MethodDescriptorType:
            mark = self._hide([("<zone>", zone)])
            clock = base.time(value) if base is datetime.datetime else _clock(value)
            value = base.combine(base.date(value), clock) if base is datetime.datetime else clock
        text = base.isoformat(value, " ") if base is datetime.datetime else base.isoformat(value)
        return self._text(text), _mark(fold, mark)

    # Binary data. It is read through copies: while a view of a buffer is open, no other thread can resize it.

    def _bytes(self, value: Any, base: Any) -> Marked:
        size = base.__len__(value)
        if size > min(MAX_STRING, self._chars):
            return self._text(f"<{size} bytes {self._digest(size, lambda part: base.__getitem__(value, part))}>"), 0
        data = base.__getitem__(value, slice(None))
        text = data.decode("utf-8", "backslashreplace")
        return self._text(text), xxh3_64_intdigest(data) if "\\x" in text else 0

    def _array(self, value: Any, base: Any) -> Marked:
        size = base.__len__(value) * base.itemsize.__get__(value)
        return self._buffer(size, base.tobytes, value, base.typecode.__get__(value))

    def _view(self, value: memoryview, base: Any) -> Marked:
        if "O" in value.format:  # addresses of objects
            return self._opaque(value)
        return self._buffer(value.nbytes, base.tobytes, value, value.format, value.shape)

    def _numpy(self, value: Any, base: Any) -> Marked:
        dtype, shape, size = (find(base, name).__get__(value) for name in ("dtype", "shape", "nbytes"))
        if dtype.hasobject:
            return self._opaque(value)
        kind = str(dtype) if dtype.names else dtype.str
        return self._buffer(size, base.tobytes, value, kind, shape) if shape else self._named(kind, base.item(value))

    def _buffer(self, size: int, read: Callable[[Any], bytes], value: Any, *form: object) -> Marked:
        if size > self._hashed:
            self._miss()
            return self._text(f"<{size} bytes>"), 0
        return self._text(f"<{size} bytes {self._digest(size, read(value).__getitem__)}>"), _mark(*form)


def _mark(*facts: object) -> int:
    """`facts` are plain data."""
    return xxh3_64_intdigest(repr(facts).encode())


def _clock(value: datetime.time) -> datetime.time:
    """Without its zone."""
    fields = vars(datetime.time)
    return datetime.time(*(fields[name].__get__(value) for name in ("hour", "minute", "second", "microsecond")))


def _prints_safely(value: Any, depth: int = 0) -> bool:
    """Whether its `repr` is Python's own, and of a modest size."""
    kind = type(value)
    if kind is tuple:
        return depth < 2 and len(value) <= _MAX_PRINTED and all(_prints_safely(item, depth + 1) for item in value)
    if kind is str or kind is bytes:
        return len(value) <= MAX_STRING
    return value is None or id(kind) in _SCALARS or id(kind) in _PRINTABLE


# Classes go by their ids, since to hash or compare one runs code of its metaclass.
_SCALARS = frozenset(map(id, (str, int, float)))
_PATHS = (pathlib.PurePosixPath, pathlib.PureWindowsPath, pathlib.PosixPath, pathlib.WindowsPath)
_PRINTABLE = frozenset(map(id, (uuid.UUID, *_PATHS)))
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_READS: list[tuple[Callable[[Copier, Any, Any], Marked], tuple[type, ...]]] = [
    (Copier._dict, (dict, defaultdict)),
    (Copier._ordered_dict, (OrderedDict,)),
    (Copier._mapping_proxy, (MappingProxyType,)),
    (Copier._collection, (list, tuple, deque, *_DICT_VIEWS)),
    (Copier._set, (set, frozenset)),
    (Copier._string, (str,)),
    (Copier._int, (int,)),
    (Copier._float, (float,)),
    (Copier._printed, (complex, decimal.Decimal, datetime.timedelta)),
    (Copier._range, (range,)),
    (Copier._date, (datetime.date,)),
    (Copier._time, (datetime.datetime, datetime.time)),
    (Copier._bytes, (bytes, bytearray)),
    (Copier._array, (array.array,)),
    (Copier._view, (memoryview,)),
]
_READERS = {id(base): read for read, bases in _READS for base in bases}
_layouts = Layouts(_READERS)
