"""Points a command at the gateway: by its variables, and for Codex, which reads none, by its arguments."""

import contextlib
import json
import re
import subprocess
import tomllib
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from halfhalt_processor.ingress.gateway.upstream import ANTHROPIC, LOOPBACK, OPENAI, Upstream, Upstreams
from halfhalt_processor.replay.formats.fields import table, word

_DEFAULTS = {"OPENAI_BASE_URL": OPENAI, "ANTHROPIC_BASE_URL": ANTHROPIC}
_OTHER_NAMES = ("OPENAI_API_BASE", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
"""LangChain and LiteLLM prefer these, where they are set."""
_CHATGPT = "https://chatgpt.com/backend-api/codex"
_RUNNERS = re.compile(r"python[\d.]*|node|bun|deno|uvx?|npx|tsx|poetry|run|exec|(?:ba|z)?sh|env|-m|-u|-y|\w+=.*")
_CODEX = "codex"


def agent_name(command: list[str]) -> str:
    """`my_agent` for `python my_agent.py`."""
    named = next((part for part in command if not _RUNNERS.fullmatch(Path(part).name)), "-")
    path = Path(command[0] if named.startswith("-") else named)
    return (path.stem if path.suffix in (".py", ".js", ".mjs", ".ts", ".sh") else path.name) or "agent"


class Launch:
    def __init__(self, command: list[str], environment: Mapping[str, str], given: Mapping[str, Upstream]) -> None:
        """`given` has more variables, each with its upstream. Raises ValueError."""
        self._command, self._environment = command, environment
        earlier = {name: environment.get(name, "").strip() for name in (*_DEFAULTS, *_OTHER_NAMES)}
        addresses = _DEFAULTS | {name: value for name, value in earlier.items() if value}
        self._variables = {name: _upstream(name, url) for name, url in addresses.items() if name not in given}
        self._variables |= given
        self._codex: tuple[str, Upstream] | None = None
        if Path(command[0]).name == _CODEX:
            chosen = "OPENAI_BASE_URL" in given or earlier["OPENAI_BASE_URL"]
            self._codex = _codex_setting(command, environment, self._variables["OPENAI_BASE_URL"] if chosen else None)

    @property
    def upstreams(self) -> Upstreams:
        named = [(_path_of(name), upstream) for name, upstream in self._variables.items()]
        return Upstreams([*named, (_CODEX, self._codex[1])] if self._codex else named)

    def command(self, gateway: str) -> list[str]:
        if not self._codex:
            return self._command
        key, upstream = self._codex
        ours = f"{key}={json.dumps(_address(gateway, _CODEX, upstream))}"
        theirs = re.compile(rf"(-c=?|--config=)?{re.escape(key)} *=.*", re.DOTALL)
        rest = [(found[1] or "") + ours if (found := theirs.fullmatch(part)) else part for part in self._command[1:]]
        # With a ChatGPT login it would compress its requests, which we could not read.
        return [self._command[0], "-c", ours, "-c", "features.enable_request_compression=false", *rest]

    def environment(self, gateway: str) -> dict[str, str]:
        ours = {name: _address(gateway, _path_of(name), upstream) for name, upstream in self._variables.items()}
        given = self._environment
        if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in given):
            direct = given.get("no_proxy") or given.get("NO_PROXY")  # a proxy could not reach us
            ours["NO_PROXY"] = ours["no_proxy"] = (
                "*" if direct == "*" else ",".join(filter(None, (direct, LOOPBACK[0])))
            )
        return {**given, **ours, "HALFHALT_RUN": Path(self._command[0]).name}


def _upstream(source: str, url: str) -> Upstream:
    try:
        return Upstream(url)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _path_of(variable: str) -> str:
    return variable.lower().removesuffix("_base_url")


def _address(gateway: str, path: str, upstream: Upstream) -> str:
    return f"{gateway}/{path}{'/v1' * upstream.path.endswith('/v1')}"


def _codex_setting(command: list[str], environment: Mapping[str, str], openai: Upstream | None) -> tuple[str, Upstream]:
    """The setting that holds the address of Codex's provider, and where it points now."""
    home = Path(environment.get("CODEX_HOME") or Path(environment.get("HOME") or Path.home(), ".codex"))
    settings = _read(home / "config.toml")
    if profile := next(iter(_values(command, "-p", "--profile")), word(settings, "profile")):
        older = table(table(settings.get("profiles")).get(profile))
        settings = _merged(_merged(settings, older), _read(home / f"{profile}.config.toml"))
    for override in _values(command, "-c", "--config"):
        key, _, value = override.partition("=")
        settings = _merged(settings, _parse(override) or _parse(f"{key}={json.dumps(value.strip())}"))
    provider = word(settings, "model_provider") or "openai"
    if provider == "openai":
        key, url = "openai_base_url", word(settings, "openai_base_url")
        if not url and openai:
            return key, openai
        return key, _upstream(key, url or (_CHATGPT if _has_subscription(command[0], environment) else OPENAI))
    key = f"model_providers.{provider}.base_url"
    return key, _upstream(
        f"Codex's {key}", word(table(table(settings.get("model_providers")).get(provider)), "base_url")
    )


def _has_subscription(codex: str, environment: Mapping[str, str]) -> bool:
    """Codex is asked, so that we need not open the file that has its credentials."""
    if not environment.get("CODEX_API_KEY"):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            status = subprocess.run(
                [codex, "login", "status"], env=environment, input=b"", capture_output=True, timeout=20
            )
            return b"ChatGPT" in status.stdout + status.stderr
    return False


def _values(command: list[str], short: str, long: str) -> list[str]:
    after = [value for flag, value in pairwise(command) if flag in (short, long)]
    return after + [part.removeprefix(f"{long}=") for part in command if part.startswith(f"{long}=")]


def _read(path: Path) -> dict[str, Any]:
    try:
        return _parse(path.read_text("utf-8-sig"))
    except (OSError, ValueError):  # Codex will say so itself
        return {}


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError:
        return {}


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    return under | {
        key: _merged(table(under.get(key)), value) if isinstance(value, dict) else value for key, value in over.items()
    }
