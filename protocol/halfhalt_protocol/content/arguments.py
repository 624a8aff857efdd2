"""Sorts a call's arguments by what they do for it: name the target, choose a window, ask a question, or nothing."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec import DecodeError, Struct, json

from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.content.intent import intent_of_command, name_words

_ROLES = {
    "noise": "nonce idempotencykey clienttoken traceparent toolcallid retries maxretries maxwait maxwaitms yieldtimems "
    "maxoutputtokens explanation reasoning rationale justification thought thoughts thinking why reason",
    "label": "requestid xrequestid reqid traceid spanid correlationid callid attempt",
    "remark": "description summary comment purpose",
    "envelope": "headers meta metadata options context params parameters arguments args",
    "window": "offset limit start end range line lines startline endline linestart lineend fromline toline viewrange "
    "linerange linenumber numlines page pagesize perpage pagenumber skip topk k maxresults numresults from to first "
    "last begin firstline lastline maxlines length von bis debut fin inicio desde hasta",
    "query": "query q queries question search searchquery searchterm searchtext term terms pattern regex keyword "
    "keywords jql consulta pregunta busqueda termo requete recherche suchbegriff suchtext frage zoekterm "
    "关键词 查询 クエリ 検索語 검색어 запрос",
    "command": "command cmd commands script sql statement keystrokes action befehl comando commande",
}
_ROLE_OF = {key: role for role, keys in _ROLES.items() for key in keys.split()}
_ASIDES = frozenset(("noise", "label"))
_ASIDES_OF_A_COMMAND = _ASIDES | {"remark"}
_MAX_KEY = 40
_MAX_KEYS = 200  # characters in all
_MAX_COMMAND = 2000
_MAX_POSITION = 10**9
_MAX_DELAYS = 3
_MIN_DELAY, _MAX_DELAY = 1, 3_600_000
_IN_COMMAND = re.compile(r"\A(?:#(?!!).*\n)+|(?:\A|(?<=&& ))timeout \d+|--timeout[ =]\d+")
_SPACES_MATTER = re.compile(r"""['"\n\\]""")
_IN_URL = re.compile(r"(?<=[?&])(?:_|ts|cb|nonce|nocache|timestamp)=[\w.-]+")
_URL_QUERY = re.compile(r"[?&](?:q|query|search)=([^&#]+)")
_PATH_WINDOW = re.compile(r"(?::|#L)\d{1,9}[-:]L?\d{1,9}\Z")
_COMMAND_WINDOW = re.compile(
    r"\d{1,9},\+?\d{1,9}p|(?:head|tail) -(?:[nc] ?\+?)?\d+|(?i:limit|offset) \d+|NR ?[<>=]=? ?\d+"
)
_SLEEP = re.compile(r"leep[ (](?:-\w+ )?(\d{1,7})")
_STATEMENT = re.compile(r"(?i)\s{0,20}(?:insert|update|delete|create|alter|drop|merge|grant|mutation)\b")
_SEARCHED = re.compile(r"""(?:grep|rg|ag|ack| -i?name)(?: -\S+){0,8} ('[^']*'|"[^"]*"|\S+)""")


class Arguments(Struct, gc=False):
    kept: Any
    """Without noise."""
    target: Any = None
    """Without the window too; None if there is no window."""
    labels: dict[str, Any] = {}
    """Ids that are noise to some tools and the point of others, such as a request id."""
    delays: list[float] = []
    query: Any = None
    intent: str | None = None


def sort_arguments(args: Any) -> Arguments:
    if isinstance(args, str) and args.startswith("{"):  # as a model wrote them
        with suppress(DecodeError, ValueError, RecursionError):
            parsed = copy_of(json.decode(args))
            args = args if parsed.partial else parsed.value
    if not isinstance(args, dict):
        return Arguments(args)
    kept: dict[str, Any] = {}
    narrowed: dict[str, Any] = {}
    found = Arguments(kept)
    roles = _roles_of(args)
    # A remark only narrates a command. And where there is nothing else, asides are the point.
    asides = _ASIDES_OF_A_COMMAND if "command" in roles else _ASIDES
    asides = frozenset() if asides.issuperset(roles) else asides
    for role, (key, value) in zip(roles, args.items(), strict=True):
        if (not isinstance(value, str) or "leep" in value) and (delay := _delay_in(value)):
            _note_delay(delay, role, value, found)
        if role in asides or value is None:
            if role == "label":
                found.labels[key] = value
            continue
        if role == "command":
            value = _read_command(key, value, found, narrowed)
        elif role == "query" and isinstance(value, str) and _STATEMENT.match(value):
            found.intent = "write"
        elif role == "query":
            found.query = value
        elif role == "window" and _is_position(value):
            narrowed[key] = None
        elif role == "envelope" and isinstance(value, dict):
            found.labels |= {name: item for name, item in value.items() if _role(name) == "label"}
            value = {name: item for name, item in value.items() if _role(name) not in ("noise", "label")}
        elif isinstance(value, str) and len(value) <= _MAX_COMMAND:
            value = _read_address(key, value, found, narrowed)
        kept[key] = value
    if narrowed:
        found.target = {key: value for key, value in (kept | narrowed).items() if value is not None}
    return found


def _note_delay(delay: float, role: str | None, value: Any, found: Arguments) -> None:
    if role != "window" and len(found.delays) < _MAX_DELAYS:
        found.delays.append(delay)
    if isinstance(value, str) and role != "command":  # whatever its key is called
        found.intent = "wait"


def asks(args: Any) -> bool:
    """Whether they hold a question, such as a search's."""
    return "query" in _roles_of(args)


def pages(args: Any) -> bool:
    """Whether they choose a window, and ask nothing."""
    return "window" in _roles_of(args) and not asks(args)


def _roles_of(args: Any) -> tuple[str | None, ...]:
    """One for each key. A tool is mostly called with the same few keys, so they are looked up together."""
    if not isinstance(args, dict):
        return ()
    return _roles_of_keys(*args) if len("".join(args)) < _MAX_KEYS else tuple(map(_role, args))


@lru_cache(maxsize=256)
def _roles_of_keys(*keys: str) -> tuple[str | None, ...]:
    return tuple(map(_role, keys))


def _role(key: str) -> str | None:
    return _role_of_name(key) if len(key) < _MAX_KEY else None


@lru_cache(maxsize=1024)
def _role_of_name(key: str) -> str | None:
    said = name_words(key)
    role = "noise" if "timeout" in said else _ROLE_OF.get("".join(said) if key.isascii() else key.lower())
    return role or ("window" if said[:1] in (("start",), ("end",)) or "offset" in said else None)


def _delay_in(value: Any) -> float:
    if isinstance(value, str) and len(value) <= _MAX_COMMAND and (match := _SLEEP.search(value)):
        value = int(match[1])
    return float(value) if isinstance(value, (int, float)) and _MIN_DELAY <= value <= _MAX_DELAY else 0.0


def _read_address(key: str, value: str, into: Arguments, narrowed: dict[str, Any]) -> str:
    if value.startswith("http") and "?" in value:
        if match := _URL_QUERY.search(value):
            into.query = match[1]
        return _IN_URL.sub("", value)
    if value[-1:].isdigit() and "." in value and (match := _PATH_WINDOW.search(value)):
        narrowed[key] = value[: match.start()]
    return value


def _read_command(key: str, value: Any, into: Arguments, narrowed: dict[str, Any]) -> Any:
    command = value[-1] if isinstance(value, list) and len(value) == 3 and value[1] in ("-c", "-lc") else value
    if not isinstance(command, str):
        return value
    if len(command) <= _MAX_COMMAND and (command.startswith("#") or "timeout" in command):
        command = _IN_COMMAND.sub("", command)
    if "  " in command and len(command) <= _MAX_COMMAND and not _SPACES_MATTER.search(command):
        command = " ".join(command.split())
    intent = intent_of_command(command)
    if intent == "run" and key == "action":
        return command
    into.intent = intent
    if intent in ("read", "search") and len(command) <= _MAX_COMMAND:
        target, windows = _COMMAND_WINDOW.subn("", command)
        if windows:
            narrowed[key] = target
        if intent == "search":
            into.query = match[1] if (match := _SEARCHED.search(command)) else command
    return command.strip()


def _is_position(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, int) for item in value)
    return (isinstance(value, (int, float)) and value < _MAX_POSITION) or (
        isinstance(value, str) and len(value) < 10 and value.replace("-", "", 1).isdigit()
    )
