"""One score for each execution: a step that brings nothing new adds to it, and one that does shrinks it."""

from halfhalt_detectors.builtin.loop.judge import CHANGE, NEWS, NOTHING, WRITE, Judgement
from halfhalt_detectors.builtin.loop.window import LoopWindow

KEPT_AFTER_NEWS = 0.6
_KEPT_AFTER_WRITE = 0.8
_MOST_KEPT = 0.95
_WASTE_SMOOTHING = 0.15
_KEPT_WHILE_WAITING = 0.95


def enter_turn(window: LoopWindow, turn: int) -> None:
    if turn > window.turn:
        added = min(max(window.score - window.score_before, 0.0), 1.0)
        window.waste += (added - window.waste) * _WASTE_SMOOTHING
        window.turn, window.score_before, window.struck_to, window.floor = turn, window.score, None, 0.0


def add(window: LoopWindow, judgement: Judgement) -> bool:
    """Score the turn afresh with one more call, and return whether it counts against the agent.

    A turn is one strike at most, and none if any of its calls brought news.
    """
    before, turn = window.score_before, window.turn
    if judgement is NEWS:
        window.news_in = turn
    elif judgement is CHANGE:
        window.news_in = window.changed_in = turn
    elif judgement is WRITE:
        window.news_in = window.changed_in = window.wrote_in = turn
        window.failing = {tool: strikes * _KEPT_AFTER_WRITE for tool, strikes in window.failing.items()}
        window.suspects.clear()
    elif judgement is not NOTHING:
        # Waiting wears off an earlier score, so that stray strikes in a long wait do not add up.
        kept = _KEPT_WHILE_WAITING if judgement.kind == "poll" else 1.0
        struck_to = min(before + judgement.strike, max(judgement.ceiling, before * kept))
        window.struck_to = max(window.struck_to or 0.0, struck_to)
        window.floor = max(window.floor, judgement.floor)

    if window.news_in == turn:
        floor = 0.0 if window.changed_in == turn else window.floor
        # One piece of news says less for a run that has been wasting most of its steps.
        window.score = max(before * min(KEPT_AFTER_NEWS + window.waste, _MOST_KEPT), floor)
        return floor > 0
    if window.struck_to is None:
        return False
    window.score = max(window.struck_to, window.floor)
    return True
