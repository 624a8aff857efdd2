"""Where an object keeps its state, found without running any code of the object, its class or its metaclass.

That rules out `isinstance`, which asks for `__class__`; `getattr`, also on the class; and hashing or comparing classes.
"""

import struct
import weakref
from collections.abc import Callable, Container, Iterator
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from msgspec import Struct


def _of_class(attribute: str) -> Callable[[type], Any]:
    return vars(type)[attribute].__get__  # type: ignore[no-any-return]


name_of: Callable[[type], str] = _of_class("__name__")
_vars, _mro, _base, _flags = map(_of_class, ("__dict__", "__mro__", "__base__", "__flags__"))
_module, _qualname = map(_of_class, ("__module__", "__qualname__"))
_size, _dict_at, _weakrefs_at = map(_of_class, ("__basicsize__", "__dictoffset__", "__weakrefoffset__"))

_WORD = struct.calcsize("P")
_MANAGED_DICT, _HEAP_TYPE = 1 << 4, 1 << 9  # of a class's flags
_NO_STATE = ("__dict__", "__weakref__", "__suppress_context__")
_FIELDS = ("__dataclass_fields__", "__struct_fields__", "__attrs_attrs__", "__pydantic_fields_set__", "__fields_set__")
_STANDS_IN = ("__getattr__", "__getattribute__", "__class__", "__call__")


class Layout(Struct, frozen=True):
    """What is true of every instance of a class. It holds nothing that would keep the class alive."""

    name: str
    """With its module."""
    base: type
    """The built-in class that holds the instance's own value. For most classes that is `object`."""
    whole: bool
    """`base`, the slots and the `__dict__` are all of an instance: it has no other fields in C."""
    slots: tuple[tuple[str, int], ...]
    dict_at: int | None
    """Both give the place in the MRO of the class with the descriptor."""
    described: tuple[str, ...]
    """Attributes that a descriptor sets, which may keep their values anywhere."""
    record: bool
    """A dataclass or the like, which is its fields even if it has none."""
    stands_in: bool
    """A proxy or a callable, whose attributes are not what it means."""
    iterates: bool
    """It has its own way to list its items, so those in `base` may not be all."""

    def attributes(self, value: object) -> Iterator[tuple[Any, Any]]:
        mro = _mro(type(value))
        for name, place in self.slots:
            if type(slot := _vars(mro[place])[name]) is not MemberDescriptorType:
                raise TypeError("the class has changed")
            try:
                yield name, slot.__get__(value)
            except AttributeError:  # not set
                continue
        if self.dict_at is not None:
            yield from dict.items(_vars(mro[self.dict_at])["__dict__"].__get__(value))


class Layouts:
    def __init__(self, bases: Container[int]) -> None:
        """`bases` has the ids of the built-in classes that the caller can read, besides exceptions and numpy's."""
        self._bases = bases
        self._known: dict[int, tuple[Layout, object]] = {}

    def of(self, kind: type) -> Layout:
        if known := self._known.get(key := id(kind)):
            return known[0]
        layout = self._survey(kind)
        self._known[key] = layout, weakref.ref(kind, lambda _: self._known.pop(key, None))
        return layout

    def _survey(self, kind: type) -> Layout:
        base, whole = kind, True
        while not (base is object or id(base) in self._bases or _is_builtin_error(base) or is_numpy(base)):
            whole &= _adds_only_slots(base)
            base = _base(base)
        mro = _mro(kind)
        inherited = set(map(id, _mro(base)))
        added = {name: item for cls in mro[::-1] if id(cls) not in inherited for name, item in _vars(cls).items()}
        fields = added.get("__dataclass_fields__")
        dicts = [place for place, cls in enumerate(mro) if _gives_dict(cls)]
        return Layout(
            name=_full_name(kind),
            base=base,
            whole=whole and (bool(dicts) or not _dict_at(kind)),
            slots=tuple(
                (name, place)
                for place, cls in enumerate(mro)
                if id(cls) not in inherited or _is_builtin_error(cls)
                for name in _slots(cls)
            ),
            # The `__dict__` of an unknown class in C may be code of any kind.
            dict_at=dicts[0] if dicts and whole else None,
            described=tuple(
                name
                for name, item in added.items()
                if type(find(type(item), "__set__")) is FunctionType
                or (type(item) is property and type(fields) is dict and name in fields)
            ),
            record=any(name in added for name in _FIELDS),
            stands_in=any(name in added and not _is_in_c(added[name]) for name in _STANDS_IN),
            iterates="__iter__" in added or (issubclass(base, dict) and "items" in added),
        )


def find(kind: type, name: str) -> Any:
    """A class's attribute as it is stored, or None."""
    for cls in _mro(kind):
        if name in (attributes := _vars(cls)):
            return attributes[name]
    return None


def is_numpy(kind: type) -> bool:
    """Whether it is numpy's own array, or one of its scalars."""
    return not _flags(kind) & _HEAP_TYPE and any(
        _full_name(cls) in ("numpy.ndarray", "numpy.generic") for cls in _mro(kind)
    )


def _is_builtin_error(kind: type) -> bool:
    return not _flags(kind) & _HEAP_TYPE and issubclass(kind, BaseException) and _module(kind) == "builtins"


def _is_in_c(method: object) -> bool:
    return type(method) is type(object.__init__)


def _full_name(kind: type) -> str:
    module = _vars(kind).get("__module__") if _flags(kind) & _HEAP_TYPE else _module(kind)
    return ".".join((module if type(module) is str else "", _qualname(kind)))


def _slots(kind: type) -> list[str]:
    return [
        name
        for name, item in _vars(kind).items()
        if type(item) is MemberDescriptorType and item.__objclass__ is kind and name not in _NO_STATE
    ]


def _gives_dict(kind: type) -> bool:
    found = type(_vars(kind).get("__dict__"))
    return found is GetSetDescriptorType or found is MemberDescriptorType


def _adds_only_slots(kind: type) -> bool:
    """Whether its slots account for every byte by which its instances are larger than those of its base."""
    base = _base(kind)
    words = len(_slots(kind))
    words += bool(_dict_at(kind) and not _dict_at(base) and not _flags(kind) & _MANAGED_DICT)
    words += _weakrefs_at(kind) > 0 and not _weakrefs_at(base)
    return _size(kind) - _size(base) in (0, words * _WORD)
