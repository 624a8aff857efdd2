"""Sorts a call's arguments by what they do for it: name the target, choose a window, ask a question, or nothing."""

import re
from functools import lru_cache
from typing import Any

from msgspec import Struct

from halfhalt_protocol.intent import intent_of_command, name_words

_ROLES = {
    "noise": "nonce idempotencykey traceparent toolcallid retrycount maxretries attemptnumber cachebuster",
    "narration": "explanation reasoning rationale justification thought thoughts thinking why narration",
    "label": "requestid xrequestid reqid traceid spanid correlationid callid attempt retry "
    "description reason summary comment note intent purpose",
    "clock": "timestamp ts",
    "envelope": "headers meta metadata options context",
    "window": "offset limit start end range line lines startline endline linestart lineend fromline toline viewrange "
    "linerange linenumber numlines page pagesize perpage pagenumber skip topk k maxresults numresults",
    "query": "query q queries question search searchquery searchterm term terms pattern regex keyword keywords "
    "consulta requete suchbegriff",
    "command": "command cmd commands script sql statement keystrokes action",
}
_ROLE_OF = {key: role for role, keys in _ROLES.items() for key in keys.split()}
_ASIDES = ("noise", "narration", "label")
_MAX_KEY = 40
_MAX_COMMAND = 2000
_MAX_POSITION = 10**9
_IN_COMMAND = re.compile(r"\A(?:#(?!!).*\n)+|(?:\A|(?<=&& ))timeout \d+|--timeout[ =]\d+")
_IN_URL = re.compile(r"(?<=[?&])(?:_|ts|cb|nonce|nocache|timestamp)=[\w.-]+")
_COMMAND_WINDOW = re.compile(r"\d{1,9},\+?\d{1,9}p|(?:head|tail) -(?:[nc] ?\+?)?\d+|(?i:limit|offset) \d+")
_STATEMENT = re.compile(r"(?i)\s{0,20}(?:insert|update|delete|create|alter|drop|merge|grant|mutation)\b")
_SEARCHED = re.compile(r"""(?:grep|rg|ag|ack)(?: -\S+){0,8} ('[^']*'|"[^"]*"|\S+)""")


class Arguments(Struct, gc=False):
    kept: Any
    """Without noise."""
    target: Any = None
    """Without the window too; None if there is no window."""
    labels: dict[str, Any] | None = None
    """What is noise to some tools and the point of others: a request id, a description."""
    query: Any = None
    intent: str | None = None


def sort_arguments(args: Any) -> Arguments:
    if not isinstance(args, dict):
        return Arguments(args)
    kept: dict[str, Any] = {}
    asides: dict[str, Any] = {}
    narrowed: dict[str, Any] = {}
    found = Arguments(kept)
    for key, value in args.items():
        role = _role(key)
        if role in _ASIDES or (role == "clock" and not _is_position(value)):
            asides[key] = value
        elif value is not None:
            if role == "command":
                value = _read_command(key, value, found, narrowed)
            elif role == "query" and isinstance(value, str) and _STATEMENT.match(value):
                found.intent = "write"
            elif role == "query":
                found.query = value
            elif role == "window" and _is_position(value):
                narrowed[key] = None
            elif role == "envelope" and isinstance(value, dict):
                asides |= {name: item for name, item in value.items() if _role(name) in _ASIDES}
                value = {name: item for name, item in value.items() if name not in asides}
            elif isinstance(value, str) and value.startswith("http") and "?" in value:
                value = _IN_URL.sub("", value)
            kept[key] = value
    if asides:
        _sort_asides(asides, found)
    if narrowed:
        found.target = {key: value for key, value in (kept | narrowed).items() if value is not None}
    return found


def _role(key: str) -> str | None:
    return _role_of_name(key) if len(key) < _MAX_KEY else None


@lru_cache(maxsize=1024)
def _role_of_name(key: str) -> str | None:
    said = name_words(key)
    return "noise" if "timeout" in said else _ROLE_OF.get("".join(said))


def _sort_asides(asides: dict[str, Any], into: Arguments) -> None:
    """The less else a call says, the likelier its asides are to be the point."""
    values = into.kept.values()
    if all(isinstance(value, bool) for value in values):
        into.kept |= asides
        if all(_role(key) in ("noise", "narration") or key == "reason" for key in asides):
            into.labels = into.kept
    elif into.intent is None:
        sure = ("noise",) if all(isinstance(value, int | float) for value in values) else ("noise", "narration")
        into.labels = {key: value for key, value in asides.items() if _role(key) not in sure}


def _read_command(key: str, value: Any, into: Arguments, narrowed: dict[str, Any]) -> Any:
    command = value[-1] if isinstance(value, list) and len(value) == 3 and value[1] in ("-c", "-lc") else value
    if not isinstance(command, str):
        return value
    if len(command) <= _MAX_COMMAND and (command.startswith("#") or "timeout" in command):
        command = _IN_COMMAND.sub("", command)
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
    return (isinstance(value, int | float) and value < _MAX_POSITION) or (
        isinstance(value, str) and len(value) < 10 and value.replace("-", "", 1).isdigit()
    )
