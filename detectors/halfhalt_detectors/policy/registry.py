"""Finds the built-in and the installed detectors."""

import re
from typing import Any

from msgspec import Struct

from halfhalt_detectors.breaker.settings import NAME as BREAKER
from halfhalt_detectors.builtin.budget import BudgetDetector
from halfhalt_detectors.builtin.loop import LoopDetector
from halfhalt_detectors.builtin.retry_storm import RetryStormDetector
from halfhalt_detectors.builtin.stall import StallDetector
from halfhalt_detectors.detector import Detector
from halfhalt_detectors.fleetwide.settings import AcrossRunsSettings, UsualLengthSettings
from halfhalt_detectors.settings import Settings
from halfhalt_protocol.events import Event

Detectors = tuple[Detector[Any, Any], ...]

BUILT_IN: Detectors = (LoopDetector(), StallDetector(), RetryStormDetector(), BudgetDetector())

_GROUP = "halfhalt.detectors"
# A detector's name is a key of the policy, beside these.
_KEYS = ("version", "mode", "wrap_up", "holdout", "max_cancels_per_minute", "max_executions", "lost_after", "rule")
RESERVED = (
    *_KEYS,
    "namespace",
    "agent",
    "tool",
    "kind",
    "prices",
    BREAKER,
    AcrossRunsSettings.name,
    UsualLengthSettings.name,
)


class DetectorError(ValueError):
    """An installed detector cannot be used."""


def installed() -> Detectors:
    """The built-in detectors, and those that installed packages offer under `halfhalt.detectors`."""
    from importlib.metadata import entry_points  # slow to import, and most agents never need it

    detectors = list(BUILT_IN)
    owners = dict.fromkeys([*RESERVED, *(detector.name for detector in BUILT_IN)], "halfhalt")
    for point in sorted(entry_points(group=_GROUP), key=lambda point: (point.name, point.value)):
        package = point.dist.name if point.dist else point.module
        try:
            detector = _checked(point.load()())
            if detector.name in owners:
                raise DetectorError(f"the name `{detector.name}` is taken by {owners[detector.name]}")
        except Exception as error:
            cause = error if isinstance(error, DetectorError) else f"{type(error).__name__}: {error}"
            raise DetectorError(
                f"the detector {point.value} cannot be used: {cause}. Mend or uninstall the package {package}"
            ) from error
        owners[detector.name] = f"the package {package}"
        detectors.append(detector)
    return tuple(detectors)


def _checked(detector: object) -> Detector[Any, Any]:
    if not isinstance(detector, Detector):
        raise DetectorError("it is not a subclass of halfhalt_detectors.Detector")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", str(getattr(detector, "name", ""))):
        raise DetectorError("it needs a `name` of lower-case letters, digits and '_'")
    events = getattr(detector, "events", None)
    if not (isinstance(events, tuple) and events and all(_is_subclass(kind, Event) for kind in events)):
        raise DetectorError("`events` must be a tuple of event classes")
    for name, base in (("settings", Settings), ("window", Struct)):
        shape: Any = getattr(detector, name, None)
        if not _is_subclass(shape, base):
            raise DetectorError(f"`{name}` must be a subclass of {base.__name__}")
        try:
            shape()
        except TypeError as error:
            raise DetectorError(f"every field of `{name}` needs a default ({error})") from None
    return detector


def _is_subclass(value: object, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)
