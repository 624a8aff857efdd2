"""JSON values from files, folders and standard input: one a line or one a file, plain or gzipped."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from halfhalt_processor.replay.values import DECODER, NotJson, Values

MAX_VALUE_CHARS = 128 * 1024 * 1024
STDIN = "-"

_NAME = re.compile(r"\.(json|jsonl|ndjson|traj)(\.\d+)?(\.(gz|zst|xz|bz2|zip))?$", re.IGNORECASE)
_OTHER_PACKINGS = (b"\x28\xb5\x2f\xfd", b"\xfd7zX", b"BZh", b"PK\x03\x04")
_NEXT_RECORD = re.compile(r"\s*\{[^\n]+\n+\{[^\n]*\}[ \t]*(\n|$)")


class InputError(ValueError):
    """A recording cannot be read. Once it leaves `formats.read`, the message begins with the file and line."""


class Malformed(InputError):
    """What a file holds is not JSON, so it may never have been a recording."""


def find_files(paths: Iterable[str]) -> list[tuple[str, bool]]:
    """Each file, and whether it was named itself and not just found in a folder."""
    files: list[tuple[str, bool]] = []
    for path in paths:
        if path != STDIN and os.path.isdir(path):
            if not (found := sorted(_walk(path))):
                raise InputError(f"{path}: the folder has no .json, .jsonl or .ndjson files, plain or gzipped")
            files += [(file, False) for file in found]
        else:
            files.append((path, True))
    return files


def _walk(top: str) -> list[str]:
    """With the folders that cannot be listed and the links that lead nowhere: reading them tells what is wrong."""
    found: list[str] = []
    seen: set[str] = set()
    closed: list[OSError] = []
    for folder, below, names in os.walk(top, onerror=closed.append, followlinks=True):
        below.sort()
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        paths = (os.path.normpath(os.path.join(folder, name)) for name in names if _NAME.search(name))
        found += [path for path in paths if os.path.isfile(path) or not os.path.exists(path)]
    return found + [error.filename for error in closed]


def parse(text: str) -> Any:
    """Raises ValueError or RecursionError."""
    return DECODER.decode(text)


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
    """One file. `line` is where the latest value began. With `salvage`, lines that are not JSON are passed over."""

    def __init__(
        self,
        path: str,
        warn: Callable[[str], None],
        advance: Callable[[int], None] = lambda size: None,
        *,
        salvage: bool = False,
    ) -> None:
        self.name = "stdin" if path == STDIN else path
        self.line = 0
        self.head = ""
        """How its text begins."""
        self.damaged = False
        """Whether something was left out that may have held calls."""
        self.bad_lines = 0
        self.first_error: NotJson | None = None
        self._path = path
        self._warn = warn
        self._advance = advance
        self._salvage = salvage

    def warn(self, message: str) -> None:
        self._warn(f"{self.where()}: {message}")

    def lose(self, message: str) -> None:
        """Warns of the first loss."""
        if not self.damaged:
            self.warn(message)
        self.damaged = True

    def where(self) -> str:
        return f"{self.name}:{self.line}" if self.line else self.name

    def values(self) -> Iterator[Any]:
        try:
            if self._path == STDIN:
                yield from self._read(self._opened(sys.stdin.buffer))
                return
            with open(self._path, "rb") as file:
                yield from self._read(values := self._opened(file))
                if self.first_error and not values.by_line:  # no value at all, but there may be whole lines
                    file.seek(0)
                    values = self._opened(file)
                    values.by_line = True
                    yield from self._read(values)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"the gzip data is damaged or cut short ({error})") from None
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror}") from None
        except UnicodeError:
            raise Malformed("not UTF-8 or UTF-16 text") from None

    def _opened(self, file: Any) -> Values:
        stream: Any = io.BufferedReader(_Counted(file, self._advance), 64 * 1024)
        if stream.peek(4).startswith(_OTHER_PACKINGS):
            raise InputError("it is packed, and not with gzip; unpack it first")
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=stream)
        # Tools print any bytes. Escaping them keeps different results different.
        text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), "surrogateescape")
        return Values(text, MAX_VALUE_CHARS)

    def _read(self, values: Values) -> Iterator[Any]:
        first = not values.by_line
        while opening := values.peek():
            self.line = values.line
            if self.first_error and (opening not in "{[" or values.is_indented()):
                self._pass_over(values.skip_line())
                continue
            try:
                value = values.take()
            except NotJson as error:
                self._recover(error, values, first, opening)
                if first:
                    return
                continue
            finally:
                self.head = max(self.head, values.head, key=len)
            if first:
                first, values.by_line = False, values.line == self.line
            yield value

    def _recover(self, error: NotJson, values: Values, first: bool, opening: str) -> None:
        """Or raises InputError."""
        error.cut &= opening in "{["
        if first and _NEXT_RECORD.match(values.head):  # one value a line after all, and the first is bad
            error = NotJson("not valid JSON", self.line)
        self.line = error.line
        skipped = values.skip_line() if values.by_line else ""
        if values.by_line and error.cut and not self.first_error and not values.peek():
            self.lose("the last line is cut short, and was left out")
        elif self._salvage and (first or values.by_line):
            self.first_error = self.first_error or error
            self.damaged |= error.cut
            if not first:
                self._pass_over(skipped)
        else:
            raise Malformed(str(error)) from None

    def _pass_over(self, line: str) -> None:
        self.bad_lines += 1
        self.damaged |= line.startswith("{") or '":' in line
