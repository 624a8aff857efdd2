"""A fleet detector's bounded memory."""

from collections.abc import Callable
from typing import Generic, TypeVar

from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import Quota

V = TypeVar("V")
Held = dict[str, dict[str, V]]
"""By namespace and name. What was put there longest ago comes first."""


class Shelf(Generic[V]):
    """Holds `most` values for one namespace, and twice that in all."""

    def __init__(
        self, journal: Journal, held: Held[V], most: int, count: str, missed: Callable[[V], bool] = lambda _: True
    ) -> None:
        """An eviction adds to the counter `count`, but only if `missed` says that the evicted value mattered."""
        self._journal, self._held, self._most, self._count, self._missed = journal, held, most, count, missed
        self._quota = Quota()
        for namespace, values in held.items():
            self._quota.add(namespace, len(values))

    def get(self, namespace: str, name: str) -> V | None:
        values = self._held.get(namespace)
        return values.get(name) if values else None

    def put(self, namespace: str, name: str, value: V) -> V:
        self.drop(namespace, name)
        if payer := self._quota.payer(namespace, self._most):
            payer = payer if payer in self._held else next(iter(self._held))
            oldest, evicted = next(iter(self._held[payer].items()))
            self.drop(payer, oldest)
            if self._missed(evicted):
                self._journal.exceed(self._count, payer)
        self._held.setdefault(namespace, {})[name] = value
        self._quota.add(namespace, 1)
        return value

    def drop(self, namespace: str, name: str) -> None:
        values = self._held.get(namespace)
        if values and name in values:
            del values[name]
            self._quota.add(namespace, -1)
            if not values:
                del self._held[namespace]

    def expire(self, is_over: Callable[[V], bool], namespace: str | None = None) -> None:
        """Drop values, oldest first, until one is found for which `is_over` is false."""
        for own in [namespace] if namespace else list(self._held):
            while (values := self._held.get(own)) and is_over(values[name := next(iter(values))]):
                self.drop(own, name)
