"""Stores one partition's snapshot, as chunks under keys that are never reused and then a head that lists them.

The head is written by compare-and-set, and a new owner rewrites it before it does anything else. That fences off the
previous owner: nothing that it still writes can become the snapshot.
"""

import contextlib

import msgspec
import nats.errors
from msgspec import Struct
from nats.js.errors import APIError, KeyNotFoundError
from xxhash import xxh3_64_hexdigest

from halfhalt_detectors.engine.base import BaseEngine, UnknownSnapshot
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.streams import purge
from halfhalt_processor.stream_names import SNAPSHOTS

_VERSION = 1
_CHUNK_BYTES = 256 * 1024


class Head(Struct, frozen=True):
    v: int
    sequence: int = 0
    """The last entry covered. All that it and those before it produced has been published."""
    time: float = 0.0
    """When that entry was stored."""
    read_through: int = 0
    """The log has nothing for this partition between `sequence` and here."""
    epoch: int = 0
    """The revision of the head that this one replaced."""
    chunks: int = 0
    checksum: str = ""


class Snapshots:
    def __init__(self, link: Link, partition: str) -> None:
        self.head = Head(_VERSION)
        self._link = link
        self._partition = partition
        self._key = f"head.{partition}"
        self._revision = 0

    async def fence(self, published: tuple[int, float]) -> bool:
        """Take the head over. Returns False if it was of an earlier stream, and has been dropped.

        `published` is a sequence and time up to which all output is stored, for when there is no readable head.
        """
        try:
            entry = await self._link.snapshots.get(self._key)
            self._revision, head = entry.revision or 0, _decode(entry.value)
        except KeyNotFoundError as error:
            self._revision, head = error.entry.revision if error.entry else 0, None
        await self._link.look_at_events()  # the head may be newer than our last look
        for choice in (head, Head(_VERSION, *published), Head(_VERSION)):
            if choice and await self._is_of_this_log(choice):
                await self._commit(choice)
                break
        return head in (None, self.head)

    async def restore(self, engine: BaseEngine) -> None:
        """Raises UnknownSnapshot, after which `engine` must not be used."""
        if not self.head.sequence:
            return
        try:
            entries = [await self._link.snapshots.get(self._chunk(self.head.epoch, n)) for n in range(self.head.chunks)]
        except KeyNotFoundError:
            raise UnknownSnapshot("a chunk is missing") from None
        data = b"".join(entry.value or b"" for entry in entries)
        if xxh3_64_hexdigest(data) != self.head.checksum:
            raise UnknownSnapshot("the checksum is wrong" if entries else "there is no readable snapshot")
        try:
            engine.restore(data)
        except Exception as error:  # a detector's window may raise anything
            raise UnknownSnapshot(str(error)) from error

    async def write(self, data: bytes, sequence: int, time: float, read_through: int) -> tuple[Head, int]:
        """Store the chunks, which changes nothing yet. Returns the arguments for `commit`."""
        size = min(_CHUNK_BYTES, self._link.max_bytes)
        revisions = []
        try:
            for number, start in enumerate(range(0, len(data), size)):
                self._link.lease.check()
                chunk = self._chunk(self._revision, number)
                revisions.append(await self._link.snapshots.put(chunk, data[start : start + size]))
        except APIError:  # the bucket may be full, and the heads need room
            self._link.lease.check()
            await purge(self._link.js, SNAPSHOTS, f"chunk.{self._partition}.{self._revision}.*")
            raise
        checksum = xxh3_64_hexdigest(data)
        head = Head(_VERSION, sequence, time, read_through, self._revision, len(revisions), checksum)
        return head, revisions[0]

    async def commit(self, head: Head, first_chunk: int) -> None:
        await self._commit(head)
        self._link.lease.check()
        with contextlib.suppress(nats.errors.Error):  # the next purge takes them along
            await purge(self._link.js, SNAPSHOTS, f"chunk.{self._partition}.>", before=first_chunk)

    async def advance(self, read_through: int) -> None:
        """Note that the log has grown only in other partitions, so that a successor does not take that for a gap."""
        if read_through > self.head.read_through:
            await self._commit(msgspec.structs.replace(self.head, read_through=read_through))

    async def _commit(self, head: Head) -> None:
        self._link.lease.check()
        self._revision = await self._link.snapshots.update(self._key, msgspec.json.encode(head), last=self._revision)
        self.head = head

    def _chunk(self, epoch: int, number: int) -> str:
        return f"chunk.{self._partition}.{epoch}.{number}"

    async def _is_of_this_log(self, head: Head) -> bool:
        events = self._link.events
        created = events.created.timestamp() if events.created else 0.0
        if head.sequence > events.state.last_seq:
            return False
        if not head.sequence or head.time >= created:
            return True
        # Newer servers date a restored stream from the restore. Its messages are then older than it is.
        first = await self._link.oldest_event_time()
        return first < created and (head.time >= first or head.sequence < events.state.first_seq)


def _decode(data: bytes | None) -> Head | None:
    try:
        head = msgspec.json.decode(data or b"", type=Head)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return head if head.v == _VERSION else None
