"""One score for each execution: a step that brings nothing new adds to it, and one that does takes most of it away."""

from halfhalt_detectors.builtin.loop.rules import BY_NAME, DOUBT, NEWS, PROOF, SUSPICION, WAITING, Rule
from halfhalt_detectors.builtin.loop.settings import NUDGE_AT
from halfhalt_detectors.builtin.loop.window import LoopWindow

KEPT_AFTER_NEWS = 0.6
_MOST_AFTER_NEWS = 0.8 * NUDGE_AT
_ONLY_A_NUDGE = 1.2 * NUDGE_AT
_KEPT_WHILE_WAITING = 0.95
PROOFS_TO_STOP = 4
STEPS_TO_STOP = 30


def enter_turn(window: LoopWindow, turn: int) -> None:
    window.turn, window.rule, window.score_before, window.proofs_before = turn, "", window.score, window.proofs


def add(window: LoopWindow, rule: Rule) -> None:
    """Score the turn afresh with one more call. Of a batch, any news decides, and else the heaviest evidence."""
    if earlier := BY_NAME.get(window.rule):
        rule = max(rule, earlier, key=lambda one: (max(one.strength, PROOF), one.weight))
    window.rule, before, strength = rule.name, window.score_before, rule.strength
    unbroken = window.unseen_in < window.turn and strength in (PROOF, SUSPICION)
    window.proofs = window.proofs_before * unbroken + (strength is PROOF)
    if strength >= DOUBT:
        window.news_in = window.turn
    if strength is NEWS or window.turn <= window.meant_until[strength is not PROOF]:
        window.score = min(before * KEPT_AFTER_NEWS, _MOST_AFTER_NEWS)
    elif strength is DOUBT:
        window.score = min(before + rule.weight, _ONLY_A_NUDGE)
    elif strength is WAITING:
        window.score = min(before + rule.weight, max(before * _KEPT_WHILE_WAITING, _ONLY_A_NUDGE))
    else:
        window.score = before + rule.weight


def may_stop(window: LoopWindow) -> bool:
    """However high the score is, a stop needs proof, or a long time with nothing new."""
    strength = BY_NAME[window.rule].strength
    if strength is PROOF and window.proofs >= PROOFS_TO_STOP:
        return True
    return strength in (PROOF, SUSPICION) and window.turn - window.news_in > STEPS_TO_STOP
