"""The export format: one JSON object for each tree, with all of the log that the engine judged it by.

Fields are only added. Times are the log's.
"""

from collections.abc import Sequence

from msgspec import Struct

from halfhalt_protocol.events import AnyEvent
from halfhalt_protocol.limits import Count, Instant, Name
from halfhalt_protocol.log import BreakerChanged

EXPORT_VERSION = 1


class Stored(Struct, kw_only=True):
    """One message from an emitter. For a heartbeat, only the part about this tree is kept."""

    time: Instant
    emitter: Name
    events: list[AnyEvent]


class Sent(Struct, kw_only=True):
    """A command that the daemon sent, so the events already show when and how the agent took it."""

    id: str
    action: str
    execution_id: Name
    detector: str
    key: str
    step: Count
    time: Instant
    """These last five fields come from the command's finding, and let a replay recognise the command."""


class ExportedTree(Struct, kw_only=True, omit_defaults=True):
    halfhalt_export: int
    """The format's version."""
    id: Name
    namespace: Name
    agent: Name
    status: Name
    """The root's: completed, cancelled or error; or open, if the file does not have its end."""
    outcome: str = ""
    """success or failure. It is a person's word, by hand or through `halfhalt wrong`, and overrides `status`."""
    batches: Sequence[Stored]
    """A list, or a `Spool` if the tree is large."""
    ticks: list[Instant] = []
    breakers: list[tuple[Instant, BreakerChanged]] = []
    sent: list[Sent] = []
