"""A run's nudges, from their arrival until the model has them."""

import time
from collections.abc import Collection
from typing import Any

from halfhalt import _hooks
from halfhalt._host.threads import lock
from halfhalt._state.registry import Registry
from halfhalt_protocol.events import Receipt

_MAX_WAITING = 16
_MAX_UNCONFIRMED = 256


class Nudges:
    __slots__ = ("_execution_id", "_registry", "_unconfirmed", "waiting")

    def __init__(self, registry: Registry[Any], execution_id: str) -> None:
        self._registry, self._execution_id = registry, execution_id
        self.waiting: list[str] = []
        self._unconfirmed: dict[str, tuple[str, str]] = {}
        """For each command that was answered `accepted`: its text, and where its last receipt goes."""

    def add(self, text: str, command_id: str, reply: str | None) -> str:
        """Returns the receipt's status. Without `reply`, the sender can take only one receipt. Hold the lock."""
        if text and text not in self.waiting:
            self.waiting = [*self.waiting, text][-_MAX_WAITING:]
        return self.accept(text, command_id, reply)

    def accept(self, text: str, command_id: str, reply: str | None) -> str:
        """As `add`, for a command whose text takes another way to the model."""
        if reply is None or not text:
            return "applied"
        if len(self._unconfirmed) < _MAX_UNCONFIRMED:
            self._unconfirmed[command_id] = text, reply
        return "accepted"

    def take(self) -> list[str]:
        with lock:
            taken, self.waiting = self.waiting, []
        return taken

    def put_back(self, texts: list[str]) -> None:
        with lock:
            self.waiting = list(dict.fromkeys([*texts, *self.waiting]))

    def confirm(self, status: str, texts: Collection[str] | None = None) -> None:
        """Send the last receipt for these texts, or for all."""
        if not self._unconfirmed:
            return
        registry, receipts = self._registry, []
        with lock:
            for id, (text, reply) in list(self._unconfirmed.items()):
                if texts is None or text in texts:
                    del self._unconfirmed[id]
                    if earlier := registry.receipts.get(key := (id, self._execution_id)):
                        registry.receipts[key] = status, earlier[1]
                    receipts.append((reply, receipt_of(id, self._execution_id, status)))
        for reply, receipt in receipts:
            if transport := registry.transport:
                transport.answer(reply, receipt)
            _hooks.run(_hooks.due(receipt))


def receipt_of(id: str, execution_id: str | None, status: str) -> Receipt:
    return Receipt(time=time.time(), mono=time.monotonic(), id=id, status=status, execution_id=execution_id)
