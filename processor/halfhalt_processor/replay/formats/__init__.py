"""Recognises a file's format. Each format is a module that `claims` a JSON value of its kind, and can `read` them."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, Protocol

from halfhalt_processor.replay.formats import atif, claude_code, codex, export, messages, runs, traces
from halfhalt_processor.replay.run import Run
from halfhalt_processor.replay.source import InputError, Malformed, Source
from halfhalt_processor.replay.spool import is_list
from halfhalt_processor.terminal import counted

KNOWN = (
    "runs (objects with a list of `calls`), OpenAI and Anthropic messages, Claude Code and Codex transcripts, ATIF, "
    "OpenTelemetry or OpenInference spans, and what `halfhalt export` writes"
)
_LOOK_AHEAD = 100
_OF_AN_AGENT = re.compile(
    r'"(?:(?:tool_?|function_?)?calls?|trajectory|resource_?spans)"\s*:\s*(?:\[\s*)?\{'
    r'|"role"\s*:\s*"(?:user|assistant)"|"(?:halfhalt_export|parentUuid|session_meta|response_item|ATIF-v[\d.]+)"',
    re.IGNORECASE,
)


class _Format(Protocol):
    def claims(self, value: Any) -> bool: ...

    def read(self, values: Iterator[Any], source: Source) -> Iterator[Run]: ...


# The last two search inside a value, so they come after those that know their own at a glance.
_FORMATS: tuple[_Format, ...] = (export, runs, atif, claude_code, codex, traces, messages)


class UnknownFormat(InputError):
    """A file is empty, or has no value of a format that we know."""


def read(source: Source) -> Iterator[Run]:
    """Raises InputError with the file and line."""
    number = 0
    try:
        format, values = _recognise(source)
        for number, run in enumerate(format.read(values, source), 1):
            run.id = run.id or os.path.basename(source.name) + (f"#{number}" if number > 1 else "")
            if run.damaged:
                source.lose("some calls are in a form that is not read here; keep each format in a file of its own")
            run.damaged = source.damaged
            yield run
    except RecursionError:
        raise InputError(f"{source.where()}: the JSON is nested too deeply") from None
    except InputError as error:
        raise type(error)(f"{source.where()}: {error}") from None
    if bad := source.first_error:
        source.line = bad.line
        source.warn(f"{bad}; {counted(source.bad_lines, 'line')} left out")
    if not number:
        source.line = 0
        source.warn("no model calls and no tool calls here")


def is_stray(error: InputError, source: Source) -> bool:
    """Whether a file that gave no run is something else, such as settings or a log, and not a recording gone bad."""
    cut = source.first_error is not None and source.first_error.cut and source.first_error.line == 1
    return isinstance(error, UnknownFormat | Malformed) and not cut and not _OF_AN_AGENT.search(source.head)


def _recognise(source: Source) -> tuple[_Format, Iterator[Any]]:
    values = _items(source.values())
    seen: list[tuple[int, Any]] = []
    for value in values:
        seen.append((source.line, value))
        if format := next((format for format in _FORMATS if format.claims(value)), None):
            return format, chain(_again(seen, source), values)
        if len(seen) == _LOOK_AHEAD:
            break
    if source.first_error:
        source.line = source.first_error.line
        raise UnknownFormat(str(source.first_error))
    if not seen:
        source.line = 0
        raise UnknownFormat("the file is empty")
    source.line = seen[0][0]
    raise UnknownFormat("not a format that replay knows")


def _again(seen: list[tuple[int, Any]], source: Source) -> Iterator[Any]:
    while seen:
        source.line, value = seen.pop(0)
        yield value


def _items(values: Iterator[Any]) -> Iterator[Any]:
    """An array of records reads like the same records, one a line."""
    for value in values:
        if is_list(value) and not messages.is_conversation(value):
            yield from value
        else:
            yield value
