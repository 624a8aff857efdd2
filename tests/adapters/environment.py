"""CAMEL cannot share an environment with the other frameworks, so each of the two runs its own part of the suite."""

import importlib.util
from pathlib import Path

ROOT = Path(__file__).parents[2]
WITH_CAMEL = importlib.util.find_spec("camel") is not None


def belongs_here(name):
    """For the name of a test module, harness, example or extra."""
    return ("camel" in name) == WITH_CAMEL
