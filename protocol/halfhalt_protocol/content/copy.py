"""Copies of an agent's values, taken on its own thread at a bounded cost.

The copy is made of dicts, lists, strings, numbers and None. Strings cannot change, so they are shared, not copied.
None of a value's own code runs: it may be slow, raise, or run a query. The one exception is the `__str__` of an error
that is given by itself, since nothing else can say what went wrong.
"""

from typing import Any

from msgspec import Struct

from halfhalt_protocol.content.copier import MAX_CHARS, MAX_DEPTH, MAX_STRING, Copier
from halfhalt_protocol.content.memory import (
    DICT_BYTES,
    ENTRY_BYTES,
    ITEM_BYTES,
    LIST_BYTES,
    SHORT_KEY,
    TEXT_BYTES,
    bytes_of_characters,
)

_OWN_BYTES = 64 + TEXT_BYTES  # a copy, and the head of its value


class Copy(Struct, gc=False):
    value: Any
    size: int
    """The bytes of memory that it holds, or somewhat more."""
    partial: bool = False
    """Some of the original could not be looked at, so equal copies do not prove equal originals."""
    mark: int = 0
    """A hash of what `value` does not show, such as classes and private attributes. It is 0 for plain data."""
    error_mark: int | None = 0
    """In place of `mark` for an exception; None if some of its attributes could not be looked at.

    It is apart because a failure is known by its message. Its attributes hold connections and ids of requests.
    """


def copy_of(value: Any) -> Copy:
    """Copy `value`. Never raises."""
    kind = type(value)
    if kind is str:
        if (length := len(value)) <= MAX_STRING:
            return Copy(value, _OWN_BYTES + (length if value.isascii() else bytes_of_characters(value)))
    elif kind is dict or kind is list:
        try:
            copy, size = _plain_dict(value, _OWN_BYTES, 1) if kind is dict else _plain_list(value, _OWN_BYTES, 1)
            if size <= MAX_CHARS:
                return Copy(copy, size)
        except Exception:
            pass
    elif kind is Copy:
        return value  # type: ignore[no-any-return]
    elif value is None or kind is bool or (kind is int and value.bit_length() < 64):
        return Copy(value, _OWN_BYTES)
    copier = Copier()
    copier.asks_errors = issubclass(kind, BaseException)
    try:
        copy, mark = copier.copy(value)
    except RecursionError:  # the caller's stack was all but full
        return Copy("<unreadable>", _OWN_BYTES, partial=True)
    size, unseen = _OWN_BYTES + copier.size, copier.behind is not None and copier.behind.partial
    if copier.asks_errors:
        return Copy(copy, size, copier.partial, error_mark=None if unseen else mark)
    return Copy(copy, size, copier.partial or unseen, mark)


# What `Copier` would make of the usual value, several times sooner: JSON's types, and too small to be cut.
# Both also return `size` with the container's added, and raise on any other value. They are two for speed.


def _plain_dict(given: dict[Any, Any], size: int, depth: int) -> tuple[Any, int]:
    size += DICT_BYTES + ENTRY_BYTES * len(given)
    if size > MAX_CHARS or depth > MAX_DEPTH:
        raise ValueError
    copy = given.copy()
    chars = 0
    for key, item in copy.items():
        if type(key) is not str:
            raise ValueError
        if len(key) > SHORT_KEY:
            chars += bytes_of_characters(key)
        kind = type(item)
        if kind is str:
            chars += len(item)
            if not item.isascii():
                size += item.__sizeof__() + 2 * len(item)  # the rest of `bytes_of_characters`
        elif kind is int:
            if item.bit_length() >= 64:
                raise ValueError
        elif kind is dict:
            copy[key], size = _plain_dict(item, size, depth + 1)
        elif kind is list:
            copy[key], size = _plain_list(item, size, depth + 1)
        elif not (item - item == 0.0 if kind is float else kind is bool or item is None):
            raise ValueError
    if chars > MAX_STRING:
        raise ValueError
    return copy, size + chars


def _plain_list(given: list[Any], size: int, depth: int) -> tuple[Any, int]:
    size += LIST_BYTES + ITEM_BYTES * len(given)
    if size > MAX_CHARS or depth > MAX_DEPTH:
        raise ValueError
    copy = given.copy()
    chars, nested = 0, False
    for item in copy:
        kind = type(item)
        if kind is str:
            chars += len(item)
            if not item.isascii():
                size += item.__sizeof__() + 2 * len(item)  # the rest of `bytes_of_characters`
        elif kind is dict or kind is list:
            nested = True
        elif kind is float:
            if item - item != 0.0:  # not finite
                raise ValueError
        elif not (item.bit_length() < 64 if kind is int else kind is bool or item is None):
            raise ValueError
    if nested:
        for index, item in enumerate(copy):
            if type(item) is dict:
                copy[index], size = _plain_dict(item, size, depth + 1)
            elif type(item) is list:
                copy[index], size = _plain_list(item, size, depth + 1)
    if chars > MAX_STRING:
        raise ValueError
    return copy, size + chars
