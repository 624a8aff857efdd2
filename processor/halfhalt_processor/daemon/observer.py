"""The interface for code that wants to see a partition's log as it is applied."""

from collections.abc import Callable

from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_detectors.journal import Output
from halfhalt_processor.daemon.link import Link
from halfhalt_protocol.audit import Record
from halfhalt_protocol.log import Entry


class Observer:
    """Its factory is called each time a partition is taken, once the engine is restored. Override what you need."""

    def watch(self, link: Link, engine: BaseEngine) -> "Observer":
        """The factory of an observer that serves every partition."""
        return self

    def applied(self, entry: Entry, output: Output) -> None:
        """After each entry; `engine.journal` has its sequence and time. Be quick.

        A successor applies the entries after the last snapshot again. An exception is counted and logged.
        """

    def recorded(self, record: Record) -> None:
        """Once the audit stream has stored a record. No successor reports the same one. Exceptions are as above."""

    async def flush(self, saving: bool) -> None:
        """After each run of entries, and with `saving` before a snapshot: store what must not be lost by then.

        An exception ends this owner, and its successor starts from the last snapshot.
        """

    def close(self) -> None:
        """The owner has ended, for whatever reason."""


ObserverFactory = Callable[[Link, BaseEngine], Observer]
