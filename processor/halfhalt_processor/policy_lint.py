"""What a valid policy says that its author is unlikely to mean."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import combinations

from halfhalt_detectors.breaker.settings import NAME as BREAKER
from halfhalt_detectors.policy import Policy, Resolved, Rule, Sections, patterns

_MAX_PAIRED_RULES = 100
_WILDCARDS = frozenset("*?[")


def lint(policy: Policy) -> list[str]:
    rules = range(1, len(policy.layers))
    found = list(_of_settings(policy.merge(())))
    alone = {number: list(_of_settings(policy.merge((number,)))) for number in rules}
    everywhere = set(found)
    for number in rules:
        problems = [*_of_rule(policy, *policy.layers[number]), *(p for p in alone[number] if p not in everywhere)]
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
    for detector in policy.detectors:
        if detector.per_tree and rule.tool is not None and detector.name in sections:
            yield f"`{detector.name}` is for whole runs, so it has no effect in a rule with `tool`"


def _of_settings(resolved: Resolved) -> Iterator[str]:
    for conflict in resolved.conflicts:
        yield f"{conflict}; the detector will only observe there"
    for name, settings in resolved.settings.items():
        if "cancel" in settings.ladder[:-1]:
            yield f"`{name}.ladder` goes on after `cancel`, which is final"
        if "wrap_up" in settings.ladder[:-1] and settings.ladder[-2:] != ("wrap_up", "cancel"):
            yield f"`{name}.ladder` goes on after `wrap_up`, which ends the run"


def _keys(policy: Policy, rule: Rule, sections: Sections) -> set[tuple[str, str]]:
    keys = {(name, key) for name, section in sections.items() for key in section}
    keys |= {(name, "mode") for name in (BREAKER, *(detector.name for detector in policy.detectors)) if rule.mode}
    keys |= {(detector.name, "wrap_up") for detector in policy.detectors if rule.wrap_up is not None}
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
