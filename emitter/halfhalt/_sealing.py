"""Sealing that never loses the event."""

import os
from collections.abc import Callable
from typing import cast

from msgspec.structs import replace

from halfhalt import _log
from halfhalt_protocol.content import CAPTURE_CHARS, CONTENT_FIELDS, Capture, seal
from halfhalt_protocol.events import Event
from halfhalt_protocol.snapshot import Snapshot

_UNREADABLE = Snapshot("<unreadable>", 0, partial=True)


class Sealer:
    """Decides what leaves the process of an event's content."""

    def __init__(self, capture: str | None = None, mask: Callable[[str], str] | None = None) -> None:
        chosen = (capture or os.environ.get("HALFHALT_CAPTURE", "")).strip().lower() or "preview"
        if chosen not in CAPTURE_CHARS:
            raise ValueError(f"`capture` (or HALFHALT_CAPTURE) must be none, preview or full, not {chosen[:40]!r}")
        self._capture = cast(Capture, chosen)

    def seal(self, event: Event) -> Event:
        try:
            return seal(event, self._capture)
        except Exception as error:
            _log.swallow("fingerprinting an event", error)
            content = [field for field in CONTENT_FIELDS[type(event)] if getattr(event, field) is not None]
            return seal(replace(event, **dict.fromkeys(content, _UNREADABLE)), self._capture)
