"""The base class of observers that store a value in the bucket of snapshots, and load it again after a takeover."""

import asyncio
import time
from typing import TypeVar

import msgspec
import nats.errors
from nats.js.errors import KeyNotFoundError

from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_processor.connection import SetupError
from halfhalt_processor.daemon.lease import LeaseLost
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.observer import Observer
from halfhalt_processor.ledger import subject_of

T = TypeVar("T")

_EVERY = 0.5
_BYTES_A_SECOND = 16 * 1024  # so a large value is written less often
_HOLD_UP_AT_MOST = 1.0


class Keeper(Observer):
    """Writes in the background while the log is being read. A failed write is tried later, and never ends the owner."""

    before_snapshots = False
    """Whether a change must be stored before the next snapshot, because a successor would not reread its cause."""

    def __init__(self, link: Link, engine: BaseEngine) -> None:
        self._link, self._journal = link, engine.journal
        self._changed = self._loaded = False
        self._next_at = 0.0
        self._turn = asyncio.Lock()
        self._writing: asyncio.Task[None] | None = None

    async def _load(self) -> None:
        """Called once, after the first entries have been applied."""

    def _settle(self) -> None:
        """Called after each run of entries, once it has loaded."""

    async def _store(self) -> None:
        raise NotImplementedError

    async def flush(self, saving: bool) -> None:
        if not self._loaded:
            await self._load()
            self._loaded = True
        self._settle()
        if saving and self.before_snapshots:
            await self._write(_HOLD_UP_AT_MOST)
        if self._changed and (self._writing is None or self._writing.done()):
            self._writing = asyncio.create_task(self._write_all())

    def close(self) -> None:
        if self._writing:
            self._writing.cancel()

    async def _get(self, key: str, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode((await self._link.snapshots.get(key)).value or b"", type=kind)
        except (KeyNotFoundError, msgspec.DecodeError):
            return None

    async def _put(self, key: str, data: bytes, final: bool = False) -> None:
        await self._link.put(subject_of(key), data, final)
        if not final:
            self._next_at = time.monotonic() + max(_EVERY, len(data) / _BYTES_A_SECOND)

    async def _write_all(self) -> None:
        while self._changed:
            await asyncio.sleep(self._next_at - time.monotonic())
            await self._write(None)

    async def _write(self, within: float | None) -> None:
        try:
            async with asyncio.timeout(within), self._turn:
                if self._changed:
                    self._changed = False
                    await self._store()
        except (nats.errors.Error, LeaseLost, OSError, SetupError):
            self._changed, self._next_at = True, time.monotonic() + _EVERY
            self._journal.counts["summaries_delayed"] += 1
