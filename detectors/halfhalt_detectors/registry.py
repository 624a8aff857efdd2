"""Which detectors there are."""

from typing import Any

from halfhalt_detectors.budget import BudgetDetector
from halfhalt_detectors.detector import Detector
from halfhalt_detectors.loop import LoopDetector
from halfhalt_detectors.retry_storm import RetryStormDetector
from halfhalt_detectors.stall import StallDetector

Detectors = tuple[Detector[Any, Any], ...]

BUILT_IN: Detectors = (LoopDetector(), StallDetector(), RetryStormDetector(), BudgetDetector())


def installed() -> Detectors:
    """The built-in detectors, and those that installed packages offer under `halfhalt.detectors`."""
    from importlib.metadata import entry_points  # slow to import, and most agents never need it

    return BUILT_IN + tuple(point.load()() for point in sorted(entry_points(group="halfhalt.detectors")))
