"""Reads all of a processor's partitions through one consumer, where NATS does not allow one for each.

It has two costs. Every processor is sent the whole log, and while one partition catches up the others wait for it.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.reader import WHOLE_LOG, Reader, Stored
from halfhalt_protocol import subjects

_MAX_WAITING = 512  # messages in all inboxes, past which no more are asked for
_LOOK_EVERY = 2.0


class Branch:
    """One partition's share of the messages. Its owner uses it like a `Reader`."""

    def __init__(self, shared: "SharedReader", partition: str, position: int, wake: Callable[[], None]) -> None:
        self.inbox: deque[Stored] = deque()
        self.read_through = position
        self.wake = wake
        self.failure: Exception | None = None
        self._shared = shared
        self._partition = partition

    @property
    def behind(self) -> int:
        """Any message that is still unread may be ours."""
        return len(self.inbox) + self._shared.unread

    @property
    def deadline(self) -> float:
        return time.monotonic() + _LOOK_EVERY

    async def pull(self) -> None:
        if self.failure:
            raise self.failure
        self._shared.wake()

    async def close(self) -> None:
        self._shared.leave(self._partition)


class SharedReader:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._branches: dict[str, Branch] = {}
        self._reader: Reader | None = None
        self._rewind = False
        self._woken = asyncio.Event()
        self.wake = self._woken.set

    @property
    def unread(self) -> int:
        return self._reader.behind if self._reader else 0

    def join(self, partition: str, position: int, wake: Callable[[], None]) -> Branch:
        branch = self._branches[partition] = Branch(self, partition, position, wake)
        self._rewind |= self._reader is None or position < self._reader.position
        self.wake()
        return branch

    def leave(self, partition: str) -> None:
        self._branches.pop(partition, None)
        self.wake()

    async def run(self) -> None:
        """Until it is cancelled. A failure ends every owner, as it would end one that had a reader to itself."""
        try:
            while True:
                self._woken.clear()
                try:
                    await self._turn()
                except Exception as error:
                    failed, self._branches = self._branches, {}
                    for branch in failed.values():
                        branch.failure = error
                        branch.wake()
                    await self._close()
        finally:
            await self._close()

    async def _turn(self) -> None:
        if self._rewind or not self._branches:
            await self._close()
            self._rewind = False
            if self._branches:
                position = min(branch.read_through for branch in self._branches.values())
                self._reader = Reader(self._link, WHOLE_LOG, position, self.wake)
        wait = _LOOK_EVERY
        if reader := self._reader:
            self._hand_out(reader)
            if sum(len(branch.inbox) for branch in self._branches.values()) < _MAX_WAITING:
                await reader.pull()
                wait = reader.deadline - time.monotonic()
        alarm = asyncio.get_running_loop().call_later(wait, self.wake)
        await self._woken.wait()
        alarm.cancel()

    def _hand_out(self, reader: Reader) -> None:
        while reader.inbox:
            subject, _, sequence, _ = message = reader.inbox.popleft()
            _, kind, name, *_ = *subject.split(".", 3), "", ""
            branch = self._branches.get({"events": name, "control": subjects.FLEET}.get(kind, ""))
            if branch and sequence > branch.read_through and (kind, name) != ("events", subjects.FLEET):
                branch.inbox.append(message)
                branch.wake()
        for branch in self._branches.values():
            branch.read_through = max(branch.read_through, reader.position)

    async def _close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            await reader.close()
