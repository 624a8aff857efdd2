"""Sealing that never loses the event."""

from msgspec.structs import replace

from halfhalt import _log
from halfhalt_protocol.content import CONTENT_FIELDS, Capture, seal
from halfhalt_protocol.events import Event
from halfhalt_protocol.snapshot import Snapshot

_UNREADABLE = Snapshot("<unreadable>", 0, partial=True)


def sealed(event: Event, capture: Capture) -> Event:
    try:
        return seal(event, capture)
    except Exception as error:
        _log.swallow("fingerprinting an event", error)
        content = [field for field in CONTENT_FIELDS[type(event)] if getattr(event, field) is not None]
        return seal(replace(event, **dict.fromkeys(content, _UNREADABLE)), capture)
