"""A processor's lease: one key that it keeps rewriting by compare-and-set for as long as it lives.

The machines' clocks are never compared. The holder measures the lease from just before it sent a renewal, and the
others measure it from just after they saw that renewal. So the holder always gives up first. The others then end the
lease by compare-and-set too, which fails if a renewal has arrived meanwhile.
"""

import asyncio
import time
from collections.abc import Iterable

import msgspec
from nats.js import JetStreamContext
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from halfhalt_processor.daemon.streams import purge
from halfhalt_processor.roster import Term, key_of
from halfhalt_processor.stream_names import LEASES

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # one that runs while the machine sleeps
_MARGIN = 0.9  # for clocks that run at different speeds, and for writes on their way


class LeaseLost(Exception):
    """Another processor may own our partitions by now."""


def _now() -> float:
    return time.clock_gettime(_CLOCK)


class Lease:
    def __init__(self, bucket: KeyValue, holder: str, seconds: float) -> None:
        self.holder = holder
        self._bucket = bucket
        self._seconds = seconds
        self.revision = 0
        self._until = 0.0
        self._dropped = False

    def check(self) -> None:
        """Call this right before each write, with no await between."""
        if self._dropped or _now() >= self._until:
            self._dropped = True
            raise LeaseLost("the lease ran out")

    def drop(self) -> None:
        self._dropped = True

    async def renew(self, unread: Iterable[str] = (), trouble: str = "") -> None:
        if self.revision:
            self.check()
        asked_at = _now()
        term = msgspec.json.encode(Term(1, self._seconds, list(unread), trouble))
        try:
            async with asyncio.timeout(self._until - asked_at if self.revision else None):
                self.revision = await self._bucket.update(key_of(self.holder), term, last=self.revision)
        except TimeoutError:
            self.drop()
            raise LeaseLost("NATS did not renew the lease in time") from None
        except KeyWrongLastSequenceError:
            self.drop()
            raise LeaseLost("another processor ended the lease") from None
        self._until = asked_at + self._seconds * _MARGIN


class Watch:
    """Follows the leases of the other processors."""

    def __init__(self, js: JetStreamContext, bucket: KeyValue) -> None:
        self._js = js
        self._bucket = bucket
        self._seen: dict[str, tuple[int | None, float]] = {}

    async def ended(self, holders: list[str]) -> set[str]:
        """Those of `holders` that can never write again."""
        self._seen = {holder: seen for holder, seen in self._seen.items() if holder in holders}
        return {holder for holder in holders if await self._has_ended(holder)}

    async def _has_ended(self, holder: str) -> bool:
        try:
            entry = await self._bucket.get(key_of(holder))
        except KeyNotFoundError as error:
            return await self._end(holder, error.entry.revision if error.entry else 0)
        if holder not in self._seen or self._seen[holder][0] != entry.revision:
            self._seen[holder] = entry.revision, _now()
        try:
            seconds = msgspec.json.decode(entry.value or b"", type=Term).seconds
        except msgspec.DecodeError:  # not the holder's own writing, so its next renewal fails
            seconds = 0.0
        return _now() - self._seen[holder][1] >= seconds and await self._end(holder, entry.revision)

    async def _end(self, holder: str, revision: int | None) -> bool:
        """End another processor's lease. A read may be stale after a change of leader, so only this write decides."""
        try:
            await self._bucket.update(key_of(holder), msgspec.json.encode(Term(1, 0)), last=revision)
        except KeyWrongLastSequenceError:
            return False
        await purge(self._js, LEASES, key_of(holder))
        return True
