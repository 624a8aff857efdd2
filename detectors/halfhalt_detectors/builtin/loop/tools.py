"""What a tool's name, and a call's arguments, say of the way it is used."""

from functools import lru_cache
from typing import NamedTuple

from halfhalt_detectors.runs.state import OpenCall
from halfhalt_protocol.content.intent import intent_of_name, name_words

_STREAMS = "next pop take receive dequeue claim scroll more consume generate new naechste siguiente"
_CHANCE = "random roll flip dice"
_MOTIONS = "press key keypress scroll swipe undo forward"
_LABELLED = "request requests trace traces span spans"
_HAND_OFFS = "handoff handover hand transfer"
_RUNS = "run test tests build exec execute"
_CHECKS = "check verify validate exists is has can"
_DELEGATES = "delegate spawn subagent agent"


class Traits(NamedTuple):
    streams: bool
    """It takes or makes one more thing each time."""
    chance: bool
    moves: bool
    """It acts on a screen, and only a later look shows the effect."""
    labelled: bool
    """It is about requests or traces, so that their ids are its targets."""
    hands_off: bool
    delegates: bool
    runs: bool
    checks: bool
    """It asks whether something is so, and "no" is an answer."""


@lru_cache(maxsize=1024)
def traits_of(tool_name: str) -> Traits:
    said = name_words(tool_name)
    kinds = (_STREAMS, _CHANCE, _MOTIONS, _LABELLED, _HAND_OFFS, _DELEGATES, _RUNS, _CHECKS)
    return Traits._make(not set(said).isdisjoint(words.split()) for words in kinds)


def intent_of(call: OpenCall) -> str | None:
    """What the author says counts most, then the command, then the tool's name."""
    if call.kind in ("poll", "write"):
        return call.kind
    intent = intent_of_name(call.tool_name)
    if call.args.intent and (call.args.intent != "run" or not intent):
        intent = call.args.intent
    if call.args.query and intent in (None, "read"):
        intent = "search"
    return "read" if call.kind == "read" and intent != "search" else intent
