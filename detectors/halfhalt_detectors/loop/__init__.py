"""Loops: steps that keep bringing nothing new.

`judge` weighs each call, `detector` adds the weights up to a score, and `wording` says what the score stands for.
"""

from halfhalt_detectors.loop.detector import LoopDetector
from halfhalt_detectors.loop.settings import LoopSettings
from halfhalt_detectors.loop.window import LoopWindow

__all__ = ["LoopDetector", "LoopSettings", "LoopWindow"]
