"""What a valid policy says that its author is unlikely to mean."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import combinations

from halfhalt_detectors.breaker.settings import NAME as BREAKER
from halfhalt_detectors.builtin.budget import BudgetSettings
from halfhalt_detectors.fleetwide.settings import FLEET_SECTIONS
from halfhalt_detectors.policy import Policy, Resolved, Rule, Sections, patterns
from halfhalt_detectors.policy.budgets import BUDGET, SHARED
from halfhalt_detectors.policy.values import show
from halfhalt_protocol.log import Amounts

_MAX_PAIRED_RULES = 100
_LOWEST_PRICE = 0.001
_WILDCARDS = frozenset("*?[")


def lint(policy: Policy) -> list[str]:
    rules = range(1, len(policy.layers))
    found = list(_of_settings(policy.merge(())))
    alone = {number: list(_of_settings(policy.merge((number,)))) for number in rules}
    everywhere = set(found)
    found += [*_of_prices(policy), *_of_budget(policy, 0)]
    for number in rules:
        problems = [*_of_rule(policy, *policy.layers[number]), *_of_budget(policy, number)]
        problems += [problem for problem in alone[number] if problem not in everywhere]
        found += [f"rule {number}: {problem}" for problem in problems]
    for early, late in combinations(rules[:_MAX_PAIRED_RULES], 2):
        (first, first_sections), (second, second_sections) = policy.layers[early], policy.layers[late]
        if _overlap(first, second):
            found += [
                f"rules {early} and {late} together: {problem}"
                for problem in _of_settings(policy.merge((early, late)))
                if problem not in alone[early] + alone[late]
            ]
            keys = _keys(policy, first, first_sections)
            if keys and _covers(second, first) and keys <= _keys(policy, second, second_sections):
                found.append(f"rule {early} has no effect, since rule {late} overrides it; put the wider rule first")
    return found


def _of_rule(policy: Policy, rule: Rule, sections: Sections) -> Iterator[str]:
    if not _keys(policy, rule, sections):
        yield "it sets nothing; a rule's tables are written [rule.loop], since [loop] holds for every agent"
    if rule.kind and rule.tool is None:
        yield '`kind` has no `tool`, so it holds for every tool; if you mean that, add tool = "*"'
    if BREAKER in sections and "*" not in patterns(rule.agent):
        yield f"`{BREAKER}` holds every agent alike, so it has no effect in a rule with `agent`"
    if rule.holdout is not None and rule.tool is not None:
        yield "`holdout` is for whole runs, so it has no effect in a rule with `tool`"
    for name in (*(detector.name for detector in policy.detectors if detector.per_tree), *FLEET_SECTIONS):
        if rule.tool is not None and name in sections:
            yield f"`{name}` is for whole runs, so it has no effect in a rule with `tool`"


def _of_prices(policy: Policy) -> Iterator[str]:
    for model, (rates, *_) in policy.prices.items():
        if 0 < max(rates.input, rates.output) < _LOWEST_PRICE:
            yield f"the price of {show(model)} looks like that of one token; give dollars per million tokens"


def _of_budget(policy: Policy, number: int) -> Iterator[str]:
    """`number` is a rule's, or 0 for the top of the file."""
    tables = [sections.get(BUDGET, {}) for _, sections in policy.layers]
    own, top = tables[number], tables[0]
    shared = [key.partition(".")[2] for key in own if key.startswith(SHARED)]
    per = own.get("per", top.get("per", "run"))
    inherited = not number and any(key.startswith(SHARED) for table in tables if "per" not in table for key in table)
    if own.get("per", "run") != "run" and not (shared or inherited):
        yield "`budget.per` has no effect: it is for the `steps`, `tokens`, `cost` and `time` in its own table"
    for kind in shared if "per" not in own else ():
        if not any(key.endswith(f".{kind}") for key in top):
            yield f'`budget.{kind}` takes per = "{per}" from the top of the file; give the rule its own `budget.per`'
    for key in ("depth", "fan_out"):
        if key in own and own.get("per", "run") != "run":
            yield f"`budget.{key}` is always for one run, whatever `per` says; put it in a table without `per`"
    limits = (*Amounts._fields, "depth", "fan_out")
    if "nudge_at" in own and not any(key.endswith(limits) for table in tables for key in table):
        yield "`budget.nudge_at` has no effect, since no budget has a limit"


def _of_settings(resolved: Resolved) -> Iterator[str]:
    for conflict in resolved.conflicts:
        yield f"{conflict}; the detector will only observe there"
    for name, settings in resolved.settings.items():
        if "cancel" in settings.ladder[:-1]:
            yield f"`{name}.ladder` goes on after `cancel`, which is final"
        if "wrap_up" in settings.ladder[:-1] and settings.ladder[-2:] != ("wrap_up", "cancel"):
            yield f"`{name}.ladder` goes on after `wrap_up`, which ends the run"
        if isinstance(settings, BudgetSettings):
            yield from _of_limits(settings)


def _of_limits(budget: BudgetSettings) -> Iterator[str]:
    for kind, times in budget.multiples.items():
        if times < 1:
            yield f'`budget.{kind}` is "{times:g}x" of the longest usual run, so it would stop usual runs'
    for kind, limit in budget.shared.get("agent", {}).items():
        if limit > budget.shared.get("namespace", {}).get(kind, limit):
            yield f"an agent's `budget.{kind}` for a day is above its whole namespace's, which holds too"


def _keys(policy: Policy, rule: Rule, sections: Sections) -> set[tuple[str, str]]:
    keys = {(name, key) for name, section in sections.items() for key in section}
    keys |= {(name, "mode") for name in (BREAKER, *policy.merge(()).settings) if rule.mode}
    keys |= {(name, "wrap_up") for name in policy.merge(()).settings if rule.wrap_up is not None}
    return keys | {("", key) for key in ("kind", "holdout") if getattr(rule, key) is not None}


def _matchers(rule: Rule) -> list[tuple[str, ...]]:
    return [patterns(rule.namespace), patterns(rule.agent), patterns("*" if rule.tool is None else rule.tool)]


def _overlap(one: Rule, other: Rule) -> bool:
    """Errs towards yes where both have wildcards."""
    return all(
        any(
            fnmatchcase(a, b) or fnmatchcase(b, a) or (_WILDCARDS & set(a) and _WILDCARDS & set(b))
            for a in ours
            for b in theirs
        )
        for ours, theirs in zip(_matchers(one), _matchers(other), strict=True)
    )


def _covers(wide: Rule, narrow: Rule) -> bool:
    """Errs towards no."""
    return (wide.tool is None or narrow.tool is not None) and all(
        any(b in ("*", a) or (not _WILDCARDS & set(a) and fnmatchcase(a, b)) for b in wider)
        for narrower, wider in zip(_matchers(narrow), _matchers(wide), strict=True)
        for a in narrower
    )
