"""The policy: one TOML file that says what each detector may do, for whom."""

import difflib
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from halfhalt_detectors.registry import BUILT_IN, Detectors
from halfhalt_detectors.settings import Duration, Mode, Settings

T = TypeVar("T", bound=Struct)

MAX_POLICY_BYTES = 256 * 1024  # its text travels in one message of the log


class PolicyError(ValueError):
    """A policy cannot be used. The message names the key and the fix."""


class _Top(Struct):
    version: Literal[1] = 1
    mode: Mode | None = None
    max_cancels_per_minute: Annotated[int, Meta(ge=0)] = 60
    lost_after: Duration = Duration(60)
    rule: list[dict[str, Any]] = []


class _Rule(Struct):
    namespace: str = "*"
    agent: str = "*"
    tool: str | None = None
    mode: Mode | None = None
    kind: Literal["read", "write", "poll", "human"] | None = None


class Resolved(Struct, frozen=True):
    """The policy for one namespace, agent and tool."""

    settings: dict[str, Settings]
    kind: str | None


class Policy:
    """A checked policy. The top of the file applies to all, and each matching `[[rule]]` overrides what came before."""

    def __init__(self, text: str = "", *, observe: bool = False, detectors: Detectors = BUILT_IN) -> None:
        self.text = text
        self.observe = observe
        self.detectors = detectors
        self._types: dict[str, type[Settings]] = {detector.name: detector.settings for detector in detectors}
        try:
            table = tomllib.loads(text.removeprefix("\ufeff"))
        except tomllib.TOMLDecodeError as error:
            raise PolicyError(f"not valid TOML: {error}") from None
        top, sections = self._split(table, _Top, "")
        self.max_cancels_per_minute = top.max_cancels_per_minute
        self.lost_after = top.lost_after
        self._layers = [(_Rule(mode=top.mode), sections)]
        self._layers += [self._split(rule, _Rule, f"rule {n}: ") for n, rule in enumerate(top.rule, 1)]
        self._merge = lru_cache(maxsize=1024)(self._merge_layers)
        self.resolve = lru_cache(maxsize=8192)(self._resolve)
        for number in range(len(self._layers)):
            self._merge((0, number))

    def _split(self, table: dict[str, Any], shape: type[T], where: str) -> tuple[T, dict[str, dict[str, Any]]]:
        _check_keys(table, [*shape.__struct_fields__, *self._types], where)
        sections = {name: section for name, section in table.items() if name in self._types}
        for name, section in sections.items():
            if not isinstance(section, dict):
                raise PolicyError(f"{where}`{name}` must be a table, as in [{name}]")
            _check_keys(section, self._types[name].__struct_fields__, where, f"{name}.")
        return _convert(table, shape, where), sections

    def _resolve(self, namespace: str, agent: str, tool: str | None = None) -> Resolved:
        return self._merge(
            tuple(
                number
                for number, (rule, _) in enumerate(self._layers)
                if fnmatchcase(namespace, rule.namespace)
                and fnmatchcase(agent, rule.agent)
                and (rule.tool is None or (tool is not None and fnmatchcase(tool, rule.tool)))
            )
        )

    def _merge_layers(self, numbers: tuple[int, ...]) -> Resolved:
        merged: dict[str, dict[str, Any]] = {name: {} for name in self._types}
        kind = None
        for number in numbers:
            rule, sections = self._layers[number]
            kind = rule.kind or kind
            for name, values in merged.items():
                values |= ({"mode": rule.mode} if rule.mode else {}) | sections.get(name, {})
        where = f"rule {numbers[-1]}: " if numbers[-1] else ""
        settings = {name: _convert(values, self._types[name], where, f"{name}.") for name, values in merged.items()}
        if self.observe:
            settings = {name: msgspec.structs.replace(section, mode="observe") for name, section in settings.items()}
        return Resolved(settings, kind)


def _check_keys(table: dict[str, Any], known: Iterable[str], where: str, prefix: str = "") -> None:
    names = sorted(known)
    for key in table:
        if key not in names:
            close = difflib.get_close_matches(key.lower(), names, n=1)
            fix = f"did you mean `{prefix}{close[0]}`?" if close else f"the keys here are {', '.join(names)}"
            raise PolicyError(f"{where}unknown key `{prefix}{key[:80]}`; {fix}")


def _convert(table: dict[str, Any], shape: type[T], where: str, prefix: str = "") -> T:
    try:
        return msgspec.convert(table, shape, dec_hook=lambda _, value: Duration.parse(value))
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        raise PolicyError(f"{where}`{(prefix + key).rstrip('`.')}`: {problem}") from None
