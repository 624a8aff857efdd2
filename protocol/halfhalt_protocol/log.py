"""The entries of a partition's log, which are the engine's only input."""

from msgspec import Struct

from halfhalt_protocol.control import Control
from halfhalt_protocol.events import Event


class Entry(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    """One message of the log."""


class Batch(Entry, tag="batch", kw_only=True):
    """Sealed events from one emitter."""

    namespace: str
    emitter: str
    events: list[Event]
    skipped: int = 0
    """Events of the message that could not be read."""
    json: bool = False
    """The emitter writes JSON, and is answered in JSON."""


class Order(Entry, tag="order", kw_only=True):
    """A control message. The fleet engine gives it an id and a time, and passes it to every partition."""

    action: str
    control: Control
    id: str = ""
    time: float = 0.0


class Tick(Entry, tag="tick", kw_only=True):
    """Time has passed. A processor that reads back its own `mark` has caught up."""

    mark: str = ""


class PolicyChanged(Entry, tag="policy_changed", kw_only=True):
    """The policy from here on, as the text of its file."""

    text: str = ""
    observe: bool = False


class CancelRequest(Entry, tag="cancel_request", kw_only=True):
    """A partition asks to cancel a run. Only the fleet engine can count cancels across partitions."""

    namespace: str
    command_id: str
    per_minute: int


class CancelAnswer(Entry, tag="cancel_answer", kw_only=True):
    command_id: str
    granted: bool


class Forwarded(Entry, tag="forwarded", kw_only=True):
    """An entry that one engine made for another.

    A successor makes it again, so the reader skips any whose `position` is not past the last from that `origin`.
    """

    origin: str
    position: tuple[int, int]
    """The sequence of the entry that caused it, and a count within that entry."""
    entry: Order | CancelRequest | CancelAnswer


InternalEntry = Tick | PolicyChanged | Forwarded
