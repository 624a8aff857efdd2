"""What `guard` makes of the values that pass through it, knowing nothing of the framework around it.

A class from an installed library may mean something to the framework: an image, a hand-over, a request for approval.
Python's own classes and the application's can only be data.
"""

import dataclasses
import enum
import numbers
import re
import sys
from collections.abc import Callable
from typing import Any

_KEY = "halfhalt"
_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
_CONTEXTS = ("Context", "ContextWrapper", "Runtime", "Agent")


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def is_a_frameworks_tool(value: object) -> bool:
    """A tool object has a name and a description for the model, which a mere callable object has not."""
    is_tool = any(base.__name__.endswith("Tool") and _is_a_librarys(base, "__main__") for base in type(value).__mro__)
    return is_tool and (hasattr(value, "description") or hasattr(value, "tool_spec"))


def is_injected(name: str, value: object, application: str) -> bool:
    """Whether an argument is the framework's, not the model's. In doubt it is not, or calls that differ look alike."""
    kind = type(value)
    if kind.__module__ == "builtins" or issubclass(kind, enum.Enum) or hasattr(kind, "model_dump"):
        return False
    if name == "tool_context":
        return True
    is_context = any(base.__name__.endswith(_CONTEXTS) for base in kind.__mro__)
    return is_context and (not dataclasses.is_dataclass(kind) or _is_a_librarys(kind, application))


def room_in(result: Any, application: str) -> Callable[[str], object] | None:
    """A function that makes a new result with a text added, or None if that might spoil this one."""
    kind: Any = type(result)
    if result is None:
        return lambda text: text
    if not issubclass(kind, numbers.Number) and _is_a_librarys(kind, application):
        return None
    if issubclass(kind, dict):
        return lambda text: _add_to_dict(result, text)
    if kind is tuple and len(result) == 2 and type(result[0]) is str:  # may be the model's text and an artifact
        return lambda text: (_join(result[0], text), result[1])
    if kind in (list, tuple, set, frozenset):
        # A list of content blocks is known as one only while it holds nothing else.
        if any(_is_a_librarys(item, application) for item in set(map(type, result))):
            return None
        return lambda text: [*result, text]
    if dataclasses.is_dataclass(kind) or hasattr(kind, "model_dump") or issubclass(kind, list | tuple):
        # The framework writes it out in its own way. In a dict, a result's schema would drop our key unseen.
        return lambda text: [result, text]
    if issubclass(kind, numbers.Number) or (kind.__str__ is not object.__str__ and kind not in (bytes, bytearray)):
        shown = str(result)
        return lambda text: _join(shown, text)
    return None


def _add_to_dict(result: dict[Any, Any], text: str) -> dict[Any, Any]:
    blocks = result.get("content")
    if type(blocks) is list and all(type(block) is dict for block in blocks):
        # Of such an envelope only the blocks go to the model. Bedrock's has a status, and MCP's blocks have a type.
        block = {"text": text} if "status" in result else {"type": "text", "text": text}
        return {**result, "content": [*blocks, block]}
    key = _KEY
    while key in result:
        key += "_"
    return {**result, key: text}


def _join(shown: str, text: str) -> str:
    return f"{shown}\n\n{text}" if shown else text


def _is_a_librarys(kind: type, application: str) -> bool:
    """`application` is the tool's own package, which may be installed too."""
    return any(
        _INSTALLED.search(getattr(sys.modules.get(base.__module__), "__file__", None) or "")
        for base in kind.__mro__
        if package_of(base) not in (application, "pydantic")
    )
