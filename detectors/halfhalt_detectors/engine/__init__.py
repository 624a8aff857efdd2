"""The engines, which read a log: one for each partition, and one for the fleet."""

from halfhalt_detectors.engine.partition import Engine

__all__ = ["Engine"]
