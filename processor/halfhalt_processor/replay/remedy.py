"""Finds the narrowest policy rule under which a run would have been left alone, by replaying it under each candidate.

A rule for a tool is narrower than one for the whole agent, and a higher limit is narrower than turning a detector off.
But a run that was blocked or stopped does not show how far it would have gone. For such a run, turning the detector off
for the tool is tried before guessing at a limit. A budget is only ever raised, and never turned off.
"""

import glob
import json
import math
import time
import tomllib
from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import tomlkit
from msgspec import Struct

from halfhalt_detectors.builtin.budget import BudgetSettings
from halfhalt_detectors.fleetwide.settings import AcrossRunsSettings, UsualLengthSettings
from halfhalt_detectors.policy import Policy, PolicyError, Sections
from halfhalt_detectors.policy.budgets import BUDGET
from halfhalt_detectors.settings import Duration, Settings, Share
from halfhalt_detectors.spend import blind
from halfhalt_processor.replay.exported import ExportedTree
from halfhalt_processor.replay.judge import judge
from halfhalt_processor.replay.player import Moment, Verdict
from halfhalt_processor.replay.run import Run
from halfhalt_protocol.commands import STOPS
from halfhalt_protocol.findings import Finding

_FACTORS = [1.1**power for power in range(1, 73)]  # up to a thousand times
_MAX_CHANGES = 16
_RUNG_GAP = 2.0
_HOLDS_BACK = ("block", "throttle", "interrupt", "pause", *STOPS)
_NOT_ALARMS = ("lost", *blind.KINDS)
_RAISE_IT = (
    "No rule is proposed for `budget`. A replay of one run cannot try a budget that is shared or is a multiple of the "
    "usual, so raise that limit where the policy sets it."
)


class Remedy(Struct, kw_only=True):
    rule: str | None
    """TOML for the end of the policy. None if no rule could be checked."""
    notes: list[str]


class _Scope(NamedTuple):
    agent: str
    tools: tuple[str, ...] = ()


_Rules = dict[_Scope, Sections]


def is_alarm(finding: Finding) -> bool:
    """Whether the finding accuses the run, unlike a report of a lost process or of a budget that cannot count."""
    return finding.kind not in _NOT_ALARMS


def find_remedy(tree: ExportedTree, policy: Policy, accused: Collection[Finding], seconds: float = 60.0) -> Remedy:
    """`accused` are the false alarms. After `seconds` it gives up looking for limits, and turns detectors off."""
    search = _Search(tree, policy, accused, time.monotonic() + seconds)
    alarms = search.alarms({})
    notes: list[str] = []
    rules: _Rules = {}
    for name in sorted({one.detector for one in accused} - {one.detector for one in alarms}):
        if setting := search.against_other_runs(name):
            rules.setdefault(_Scope(tree.agent), {})[name] = setting
            notes.append(f"`{name}` compares a run with others, so its setting could not be tried in a replay.")
        elif name == BUDGET and search.budget_rests_on_other_runs():
            notes.append(_RAISE_IT)
        else:
            notes.append(
                f"In a replay under this policy, `{name}` finds nothing in the run. Has the policy changed since?"
            )
    for _ in range(_MAX_CHANGES):
        if not alarms:
            break
        if changed := search.silence(alarms[0], rules):
            rules = changed
        elif alarms[0].detector == BUDGET and search.budget_rests_on_other_runs():
            search.drop(BUDGET)
            notes.append(_RAISE_IT)
        else:
            break
        alarms = search.alarms(rules)
    if alarms:
        return Remedy(rule=None, notes=[*notes, f"No rule was found that keeps `{alarms[0].detector}` from this run."])
    if not rules:
        return Remedy(rule=None, notes=notes)
    if search.unfinished and any("enabled" not in values for one in rules.values() for values in one.values()):
        why = "is still open" if tree.status == "open" else "was held back"
        notes.append(f"The run {why}, so these limits cover only what it has done. It may need higher ones.")
    if others := {one.finding.detector for one in search.replay(rules) if one.command}:
        notes.append(f"With this rule, `{'` and `'.join(sorted(others))}` would still step in.")
    return Remedy(rule=_text(tree.namespace, rules), notes=notes)


class _Search:
    def __init__(self, tree: ExportedTree, policy: Policy, accused: Collection[Finding], deadline: float) -> None:
        self._tree, self._policy, self._deadline = tree, policy, deadline
        self._accused = {(one.detector, one.execution_id) for one in accused}
        self._document = tomllib.loads(policy.text.removeprefix("\ufeff"))
        self.unfinished = tree.status == "open" or any(one.action in _HOLDS_BACK for one in tree.sent)

    def replay(self, rules: _Rules) -> list[Moment]:
        return self._judge(rules).moments

    def alarms(self, rules: _Rules) -> list[Finding]:
        found = (moment.finding for moment in self.replay(rules))
        return [one for one in found if is_alarm(one) and (one.detector, one.execution_id) in self._accused]

    def drop(self, detector: str) -> None:
        self._accused = {one for one in self._accused if one[0] != detector}

    def budget_rests_on_other_runs(self) -> bool:
        settings = self._policy.section(BudgetSettings, BUDGET, self._tree.namespace, self._tree.agent)
        return bool(settings.shared or settings.multiples)

    def against_other_runs(self, detector: str) -> dict[str, Any] | None:
        """A setting that spares the run whatever the other runs did, unless the policy has one already."""
        settings = self._policy.resolve(self._tree.namespace, self._tree.agent).settings.get(detector)
        if isinstance(settings, AcrossRunsSettings) and settings.enabled:
            return {"enabled": False}
        if isinstance(settings, UsualLengthSettings) and settings.enabled:
            steps = self._judge({}).total.steps
            return {"at_least": _raised(steps, _FACTORS[0])} if steps >= settings.at_least else None
        return None

    def silence(self, alarm: Finding, rules: _Rules) -> _Rules | None:
        """`rules` with the narrowest change after which this alarm is gone."""
        per_tree = any(one.per_tree for one in self._policy.detectors if one.name == alarm.detector)
        tools = tuple(sorted({alarm.tool_name or "", *(call.tool_name for call in alarm.evidence)} - {""}))
        tool = [_Scope(alarm.agent, tools)] if tools and not per_tree else []
        agent = [_Scope(name) for name in dict.fromkeys((self._tree.agent if per_tree else alarm.agent, alarm.agent))]
        ways = [(self._raise, tool), (self._turn_off, tool), (self._raise, agent), (self._turn_off, agent)]
        for change, scopes in ways[1:] if self.unfinished else ways:
            for scope in scopes:
                if changed := change(alarm, scope, rules):
                    return changed
        return None

    def _judge(self, rules: _Rules) -> Verdict:
        return judge(Run(id=self._tree.id, agent=self._tree.agent, exported=self._tree), self._with(rules))

    def _turn_off(self, alarm: Finding, scope: _Scope, rules: _Rules) -> _Rules | None:
        if alarm.detector == BUDGET:
            return None
        changed = rules | {scope: rules.get(scope, {}) | {alarm.detector: {"enabled": False}}}
        return changed if self._is_gone(alarm, changed) else None

    def _raise(self, alarm: Finding, scope: _Scope, rules: _Rules) -> _Rules | None:
        resolved = self._with(rules).resolve(self._tree.namespace, scope.agent, next(iter(scope.tools), None))
        settings, top = resolved.settings[alarm.detector], self._policy.merge(()).settings[alarm.detector]
        own = rules.get(scope, {}).get(alarm.detector, {})
        if settings.ladder != top.ladder:  # it comes from a wider rule, and each rule must be valid by itself
            own = own | {"ladder": list(settings.ladder)}
        if self._policy.layers[0][1].get(alarm.detector, {}).get("per", "run") != "run":  # or the rule would inherit it
            own = own | {"per": "run"}
        for name, limit in _limits(settings, alarm):
            if time.monotonic() > self._deadline:
                break
            values = {str(value): value for value in (_raised(limit, factor) for factor in _FACTORS)}.values()
            tries = [rules | {scope: rules.get(scope, {}) | {alarm.detector: own | {name: one}}} for one in values]
            tries = tries[: bisect_left(tries, True, key=lambda one: not self._is_valid(one))]
            if tries and self._is_gone(alarm, tries[-1]):
                return tries[bisect_left(tries, True, hi=len(tries) - 1, key=lambda one: self._is_gone(alarm, one))]
        return None

    def _is_gone(self, alarm: Finding, rules: _Rules) -> bool:
        def likeness(one: Finding) -> object:
            return one.detector, one.agent, one.kind, one.severity, one.tool_name

        return likeness(alarm) not in map(likeness, self.alarms(rules))

    def _is_valid(self, rules: _Rules) -> bool:
        try:
            self._with(rules)
        except PolicyError:
            return False
        return True

    def _with(self, rules: _Rules) -> Policy:
        """From the very text that is proposed. It is joined as data, since a policy may list its rules inline."""
        if not rules:
            return self._policy
        key = next((key for key in self._document if key.lower() == "rule"), "rule")
        added = tomllib.loads(_text(self._tree.namespace, rules))["rule"]
        document = self._document | {key: [*self._document.get(key, []), *added]}
        return Policy(tomlkit.dumps(document), detectors=self._policy.detectors)


def _limits(settings: Settings, alarm: Finding) -> list[tuple[str, Any]]:
    """A detector's own numbers, the likeliest first. So this works for detectors that we do not know, too."""
    own = [
        (name, getattr(settings, name)) for name in settings.__struct_fields__ if name not in Settings.__struct_fields__
    ]
    numbers = [(name, value) for name, value in own if value != () and all(map(_is_limit, _each(value)))]
    return sorted(numbers, key=lambda one: (one[0] != alarm.kind, alarm.threshold not in _each(one[1])))


def _each(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _is_limit(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool | Share)


def _raised(limit: Any, factor: float) -> Any:
    if isinstance(limit, tuple):  # a rung each: the later ones move only as far as they must
        raised = [_round_up(limit[0] * factor)]
        for before, own in pairwise(limit):
            raised.append(max(own, round(raised[-1] + min(own - before, _RUNG_GAP), 6)))
        return raised
    if isinstance(limit, int):
        return math.ceil(_round_up(max(limit, 1) * factor))
    value = _round_up((limit or 0.01) * factor)
    if isinstance(limit, Duration):
        return f"{math.ceil(value / 60)}m" if value > 300 else f"{value:g}s"
    return value


def _round_up(value: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / unit - 1e-9) * unit:.2g}")


def _text(namespace: str, rules: _Rules) -> str:
    """The wider first, since a later rule overrides. Those that differ only in their tools become one."""
    tools: dict[tuple[str, bool, tuple[str, ...]], list[str]] = {}
    for scope, sections in sorted(rules.items(), key=lambda rule: bool(rule[0].tools)):
        tools.setdefault((scope.agent, bool(scope.tools), tuple(_settings(sections))), []).extend(scope.tools)
    blocks = []
    for (agent, _, settings), names in tools.items():
        patterns = sorted({glob.escape(name) for name in names})
        lines = ["[[rule]]", f"namespace = {_toml(namespace)}", f"agent = {_toml(glob.escape(agent))}"]
        lines += [f"tool = {_toml(patterns if patterns[1:] else patterns[0])}"] if patterns else []
        blocks.append("\n".join([*lines, *settings]) + "\n")
    return "\n".join(blocks)


def _settings(sections: Sections) -> Iterator[str]:
    for detector, values in sections.items():
        for name, value in values.items():
            yield f"{detector}.{name} = {_toml(value)}"


def _toml(value: object) -> str:
    """Names are the agents' own, so whatever is not printable is escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(one if one.isprintable() else f"\\U{ord(one):08x}" for one in text)
