"""Loops: steps that keep bringing nothing new.

`features` says in plain terms what a call or a reply was like, the table in `rules` makes evidence of that, `score`
adds the evidence up, and `detector` makes findings of the score.
"""

from halfhalt_detectors.builtin.loop.detector import LoopDetector
from halfhalt_detectors.builtin.loop.settings import LoopSettings
from halfhalt_detectors.builtin.loop.window import LoopWindow

__all__ = ["LoopDetector", "LoopSettings", "LoopWindow"]
