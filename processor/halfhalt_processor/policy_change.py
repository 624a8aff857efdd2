"""What it means to replace one policy by another."""

import tomllib

from halfhalt_detectors.breaker.settings import NAME as BREAKER
from halfhalt_detectors.fleetwide.settings import AcrossRunsSettings
from halfhalt_detectors.policy import Policy, PolicyError, patterns

_UNSET = "unset"


def check_replacement(old: Policy, new: Policy) -> None:
    """Raises PolicyError for a file that has lost its content, which would otherwise mean "enforce everything"."""
    if _is_empty(new) and not _is_empty(old):
        raise PolicyError('the file is empty, or has only comments; to enforce the defaults, write mode = "enforce"')


def mode_changes(old: Policy, new: Policy) -> list[str]:
    """Each change in what may be enforced, such as "loop: observe -> enforce"."""
    before, after = _top_modes(old), _top_modes(new)
    if len(set(before.values())) == len(set(after.values())) == 1:
        before, after = ({"all detectors": modes[BREAKER]} for modes in (before, after))
    changes = _differences(before, after)
    if not (old.observe and new.observe):
        before, after = _rule_modes(old), _rule_modes(new)
        changes += _differences(before, after)
        if [key for key in before if key in after] != [key for key in after if key in before]:
            changes.append("rules that set a mode are in another order")
    return changes


def mode_of(policy: Policy) -> str:
    """In a word, leaving the rules aside."""
    modes = set(_top_modes(policy).values()) - {"off"}
    return "mixed" if len(modes) > 1 else min(modes, default="off")


def _is_empty(policy: Policy) -> bool:
    return not tomllib.loads(policy.text.removeprefix("\ufeff"))


def _differences(before: dict[str, str], after: dict[str, str]) -> list[str]:
    pairs = {key: (before.get(key, _UNSET), after.get(key, _UNSET)) for key in before | after}
    return [f"{key}: {was} -> {now}" for key, (was, now) in pairs.items() if was != now]


def _top_modes(policy: Policy) -> dict[str, str]:
    top = policy.merge(())
    modes = {name: one.mode if one.enabled else "off" for name, one in (top.settings | {BREAKER: top.breaker}).items()}
    if not policy.sets(AcrossRunsSettings.name):  # it follows `loop`
        del modes[AcrossRunsSettings.name]
    return modes


def _rule_modes(policy: Policy) -> dict[str, str]:
    """What the rules say, in their order, and not what comes of it: that depends on names that only agents know."""
    said: dict[str, str] = {}
    for rule, sections in policy.layers[1:]:
        matchers = {"namespace": rule.namespace, "agent": rule.agent, "tool": rule.tool}
        whom = " ".join(f"{key} {','.join(patterns(one))}" for key, one in matchers.items() if one and one != "*")
        values = {"mode": rule.mode}
        values |= {f"{name}.{key}": one.get(key) for name, one in sections.items() for key in ("mode", "enabled")}
        for key, value in values.items():
            if value is not None:
                said.pop(name := f"{key} for {whom or 'all'}", None)
                said[name] = str(value).lower()
    return said
