"""Detectors, policy and the engine: log entries in, findings and commands out. No I/O and no clock.

The names here are what a detector of your own needs.
"""

from halfhalt_detectors.detector import Context, Detector, Recovered, Verdicts
from halfhalt_detectors.settings import Duration, Settings

__all__ = ["Context", "Detector", "Duration", "Recovered", "Settings", "Verdicts"]
