"""Loops: steps that keep bringing nothing new.

`judge` weighs each call, `score` adds the weights up, and `detector` makes findings of the score.
"""

from halfhalt_detectors.builtin.loop.detector import LoopDetector
from halfhalt_detectors.builtin.loop.settings import LoopSettings
from halfhalt_detectors.builtin.loop.window import LoopWindow

__all__ = ["LoopDetector", "LoopSettings", "LoopWindow"]
