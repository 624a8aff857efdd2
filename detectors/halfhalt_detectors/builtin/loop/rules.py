"""The rules, and their weights. The first that fits a call or a reply decides. docs/detection.md has the same table."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from halfhalt_detectors.builtin.loop.features import LABEL, PARAGRAPH, SENTENCE, Features


class Strength(IntEnum):
    """What evidence may lead to."""

    WAITING = 0
    """A nudge. It is no news, and wears off earlier evidence."""
    SUSPICION = 1
    """A nudge, and a stop after more than 30 steps in a row with nothing new."""
    PROOF = 2
    """A nudge, a block and a stop."""
    DOUBT = 3
    """A nudge. The step may well have been work, so what went before it no longer leads to a stop."""
    NEWS = 4


class Rule(NamedTuple):
    name: str
    strength: Strength
    weight: float
    fits: Callable[[Features], object]


WAITING, SUSPICION, PROOF, DOUBT, NEWS = Strength  # in Python 3.11, several times quicker to look up than members


def _looks(f: Features) -> bool:
    return f.intent in ("read", "search")


def _notes(f: Features) -> bool:
    return f.intent in ("note", "idle")


def _again(f: Features) -> bool:
    return f.known or f.near or f.metered or (f.same_cause and f.same_call)


def _old_listing(f: Features) -> bool:
    return f.lines > 0 and not f.new_lines


def _short_answer(f: Features) -> bool:
    return not (f.called or f.failed or f.lines) and 0 < f.size <= LABEL


def _near_repeat(f: Features) -> bool:
    near = f.near and (not f.terse or f.intent == "run" or _looks(f))
    return not f.changed and (near or (f.metered and (f.lines > 0 or f.size >= SENTENCE)))


def _chain(f: Features) -> bool:
    return f.chained and ((f.renumbered and not (_looks(f) or f.empty)) or (f.lines > 3 and f.new_lines <= 1))


def _drift(f: Features) -> bool:
    if f.recited >= PARAGRAPH:
        return (f.renumbered or f.known_answer) and (f.args_size >= SENTENCE or not f.terse)
    return f.recited > 0 and f.renumbered and f.args_size >= PARAGRAPH


def _same_answer(f: Features) -> bool:
    return f.intent == "search" and (_old_listing(f) or (f.known_answer and (f.empty or not f.terse)))


def _rereading(f: Features) -> bool:
    old = (f.lines > 0 and f.new_lines <= f.lines // 8) or (f.renumbered and f.empty)
    return f.windowed and not f.same_call and old


def _old_words(f: Features) -> bool:
    return (f.known_words and (f.known_form or f.intent == "note")) or (f.recited > 0 and _notes(f))


# fmt: off
RULES = (
    Rule("repeating_reply", PROOF,     2.5,  lambda f: f.repeating),
    Rule("short_answer",    NEWS,      0,    _short_answer),
    # With a pause.
    Rule("hopeless",        SUSPICION, 1,    lambda f: f.waited and f.hopeless and f.same_cause and not f.changed),
    Rule("poll",            WAITING,   0.04, lambda f: f.waited and _again(f) and (f.expects or f.terse)),
    Rule("paced_repeat",    WAITING,   0.15, lambda f: f.waited and _again(f)),
    # The same call with the same outcome, and nothing unseen in between.
    Rule("refused",         SUSPICION, 0,    lambda f: f.refused and not (f.known and f.times > 2)),
    Rule("chance",          NEWS,      0,    lambda f: f.repeat and f.watched and not f.regular),
    Rule("watch",           SUSPICION, 0.35, lambda f: f.repeat and f.watched and not f.recited),
    Rule("not_yet",         SUSPICION, 0.35, lambda f: f.repeat and (f.expects or f.slow) and not f.recited),
    Rule("insisting",       PROOF,     1,    lambda f: f.repeat and (f.failed or f.said_before)),
    Rule("repeat",          PROOF,     0.7,  lambda f: f.repeat),
    # Errors.
    Rule("new_error",       DOUBT,     0.25, lambda f: f.flagged and f.failed and not f.same_cause),
    Rule("still_failing",   SUSPICION, 0.35, lambda f: f.changed and f.same_cause),
    Rule("after_a_change",  SUSPICION, 0,    lambda f: f.changed and f.known and f.called),
    Rule("sweep",           NEWS,      0,    lambda f: f.sweeping and not (f.hopeless or f.near or _old_listing(f))),
    Rule("stubborn",        SUSPICION, 1.7,  lambda f: f.failed and f.known and f.times > 3),
    Rule("same_error",      SUSPICION, 0.7,  lambda f: f.same_cause),
    # Nearly the same.
    Rule("only_talks",      DOUBT,     0.35, lambda f: not f.called and f.lines and f.new_lines <= f.lines // 3),
    Rule("near_repeat",     SUSPICION, 0.35, _near_repeat),
    Rule("relabelled",      DOUBT,     0.35, lambda f: f.near or f.metered or (f.relabelled and not f.terse)),
    Rule("chain",           DOUBT,     0.35, _chain),
    Rule("drift",           SUSPICION, 0.5,  _drift),
    Rule("same_answer",     SUSPICION, 0.2,  _same_answer),
    Rule("rereading",       SUSPICION, 0.2,  _rereading),
    Rule("old_words",       DOUBT,     0.35, _old_words),
    Rule("note",            SUSPICION, 0,    _notes),
    Rule("news",            NEWS,      0,    lambda f: True),
)
# fmt: on
BY_NAME = {rule.name: rule for rule in RULES}


def rule_for(features: Features) -> Rule:
    for rule in RULES:  # the last one fits everything
        if rule.fits(features):
            break
    return rule
