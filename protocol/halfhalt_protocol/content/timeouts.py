"""How long a call's own arguments allow it to take.

The answer only ever lengthens a limit, so a number without a unit is read as seconds, the longer of the usual two.
"""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec import DecodeError, json

from halfhalt_protocol.content.intent import name_words

_UNITS = {
    name: seconds
    for seconds, names in (
        (1e-9, "ns nanos nanoseconds"),
        (1e-6, "us micros microseconds"),
        (1e-3, "ms msec msecs millis milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for name in names.split()
}
_NAMES = re.compile(
    r"timeout|deadline|timelimit|zeitlimit|duration|walltime|wait|sleep|delay|max(?:imum)?(?:run|exec|execution)?time"
    r"|maxruntime|^(?:max|for)?(?:seconds|secs|minutes|hours)$"
)
_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]*)")
_CLOCK = re.compile(r"(\d{1,4}):(\d\d):(\d\d)")
_IN_COMMAND = re.compile(
    rf"(?:\btimeout(?: -(?:[ks] \w+|-[\w=-]+|\w+)){{0,4}}|--max-time|\bsleep)[ =(]((?:{_NUMBER}[a-z]{{0,7}}){{1,3}})"
)
_LONGEST = 366 * 86400.0
_MAX_NAME = 60
_MAX_TEXT = 4000
_MAX_DEPTH = 3


def timeout_in(args: Any, depth: int = 0) -> float:
    """In seconds; 0 if they name none."""
    if isinstance(args, str) and not depth and args.startswith("{"):  # as a model wrote them
        with suppress(DecodeError, ValueError, RecursionError):
            args = json.decode(args)
    longest = 0.0
    if isinstance(args, dict):
        for name, value in args.items() if depth < _MAX_DEPTH else ():
            if isinstance(name, str) and len(name) < _MAX_NAME and (unit := _unit_of(name)):
                longest = max(longest, _seconds(value, unit))
            elif isinstance(value, str):
                if "time" in value or "sleep" in value:
                    longest = max(longest, _timeout_in_command(value))
            elif isinstance(value, (dict, list)):
                longest = max(longest, timeout_in(value, depth + 1))
    elif isinstance(args, str):
        longest = _timeout_in_command(args)
    elif isinstance(args, list) and all(isinstance(word, str) for word in args[:8]):
        longest = _timeout_in_command(" ".join(word[:_MAX_TEXT] for word in args[:8]))
    return longest


def _timeout_in_command(command: str) -> float:
    text = command[:_MAX_TEXT]
    named = "timeout" in text or "-time" in text or "sleep" in text
    return max((_seconds(found, 1) for found in _IN_COMMAND.findall(text)), default=0.0) if named else 0.0


@lru_cache(maxsize=1024)
def _unit_of(name: str) -> float | None:
    """None unless it is the name of a time."""
    said = name_words(name)
    if not _NAMES.search("".join(said)):
        return None
    return next((_UNITS[word] for word in said[-1:] if word in _UNITS), 1)


def _seconds(value: Any, unit: float) -> float:
    if isinstance(value, dict):  # {"hours": 20}, or {"connect": 5, "read": 7200}
        parts = [(_UNITS.get(name, unit), part) for name, part in value.items() if isinstance(part, int | float)]
        return min(sum(_seconds(part, own) for own, part in parts), _LONGEST)
    if isinstance(value, list):
        return max((_seconds(part, unit) for part in value[:8] if isinstance(part, int | float)), default=0.0)
    if isinstance(value, str):  # "72000", "1h30m", "20 hours", "PT20H", "1 day, 2:00:00"
        text = _CLOCK.sub(r"\1h\2m\3s", value[:_MAX_NAME].lower()).replace("dt", "d ")
        return min(sum(float(number) * _UNITS.get(name, unit) for number, name in _PART.findall(text)), _LONGEST)
    return min(value, _LONGEST / unit) * unit if isinstance(value, int | float) and value > 0 else 0.0
