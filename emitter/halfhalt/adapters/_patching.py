"""The one way in which adapters put wrappers on a framework."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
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
    pass


def patch(owner: object, name: str, wrapper: Wrapper) -> None:
    """Wrap a function of a module, or a method of a class or of one object, unless it is wrapped already.

    Raises AttributeError or TypeError if there is no such thing, or it cannot be replaced.
    """

    def call(original: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return wrapper(original, instance, *args, **kwargs)

    with lock:
        if is_patched(getattr(owner, name)):
            return
        if isinstance(owner, type):
            wrapt.wrap_object(owner, name, _Patch, (call,))
        else:  # past a `__setattr__` that knows only the object's own fields
            vars(owner)[name] = _Patch(getattr(owner, name), call)


def is_patched(function: Any) -> bool:
    """Also if another library has wrapped it since."""
    while function is not None:
        if isinstance(function, _Patch) or isinstance(getattr(function, "_self_parent", None), _Patch):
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
