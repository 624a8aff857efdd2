"""Amplifier, with the events of loop-streaming."""

from tests.adapters.harnesses.amplifier import Amplifier

harness = Amplifier("streaming")
