"""Sealing that never loses the event."""

import os
from collections.abc import Callable
from typing import Any, cast

from msgspec.structs import replace

from halfhalt import _log
from halfhalt_protocol.content import CAPTURE_CHARS, CONTENT_FIELDS, Capture, seal
from halfhalt_protocol.content.copy import Copy
from halfhalt_protocol.content.preview import MASK, Masking
from halfhalt_protocol.content.secrets import secrets_among
from halfhalt_protocol.events import Event

_UNREADABLE = Copy("<unreadable>", 0, partial=True)
_MAX_FORMER = 64  # secrets that have left the environment, and may yet turn up in a result


class Sealer:
    """Decides what leaves the process of an event's content."""

    def __init__(self, capture: str | None = None, mask: Callable[[str], str] | None = None) -> None:
        chosen = (capture or os.environ.get("HALFHALT_CAPTURE", "")).strip().lower() or "preview"
        if chosen not in CAPTURE_CHARS:
            raise ValueError(f"`capture` (or HALFHALT_CAPTURE) must be none, preview or full, not {chosen[:40]!r}")
        if mask is not None and not callable(mask):
            raise TypeError(f"`mask` must be a function from text to text, not a {type(mask).__name__}")
        self._capture = cast(Capture, chosen)
        self._masking = Masking(own=None if mask is None else _guarded(mask))
        self._environment: dict[bytes | str, bytes | str] = {}
        self._read_environment()

    def seal(self, event: Event) -> Event:
        try:
            self._read_environment()
            return seal(event, self._capture, self._masking)
        except Exception as error:
            _log.swallow("fingerprinting an event", error)
            content = [field for field in CONTENT_FIELDS[type(event)] if getattr(event, field) is not None]
            return seal(replace(event, **dict.fromkeys(content, _UNREADABLE)), self._capture, self._masking)

    def _read_environment(self) -> None:
        """A variable may be set at any time. The dict behind `os.environ` shows a change a hundred times sooner."""
        stored: Any = getattr(os.environ, "_data", os.environ)
        if stored != self._environment:
            environment = stored.copy()  # in one step, whatever other threads do
            known = secrets_among({os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()})
            former = [value for value in self._masking.known if value not in known]
            self._masking = self._masking._replace(known=known + former[:_MAX_FORMER])
            self._environment = environment


def _guarded(mask: Callable[[str], str]) -> Callable[[str], str]:
    """Text on which the user's function fails is withheld. The error may quote it, so only its type is logged."""

    def masked(text: str) -> str:
        try:
            result = mask(text)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            problem = f"raised {type(error).__name__}"
        else:
            if issubclass(type(result), str):
                return str.__str__(result)  # a plain one, which can be encoded
            problem = f"returned {type(result).__name__}, not str"
        _log.warn("the `mask` function %s, so the text is withheld", problem)
        return MASK

    return masked
