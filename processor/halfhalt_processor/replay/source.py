"""JSON values from files, folders and standard input: one a line or one a file, plain or gzipped."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

MAX_VALUE_CHARS = 128 * 1024 * 1024
STDIN = "-"

_SUFFIXES = tuple(kind + packed for kind in (".json", ".jsonl", ".ndjson") for packed in ("", ".gz"))
_TOKEN = re.compile(r"\S")
_NEXT_RECORD = re.compile(r"\{[^\n]+\n+\{[^\n]*\}[ \t]*(\n|$)")
_lenient = json.JSONDecoder(strict=False)


class InputError(ValueError):
    """A recording cannot be read. Once it leaves `formats.read`, the message begins with the file and line."""


def find_files(paths: Iterable[str]) -> list[tuple[str, bool]]:
    """Each file, and whether it was named itself and not just found in a folder."""
    files: list[tuple[str, bool]] = []
    for path in paths:
        if path != STDIN and os.path.isdir(path):
            found = sorted(str(p) for p in Path(path).rglob("*") if p.name.lower().endswith(_SUFFIXES) and p.is_file())
            if not found:
                raise InputError(f"{path}: the folder has no .json, .jsonl or .ndjson files, plain or gzipped")
            files += [(file, False) for file in found]
        else:
            files.append((path, True))
    return files


def parse(text: str) -> Any:
    """Raises ValueError or RecursionError."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        # Slower, but takes what real writers produce: NaN, raw control characters, and half of an emoji.
        return _lenient.decode(text)


class _Counted(io.RawIOBase):
    def __init__(self, file: Any, advance: Callable[[int], None]) -> None:
        self._file = file
        self._advance = advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read1(len(buffer))  # takes what a pipe has, without waiting for more
        buffer[: len(data)] = data
        self._advance(len(data))
        return len(data)


class Source:
    """One file. `line` is where the latest value began."""

    def __init__(
        self, path: str, warn: Callable[[str], None], advance: Callable[[int], None] = lambda size: None
    ) -> None:
        self.name = "stdin" if path == STDIN else path
        self.line = 0
        self._path = path
        self._warn = warn
        self._advance = advance

    def warn(self, message: str) -> None:
        self._warn(f"{self.where()}: {message}")

    def where(self) -> str:
        return f"{self.name}:{self.line}" if self.line else self.name

    def values(self) -> Iterator[Any]:
        try:
            if self._path == STDIN:
                yield from self._read(self._decoded(sys.stdin.buffer))
            else:
                with open(self._path, "rb") as file:
                    yield from self._read(self._decoded(file))
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"the gzip data is damaged or cut short ({error})") from None
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror}") from None
        except UnicodeError:
            raise InputError("not UTF-8 or UTF-16 text") from None

    def _decoded(self, file: Any) -> IO[str]:
        stream: Any = io.BufferedReader(_Counted(file, self._advance), 64 * 1024)
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=stream)
        # Tools print any bytes. Escaping them keeps different results different.
        return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), "surrogateescape")

    def _read(self, text: IO[str]) -> Iterator[Any]:
        first = True
        while line := text.readline(MAX_VALUE_CHARS + 1):
            self.line += 1
            _check_size(line)
            # Files that were joined with `cat` have a mark at each seam.
            if not (line := line.lstrip("\ufeff")) or line.isspace():
                continue
            try:
                value = parse(line)
            except ValueError as error:
                if first:
                    yield from self._read_whole(_check_size(line + text.read(MAX_VALUE_CHARS)))
                elif _is_cut(error, line) and not text.read(4096).strip():
                    self.warn("the last line is cut short, and was left out")
                else:
                    raise _not_json(error) from None
                return
            first = False
            yield value

    def _read_whole(self, text: str) -> Iterator[Any]:
        """Indented JSON: one value, or several in a row as `jq` prints them."""
        first_line, position = self.line, 0
        while token := _TOKEN.search(text, position):
            try:
                value, end = _lenient.raw_decode(text, token.start())
            except ValueError as error:
                if not position and _NEXT_RECORD.match(text):  # one value a line after all, and the first is bad
                    raise InputError("not valid JSON") from None
                self.line = first_line + getattr(error, "lineno", 1) - 1
                raise _not_json(error) from None
            self.line += text.count("\n", position, token.start())
            yield value
            self.line += text.count("\n", token.start(), end)
            position = end


def _check_size(text: str) -> str:
    if len(text) > MAX_VALUE_CHARS:
        raise InputError(f"one JSON value may have {MAX_VALUE_CHARS >> 20} MiB; write one run or span a line")
    return text


def _is_cut(error: ValueError, line: str) -> bool:
    """Whether the line is good JSON as far as it goes, give or take half a word or escape."""
    return (
        isinstance(error, json.JSONDecodeError)
        and line.lstrip().startswith(("{", "["))
        and error.msg != "Extra data"
        and (error.msg.startswith("Unterminated") or re.fullmatch(r"[\w\\.+-]*\s*", line[error.pos :]) is not None)
    )


def _not_json(error: ValueError) -> InputError:
    if isinstance(error, json.JSONDecodeError):
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        return InputError(f"not valid JSON: {problem[0].lower()}{problem[1:]} at column {error.colno}")
    return InputError("not valid JSON: a number has too many digits")
