"""Which detectors see an event, and with which settings."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from halfhalt_detectors.detector import Detector
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.policy.registry import Detectors
from halfhalt_detectors.settings import Settings
from halfhalt_protocol.events import Event

Watchers = list[tuple[Detector[Any, Any], Settings]]
Watching = Callable[[type[Event], str, str, str, str | None], tuple[str | None, Watchers]]


def watching(detectors: Detectors, policy: Policy) -> Watching:
    """A function that gives the tool's kind by the policy, and the watchers. It is asked for every event."""

    @lru_cache(maxsize=2048)
    def find(
        event: type[Event], namespace: str, root: str, agent: str, tool: str | None
    ) -> tuple[str | None, Watchers]:
        own, trees = policy.resolve(namespace, agent, tool), policy.resolve(namespace, root)
        every = [(one, (trees if one.per_tree else own).settings[one.name]) for one in detectors]
        return own.kind, [
            (one, settings) for one, settings in every if issubclass(event, one.events) and settings.active
        ]

    return find
