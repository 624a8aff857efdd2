"""Amplifier, with the events of loop-basic."""

from tests.adapters.harnesses.amplifier import Amplifier

harness = Amplifier("basic")
