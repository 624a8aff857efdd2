"""What a child needs to know of its parent, and how that travels as headers."""

from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from halfhalt import _values

_PREFIX = "halfhalt-"
_MAX_HEADER = 4096


class Parent(NamedTuple):
    """The field names, after the prefix, are the headers."""

    namespace: str | None
    parent: str
    root: str
    depth: int = 0
    correlation: str | None = None
    session: str | None = None
    cancelled: str | None = None

    def headers(self) -> dict[str, str]:
        fields = self._asdict().items()
        return {_PREFIX + field: quote(str(value), safe="") for field, value in fields if value is not None}


def read_parent(headers: Any) -> Parent | None:
    """From HTTP headers or environment variables, in any letter case. None if they name no parent."""
    found = {}
    try:
        if isinstance(headers, str):
            raise TypeError
        for key, value in headers.items() if hasattr(headers, "items") else headers:
            field = _text(key).lower().replace("_", "-").removeprefix("http-")
            if field.startswith(_PREFIX) and (text := _text(value).strip()):
                found[field.removeprefix(_PREFIX)] = _values.name(unquote(text))
    except (TypeError, ValueError):
        kind = type(headers).__name__
        raise TypeError(f"`parent` must be an execution, or headers from halfhalt.inject(), not {kind}") from None
    if "parent" not in found:
        return None
    root, depth = found.get("root", found["parent"]), _values.count(found.get("depth"))
    rest = map(found.get, ("correlation", "session", "cancelled"))
    return Parent(found.get("namespace"), found["parent"], root, depth, *rest)


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value[:_MAX_HEADER].decode("latin-1")
    return value[:_MAX_HEADER] if isinstance(value, str) else ""
