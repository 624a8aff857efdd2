"""The policy: one TOML file that says what each detector may do, for whom."""

import re
import tomllib
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from halfhalt_detectors.breaker.settings import NAME as BREAKER
from halfhalt_detectors.breaker.settings import BreakerSettings
from halfhalt_detectors.fleetwide.settings import FLEET_SECTIONS, AcrossRunsSettings
from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import MAX_EXECUTIONS
from halfhalt_detectors.policy.budgets import BUDGET, SHARED, gather_limits, sort_limits, take_multiples
from halfhalt_detectors.policy.prices import read_prices
from halfhalt_detectors.policy.registry import BUILT_IN, Detectors
from halfhalt_detectors.policy.values import BadValue, checked, closest, convert, fields, show
from halfhalt_detectors.settings import Duration, Mode, Settings, Share, at_most
from halfhalt_detectors.spend.prices import own_price
from halfhalt_detectors.spend.table import list_price
from halfhalt_protocol.log import PolicyChanged, Price

T = TypeVar("T", bound=Struct)
S = TypeVar("S", bound=Settings)
Sections = dict[str, dict[str, Any]]

MAX_POLICY_BYTES = 256 * 1024  # its text travels in one message of the log
TOO_LARGE = f"a policy may have {MAX_POLICY_BYTES // 1024} KiB; match many names with one `*` pattern"

_Patterns = str | Annotated[tuple[str, ...], Meta(min_length=1)]


class PolicyError(ValueError):
    """A policy cannot be used. The message names the key and the fix."""


class _Top(Struct):
    version: Literal[1] = 1
    mode: Mode | None = None
    wrap_up: bool | None = None
    holdout: Share | None = None
    max_cancels_per_minute: Annotated[int, Meta(ge=0)] = 60
    max_executions: Annotated[int, Meta(ge=100)] = MAX_EXECUTIONS
    lost_after: Duration = Duration(60)
    prices: Any = {}
    rule: Any = []


class Rule(Struct):
    """What a `[[rule]]` says besides its detectors' sections."""

    namespace: _Patterns = "*"
    agent: _Patterns = "*"
    tool: _Patterns | None = None
    mode: Mode | None = None
    wrap_up: bool | None = None
    holdout: Share | None = None
    kind: Literal["read", "write", "poll", "human"] | None = None

    def matches(self, namespace: str, agent: str, tool: str | None) -> bool:
        return (
            _match(namespace, self.namespace)
            and _match(agent, self.agent)
            and (self.tool is None or (tool is not None and _match(tool, self.tool)))
        )


class Resolved(Struct, frozen=True):
    """The policy for one namespace, agent and tool."""

    settings: dict[str, Settings]
    kind: str | None
    rules: tuple[int, ...] = ()
    """The numbers of the rules that applied, counted from 1."""
    conflicts: tuple[str, ...] = ()
    """Rules that are valid alone but clash together. The detector then only observes, with the top-level settings."""
    breaker: BreakerSettings = BreakerSettings()
    holdout: float = 0.0


class Policy:
    """A checked policy. The top of the file applies to all, and each matching `[[rule]]` overrides what came before."""

    def __init__(self, text: str = "", *, observe: bool = False, detectors: Detectors = BUILT_IN) -> None:
        self.text = text
        self.observe = observe
        self.detectors = detectors
        self._types: dict[str, Any] = {detector.name: detector.settings for detector in detectors}
        self._types |= FLEET_SECTIONS | {BREAKER: BreakerSettings}
        self._per = "run"
        top, sections = self._split(_parse(text), _Top, "")
        if not isinstance(top.rule, list) or not all(isinstance(rule, dict) for rule in top.rule):
            raise PolicyError("each rule begins with [[rule]], in double brackets")
        try:
            self.prices = read_prices(top.prices)
        except BadValue as error:
            raise PolicyError(str(error)) from None
        self.max_cancels_per_minute = top.max_cancels_per_minute
        self.max_executions = top.max_executions
        self.lost_after = top.lost_after
        self.layers: list[tuple[Rule, Sections]] = [
            (Rule(mode=top.mode, wrap_up=top.wrap_up, holdout=top.holdout), sections)
        ]
        """The top of the file, then each rule under its number."""
        self.layers += [self._split(rule, Rule, f"rule {n}: ") for n, rule in enumerate(top.rule, 1)]
        self.shares_budgets = any(key.startswith(SHARED) for _, own in self.layers for key in own.get(BUDGET, ()))
        self.merge = lru_cache(maxsize=1024)(self._merge)
        self.resolve = lru_cache(maxsize=8192)(self._resolve)
        for number in range(len(self.layers)):
            if conflicts := self.merge((number,) if number else ()).conflicts:
                raise PolicyError(f"rule {number}: {conflicts[0]}" if number else conflicts[0])

    def breaker(self, namespace: str, dependency: str) -> BreakerSettings:
        """A breaker holds every agent alike, so rules for some agents do not apply. `tool` matches the dependency."""
        return self.resolve(namespace, "", dependency).breaker

    def section(self, shape: type[S], name: str, namespace: str, agent: str) -> S:
        """The settings of a fleet detector. Those of the root's agent hold for its whole tree."""
        settings = self.resolve(namespace, agent).settings.get(name)
        return settings if isinstance(settings, shape) else shape()

    def sets(self, name: str) -> bool:
        """Whether the file has this section anywhere."""
        return any(name in sections for _, sections in self.layers)

    def price(self, names: tuple[str, ...], now: float) -> Price:
        """The price of a model that has these names. The policy's `[prices]` overrides the built-in table."""
        prices = chain((own_price(self.prices, name) for name in names), (list_price(name, now) for name in names))
        return next(filter(None, prices), ())

    def _split(self, table: dict[str, Any], shape: type[T], where: str) -> tuple[T, Sections]:
        own, sections = {}, {}
        table = _lower_keys(table, where)
        for key, value in table.items():
            if key not in self._types:
                own[key] = value
            elif key == BUDGET:
                sections[key] = self._read_budget(value, where, "agent" in table)
            elif isinstance(value, dict):
                sections[key] = self._check(_lower_keys(value, where), self._types[key], where, f"{key}.")
            else:
                example = f"{key}.enabled = {show(value is not False)}"
                raise PolicyError(f"{where}`{key}` must be a table of settings, as in `{example}`")
        return convert(self._check(own, shape, where, ""), shape), sections

    def _read_budget(self, table: Any, where: str, names_agent: bool) -> dict[str, Any]:
        if not isinstance(table, dict):
            fix = "; write each further budget in a [[rule]] of its own" if isinstance(table, list) else ""
            raise PolicyError(f"{where}`{BUDGET}` must be a table of settings, as in `{BUDGET}.cost = 25.0`{fix}")
        table = _lower_keys(table, where)
        try:
            multiples = take_multiples(table)
            table = self._check(table, self._types[BUDGET], where, f"{BUDGET}.")
            if not where:
                self._per = table.get("per", "run")
            return sort_limits(table, multiples, self._per, names_agent)
        except BadValue as error:
            raise PolicyError(f"{where}{error}") from None

    def _check(self, table: dict[str, Any], shape: type[Struct], where: str, prefix: str) -> dict[str, Any]:
        values = {}
        for key, value in table.items():
            if key not in fields(shape):
                name = show(prefix + key).strip('"')
                raise PolicyError(f"{where}unknown key `{name}`; {self._fix_for(key, shape, prefix)}")
            name, annotation, kind = fields(shape)[key]
            if name == "ladder" and value == []:  # a subclass that has its own default loses the base's bound
                raise PolicyError(f'{where}`{prefix}ladder` must not be empty; ["report"] sends no command')
            try:
                values[name] = checked(value, annotation, kind)
            except BadValue as error:
                raise PolicyError(f"{where}`{prefix}{name}` {error}") from None
        return values

    def _fix_for(self, key: str, shape: type[Struct], prefix: str) -> str:
        here = [*fields(shape), *(() if prefix else self._types)]
        elsewhere = dict.fromkeys(fields(_Top), "it belongs at the top of the file, before the first [table]")
        elsewhere["prices"] = "prices hold for every agent, in a [prices] table outside the rules"
        elsewhere |= dict.fromkeys(fields(Rule), "it belongs in a [[rule]], before its [rule.…] tables")
        for detector, settings in self._types.items():
            hints = {name: f"did you mean `{detector}.{name}`?" for name in fields(settings)}
            elsewhere = hints | elsewhere if detector == BREAKER else elsewhere | hints
        for name in fields(Settings).keys() - fields(_Top).keys():
            elsewhere[name] = f"it belongs to a detector, as in `{next(iter(self._types), 'loop')}.{name}`"
        if key in elsewhere:
            return elsewhere[key]
        if meant := closest(key, here):
            return f"did you mean `{prefix}{meant}`?"
        if meant := closest(key, elsewhere):
            return elsewhere[meant] if meant in elsewhere[meant] else f"if you mean `{meant}`, {elsewhere[meant]}"
        return f"the keys here are {', '.join(here)}" + ("" if prefix else ", and those of detectors that you install")

    def _resolve(self, namespace: str, agent: str, tool: str | None = None) -> Resolved:
        layers = enumerate(self.layers)
        return self.merge(tuple(n for n, (rule, _) in layers if n and rule.matches(namespace, agent, tool)))

    def _merge(self, rules: tuple[int, ...]) -> Resolved:
        merged: Sections = {name: {} for name in self._types}
        kind, holdout, own = None, 0.0, set[str]()
        for number in (0, *rules):
            rule, sections = self.layers[number]
            kind = rule.kind or kind
            holdout = holdout if rule.holdout is None else rule.holdout
            for_all = {key: value for key in ("mode", "wrap_up") if (value := getattr(rule, key)) is not None}
            own.update(sections.get(AcrossRunsSettings.name, ()))
            for name, values in merged.items():
                values |= for_all | (_like_loop(sections, own) if name == AcrossRunsSettings.name else {})
                values |= sections.get(name, {})
        settings, conflicts = {}, []
        for name, values in merged.items():
            try:
                settings[name] = convert(gather_limits(values) if name == BUDGET else values, self._types[name])
            except Exception as error:  # from the Struct's own check of its fields against each other
                conflicts.append(f"`{name}`: {error}")
                settings[name] = replace(self.merge(()).settings[name] if rules else Settings(), mode="observe")
        if self.observe:
            settings = {name: replace(section, mode="observe") for name, section in settings.items()}
        breaker = settings.pop(BREAKER)
        return Resolved(settings, kind, rules, tuple(conflicts), breaker, holdout)


def policy_in(entry: PolicyChanged, detectors: Detectors, journal: Journal) -> Policy:
    try:
        return Policy(entry.text, observe=entry.observe, detectors=detectors)
    except PolicyError as error:
        # Written by a processor with other detectors. Its limits are unknown, so nothing may be enforced.
        journal.skip("policy", error)
        return Policy(observe=True, detectors=detectors)


def _like_loop(sections: Sections, own: set[str]) -> dict[str, Any]:
    """What `across_runs` inherits from `loop`, but for its `own` keys. Whoever restricts one usually means both."""
    loop = sections.get("loop", {})
    inherited: dict[str, Any] = {key: loop[key] for key in ("enabled", "mode") if key in loop}
    if "ladder" in loop:
        rungs = (at_most(loop["ladder"], rung) for rung in AcrossRunsSettings().ladder)
        inherited["ladder"] = tuple(dict.fromkeys(rungs))
    return {key: value for key, value in inherited.items() if key not in own}


def patterns(value: _Patterns) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def _match(name: str, value: _Patterns) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns(value))


def _parse(text: str) -> dict[str, Any]:
    if len(text.encode("utf-8", "replace")) > MAX_POLICY_BYTES:
        raise PolicyError(TOO_LARGE)
    text = text.removeprefix("\ufeff")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise PolicyError("not valid TOML: it is nested too deeply") from None
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        quoted = text.split("\n")[int(line[1]) - 1].strip() if line else text.rstrip().rpartition("\n")[2]
        bare = re.search(r"=\s*\[?\s*(?!true\b|false\b)[\d.]*[^\W\d_]|[“”]", quoted)
        hint = '; words and durations go in plain quotes, as in "30s"' if bare else ""
        raise PolicyError(f"not valid TOML: {str(error)[:200]}: {ascii(quoted[:80])[1:-1]}{hint}") from None


def _lower_keys(table: dict[str, Any], where: str) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in lowered:
            # [[Rule]] and [[rule]] are two lists to TOML, which loses their order.
            raise PolicyError(f"{where}{show(key)} is also written in another letter case; spell it one way")
        lowered[key.lower()] = value
    return lowered
