"""The one way in which adapters put wrappers on a framework."""

import copy
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from types import FunctionType, MethodDescriptorType, MethodType
from typing import Any

import wrapt

from halfhalt import _log
from halfhalt._errors import CannotAttach
from halfhalt._host.threads import lock

Wrapper = Callable[..., Any]
"""Called as `wrapper(original, instance, *args, **kwargs)`. `original` is bound, and a function has no instance."""
Seams = Mapping[str, Wrapper]
"""Wrappers by the dotted name of what they wrap."""


class _Patch(wrapt.FunctionWrapper):  # type: ignore[misc, type-arg, unused-ignore]
    """It is copied and pickled as what it wraps would be. wrapt's own wrappers refuse both."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__qualname__ if inspect.isfunction(self.__wrapped__) else self.__wrapped__.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.__wrapped__, memo) if inspect.ismethod(self.__wrapped__) else self

    def __copy__(self) -> Any:
        return self


class _MethodPatch(_Patch):
    """Binds as a function does, so that `agent.run` stays a real method."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def patch(owner: object, name: str, wrapper: Wrapper) -> None:
    """Wrap a function of a module, or a method of a class or of one object, unless it is wrapped already.

    Raises AttributeError or TypeError if there is no such thing, or it cannot be replaced.
    """

    def call(original: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return wrapper(original, instance, *args, **kwargs)

    def call_method(original: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        instance = args[0] if args else kwargs.pop("self")
        return wrapper(original.__get__(instance, type(instance)), instance, *args[1:], **kwargs)

    with lock:
        if _is_patched(getattr(owner, name)):
            return
        if not isinstance(owner, type):  # past a `__setattr__` that knows only the object's own fields
            vars(owner)[name] = _Patch(getattr(owner, name), call)
        elif isinstance(inspect.getattr_static(owner, name), FunctionType | MethodDescriptorType):
            wrapt.wrap_object(owner, name, _MethodPatch, (call_method,))
        else:
            wrapt.wrap_object(owner, name, _Patch, (call,))


def _is_patched(function: Any) -> bool:
    """Also if another library has wrapped it since."""
    while function is not None:
        parts = function, getattr(function, "__func__", None), getattr(function, "_self_parent", None)
        if any(isinstance(part, _Patch) for part in parts):
            return True
        function = getattr(function, "__wrapped__", None)
    return False


def install(seams: Seams | str, strict: bool | None = False) -> bool:
    """Patch all the seams or none, and return which. A string names one of our adapters.

    If the framework lacks a seam, that is logged; with `strict`, it raises `CannotAttach`.
    """
    try:
        if isinstance(seams, str):
            seams = dict(importlib.import_module(f"halfhalt.adapters.{seams}").SEAMS)
        for seam in seams:
            pkgutil.resolve_name(seam)
        for seam, wrapper in seams.items():
            owner, _, name = seam.rpartition(".")
            patch(pkgutil.resolve_name(owner), name, wrapper)
    except Exception as error:
        if strict:
            raise CannotAttach(
                f"this version of the framework cannot be gated ({error}); install one that halfhalt's extra allows"
            ) from error
        _log.swallow("attaching to this version of a framework", error)
        return False
    return True
