"""Invented tool calls, all different: about 200 B of arguments and a result of about 2 KB, of six common kinds."""

import gzip
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

_WORDS = (  # noqa: SIM905
    "account adapter address batch buffer cache client column config customer cursor delivery export field filter "
    "format handler header index invoice item layout ledger loader market message model module order output parser "
    "payment policy price queue record region report request result route schema session source stock stream table "
    "template token total user value version worker "
).split()
_GLUE = ["the", "a", "of", "to", "in", "and", "with", "for", "is", "from", "when", "each", "that", "on", "by"]


class Call(NamedTuple):
    tool: str
    args: dict[str, Any]
    result: Any


def calls(count: int) -> list[Call]:
    """Results are text, which for two kinds is JSON."""
    chance = Random(0)
    return [chance.choice(_KINDS)(chance) for _ in range(count)]


def structured_calls(count: int) -> list[Call]:
    """Results are dicts and lists."""
    chance = Random(0)
    made = [chance.choice((_web_search, _list_orders))(chance) for _ in range(count)]
    return [call._replace(result=json.loads(call.result)) for call in made]


def recorded_calls(files: Iterable[Path]) -> Iterator[dict[str, Any]]:
    """Real ones instead, from files in the format of `halfhalt replay`, plain or gzipped."""
    for file in files:
        with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8") as lines:
            for line in filter(str.strip, lines):
                yield from json.loads(line)["calls"]


def sentence(chance: Random, words: int) -> str:
    return " ".join(chance.choice(_GLUE if n % 2 else _WORDS) for n in range(words)).capitalize() + "."


def _name(chance: Random) -> str:
    return "_".join(chance.sample(_WORDS, 2))


def _path(chance: Random) -> str:
    return f"src/{chance.choice(_WORDS)}/{_name(chance)}.py"


def _code(chance: Random) -> str:
    a, b = _name(chance), chance.choice(_WORDS)
    forms = (f"def {a}(self, {b}):", f"    {b} = self.{a}({chance.randrange(99)})", f"    if {a} is None:")
    return chance.choice((*forms, f"    return {a}[{b!r}]", f"    # {sentence(chance, 7)}"))


def _fill(chance: Random, part: Callable[[int], Any]) -> list[Any]:
    parts, room = [], chance.randint(1400, 2500)
    while room > 0:
        parts.append(part(len(parts)))
        room -= len(str(parts[-1])) + 1
    return parts


def _read_file(chance: Random) -> Call:
    start = chance.randrange(1, 900)
    args = {"path": _path(chance), "offset": start, "limit": 60, "explanation": sentence(chance, 20)}
    return Call("read_file", args, "\n".join(_fill(chance, lambda n: f"{start + n:6}\t{_code(chance)}")))


def _grep(chance: Random) -> Call:
    args = {"pattern": _name(chance), "path": "src", "include": ["*.py"], "explanation": sentence(chance, 19)}
    lines = _fill(chance, lambda _: f"{_path(chance)}:{chance.randrange(900)}:{_code(chance)}")
    return Call("grep", args, "\n".join(lines))


def _shell(chance: Random) -> Call:
    def line(n: int) -> str:
        when = f"2025-03-14 09:{n:02}:{chance.randrange(60):02}"
        return f"{when} INFO {_name(chance)}: {sentence(chance, 5)} ({chance.randrange(900)} ms)"

    command = f"cd /srv/app && python {_path(chance)} --{chance.choice(_WORDS)} {chance.randrange(999)} 2>&1 | tail -40"
    args = {"command": command, "timeout": 120, "description": sentence(chance, 13)}
    return Call("shell", args, "\n".join([*_fill(chance, line), f"finished in {chance.uniform(1, 60):.2f}s"]))


def _fetch(chance: Random) -> Call:
    args = {"url": f"https://docs.example.com/{_name(chance)}/{chance.randrange(9999)}", "prompt": sentence(chance, 24)}
    paragraphs = _fill(chance, lambda _: " ".join(sentence(chance, chance.randint(7, 19)) for _ in range(3)))
    return Call("fetch", args, "\n\n".join(paragraphs))


def _web_search(chance: Random) -> Call:
    def hit(_: int) -> dict[str, Any]:
        found = {"title": sentence(chance, 5), "url": f"https://example.com/{_name(chance)}"}
        return found | {"snippet": sentence(chance, 25), "score": round(chance.random(), 3)}

    args = {"query": sentence(chance, 21), "max_results": 8, "site": "example.com", "language": "en"}
    return Call("web_search", args, json.dumps({"results": _fill(chance, hit)}))


def _list_orders(chance: Random) -> Call:
    def order(_: int) -> dict[str, Any]:
        ids = {"id": str(uuid.UUID(int=chance.getrandbits(128))), "customer": chance.randrange(10**6)}
        created = f"2025-02-{chance.randint(10, 28)}T{chance.randint(10, 23)}:00:00Z"
        return ids | {"created": created, "total": chance.randrange(99999) / 100, "note": sentence(chance, 5)}

    where = {"region": chance.choice(_WORDS), "min_total": chance.randrange(500), "text": sentence(chance, 15)}
    args = {"where": where, "fields": ["id", "total", "note"], "page": 1}
    return Call("list_orders", args, json.dumps({"orders": _fill(chance, order), "has_more": True}))


_KINDS = (_read_file, _grep, _shell, _fetch, _web_search, _list_orders)
