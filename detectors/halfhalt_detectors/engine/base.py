"""What the partition engine and the fleet engine share: they read a log, and can be saved and restored."""

from abc import ABC, abstractmethod
from typing import Any

import msgspec
from msgspec import Raw, Struct

from halfhalt_detectors.journal import Journal, Output
from halfhalt_detectors.respond.outbox import Addressed
from halfhalt_protocol.log import Entry, Forwarded

SNAPSHOT_VERSION = 1


class UnknownSnapshot(ValueError):
    """A snapshot is damaged, or from a later release. The state can be rebuilt from the log."""


class _Version(Struct):
    v: int


class _Snapshot(_Version):
    sequence: int
    now: float
    origins: dict[str, tuple[int, int]]
    state: Raw


class BaseEngine(ABC):
    """The same log always gives the same output, so a successor can take over from any snapshot."""

    def __init__(self, partition: str) -> None:
        self.journal = Journal(partition)

    def apply(self, entry: Entry, sequence: int, now: float) -> None:
        """Read the entry that the log stored under `sequence` at the time `now`. Never raises."""
        self.journal.advance(sequence, now)
        try:
            if not isinstance(entry, Forwarded):
                self._apply(entry, None)
            elif self.journal.is_new(entry):
                self._apply(entry.entry, entry.origin)
        except Exception as error:
            self.journal.skip(type(entry).__name__, error)

    def take(self) -> Output:
        """All that was produced since the last call."""
        return self.journal.take()

    def deliveries(self, resend: bool = False) -> list[Addressed]:
        """What to send to agents: everything new, or with `resend` everything that has no receipt.

        Call this only when the log has been read to its end, because a later entry may show that a run has recovered.
        """
        return []

    @property
    def needs_ticks(self) -> bool:
        """Whether anything would change with time alone."""
        return False

    def snapshot(self) -> bytes:
        journal = self.journal
        state = Raw(msgspec.msgpack.encode(self._save()))
        return msgspec.msgpack.encode(
            _Snapshot(SNAPSHOT_VERSION, journal.sequence, journal.now, journal.origins, state)
        )

    def restore(self, data: bytes) -> None:
        """Load a snapshot into a new engine, which then reads on after `journal.sequence`."""
        try:
            version = msgspec.msgpack.decode(data, type=_Version).v
            if version != SNAPSHOT_VERSION:
                raise UnknownSnapshot(f"snapshot version {version}; this release reads version {SNAPSHOT_VERSION}")
            saved = msgspec.msgpack.decode(data, type=_Snapshot)
            self._load(saved.state)
        except msgspec.DecodeError as error:
            raise UnknownSnapshot(f"damaged snapshot: {error}") from None
        self.journal.advance(saved.sequence, saved.now)
        self.journal.origins = saved.origins

    @abstractmethod
    def _apply(self, entry: Entry, origin: str | None) -> None: ...

    @abstractmethod
    def _save(self) -> dict[str, Any]: ...

    @abstractmethod
    def _load(self, state: Raw) -> None: ...
