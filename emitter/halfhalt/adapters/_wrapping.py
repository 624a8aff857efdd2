"""Puts an adapter's wrappers on a framework's functions, or on one object's methods."""

import functools
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from halfhalt._process import process
from halfhalt.adapters._attachment import Attachment, Options
from halfhalt.adapters._core import guard

_wrapped: set[str] = set()


def wrap_all(seams: Mapping[str, Callable[[Any], Any]]) -> None:
    """Replace each of a framework's functions, by dotted name, with `wrapper(function)`: once, and all or none."""
    originals = {seam: pkgutil.resolve_name(seam) for seam in seams}
    owners = {seam: pkgutil.resolve_name(seam.rpartition(".")[0]) for seam in seams}
    with process.lock:
        for seam in seams.keys() - _wrapped:
            _wrapped.add(seam)
            setattr(owners[seam], seam.rpartition(".")[2], _wrap(originals[seam], seams[seam]))


def attach_to(agent: Any, name: str, options: Options, **wrappers: Callable[[Any], Any]) -> Attachment:
    """Wrap methods of one object, and leave the attachment in its `_halfhalt`.

    The object gets a subclass of its own: wrappers on the instance would be lost in a copy, or run the original.
    """
    base = type(agent)
    if isinstance(attachment := getattr(base, "_halfhalt", None), Attachment):
        attachment._update(options)
        return attachment
    attachment = Attachment(name, **options)
    with guard("attaching"):
        methods = {key: _wrap(getattr(base, key), wrapper) for key, wrapper in wrappers.items()}
        agent.__class__ = type(
            base.__name__, (base,), {"_halfhalt": attachment, "__module__": base.__module__} | methods
        )
    return attachment


def _wrap(original: Any, wrapper: Callable[[Any], Any]) -> Any:
    return functools.wraps(original)(wrapper(original))
