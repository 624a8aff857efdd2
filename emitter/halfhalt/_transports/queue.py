"""Events on their way to the broker: bounded in bytes, and in order for each subject.

Agents' threads only `put`. All else belongs to the sender's thread.
"""

import math
import sys
import time
from collections import deque
from operator import attrgetter
from typing import Any

from msgspec.structs import fields

from halfhalt import _log
from halfhalt._host.threads import lock, sleep
from halfhalt._state.registry import Registry, Root
from halfhalt._transports.sealing import Sealer
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.content.memory import bytes_of_characters
from halfhalt_protocol.events import (
    EVENTS,
    Event,
    ExecutionEnded,
    Receipt,
    StepCompleted,
    StepFailed,
    ToolCompleted,
    ToolFailed,
)
from halfhalt_protocol.limits import Name

_EVENT_BYTES = 520  # an event with its numbers and what holds it, without its content and the characters of its names
_NAMES = {kind: attrgetter(*(f.name for f in fields(kind) if f.type in (Name, Name | None))) for kind in EVENTS}
_ITEM_BYTES = 72  # what holds an encoded event
_TICKET_BYTES = 8
_LANE_BYTES = 1024
# How much of the queue each kind may fill, so that ends and receipts are the last to be dropped.
_SHARES: dict[type[Event], float] = {
    ExecutionEnded: 1.0,
    Receipt: 1.0,
    **dict.fromkeys((StepCompleted, StepFailed, ToolCompleted, ToolFailed), 0.9),
}
_USUAL_SHARE = 0.8
_SLICE = 0.001  # seconds; left alone, Python would keep a thread of the host waiting for five times as long
_NAP = 0.00002


class Message:
    """A batch. It never changes, because the broker drops a second message with the same id."""

    __slots__ = ("events", "first", "payload", "resend_at", "size", "subject")

    def __init__(self, subject: str, items: list[bytes], emitter: str) -> None:
        self.subject = subject
        self.first = _ticket(items[0])
        """The ticket of its first event."""
        self.events = len(items)
        self.size = sum(len(item) - _TICKET_BYTES + _ITEM_BYTES for item in items)
        payload = codec.encode_batch(emitter, (item[_TICKET_BYTES:] for item in items))
        self.payload = bytes(memoryview(payload))  # the encoder's bytes may hold on to a larger buffer than they show
        self.resend_at = -math.inf


class EventQueue:
    def __init__(self, registry: Registry[Any], max_bytes: int, sealer: Sealer) -> None:
        self._registry = registry
        self._room = {kind: int(max_bytes * _SHARES.get(kind, _USUAL_SHARE)) for kind in EVENTS}
        self._sealer = sealer
        self._namespace, self._emitter = registry.namespace, registry.emitter
        self.bytes = 0
        self.tickets = 0
        """Events taken so far. Each one's ticket is its place in that count."""
        self.unsent = 0
        self._intake: deque[tuple[int, Root | str, Event, int]] = deque()
        self._lanes: dict[str, deque[bytes]] = {}
        """Encoded events, each behind its ticket. A tuple and an int would add a third to a small one."""
        self._ready: deque[str] = deque()
        """Subjects that have events and no message in flight."""

    def put(self, lane: Root | str, event: Event, content_bytes: int = 0) -> bool:
        """Take an event for a root or a subject, if there is room. Hold the lock."""
        names = "".join(filter(None, _NAMES[type(event)](event)))
        size = content_bytes + _EVENT_BYTES + (len(names) if names.isascii() else bytes_of_characters(names))
        if self.bytes + size > self._room[type(event)]:
            self._registry.dropped += 1
            return False
        self.bytes += size
        self.unsent += 1
        self.tickets += 1
        self._intake.append((self.tickets, lane, event, size))
        return True

    def encode(self, most: int) -> bool:
        """Seal and encode up to `most` events. Returns whether more are left."""
        change = lost = 0
        slice_ends = time.monotonic() + _SLICE
        for _ in range(min(most, len(self._intake))):
            if time.monotonic() > slice_ends:
                slice_ends = _give_way()
            ticket, lane, event, size = self._intake.popleft()
            change -= size
            try:
                data = codec.encode_event(self._sealer.seal(event))
            except Exception as error:
                _log.swallow("encoding an event", error)
                lost += 1
                continue
            subject = lane if isinstance(lane, str) else subjects.events(self._namespace, lane.id)
            if subject not in self._lanes:
                self._lanes[subject] = deque()
                self._ready.append(subject)
                change += _LANE_BYTES
            self._lanes[subject].append(ticket.to_bytes(_TICKET_BYTES) + data)
            change += len(data) + _ITEM_BYTES
        self._account(change, lost, lost)
        return bool(self._intake)

    def next_message(self, max_bytes: int) -> Message | None:
        """The next batch of a subject that has none in flight."""
        if not self._ready:
            return None
        subject = self._ready.popleft()
        lane = self._lanes[subject]
        items = [lane.popleft()]
        size = len(items[0])
        while lane and (size := size + len(lane[0])) <= max_bytes:
            items.append(lane.popleft())
        return Message(subject, items, self._emitter)

    def finish(self, message: Message, stored: bool) -> None:
        freed = message.size
        if self._lanes[message.subject]:
            self._ready.append(message.subject)
        else:
            del self._lanes[message.subject]
            freed += _LANE_BYTES
        self._account(-freed, message.events, 0 if stored else message.events)

    def oldest(self) -> float:
        """The first ticket that is in no message yet."""
        heads = [_ticket(lane[0]) for lane in self._lanes.values() if lane]
        return min([*heads, self._intake[0][0] if self._intake else math.inf])

    def _account(self, change: int, left: int, lost: int) -> None:
        with lock:
            self.bytes += change
            self.unsent -= left
            self._registry.dropped += lost


def _ticket(item: bytes) -> int:
    return int.from_bytes(item[:_TICKET_BYTES])


def _give_way() -> float:
    """Let the host's threads run. Returns when our next slice ends: it is as long as theirs, so that none starves."""
    began = time.monotonic()
    sleep(_NAP)
    now = time.monotonic()
    return now + min(max(now - began, _SLICE), sys.getswitchinterval())
