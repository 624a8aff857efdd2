"""What operators' commands print: tables that fit the terminal, and JSON lines."""

import datetime
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from halfhalt_processor.terminal import plain

_ENDLESS = 100_000
_GAP = 2
_LEAST_WRAP = 40
_NAME_WIDTHS = (32, 20, 12)

Cell = Text | str
"""A string may come from anyone. Text must be made with `styled` or `joined`."""


class Column(NamedTuple):
    """A column that is empty in every row is left out."""

    title: str
    spare: int = 0
    """On a narrow terminal, the column with the highest goes first. With 0 it stays."""
    right: bool = False
    cut: bool = False
    """Its cells may be shortened. An id never is, since people copy it."""


def styled(text: object, style: str = "") -> Text:
    return Text(plain(text), style)


def joined(*cells: Cell | None, between: str = " ") -> Text:
    return Text(between).join(_text(cell) for cell in cells if cell)


def span(seconds: float) -> str:
    """As options take it: 0.4s, 45s, 3m05s, 2h10m, 6d04h."""
    if seconds < 9.95 and (seconds % 1 or not seconds):
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(max(1, round(seconds)), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s")]
    (first, unit), *others = parts[next(index for index, (count, _) in enumerate(parts) if count) :]
    return f"{first}{unit}" + "".join(f"{count:02}{unit}" for count, unit in others[:1] if count)


def iso_time(time: float) -> str:
    return datetime.datetime.fromtimestamp(time, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Screen:
    """Data goes to standard output, and remarks about it to standard error. In a pipe, no line is cut or wrapped."""

    def __init__(self, as_json: bool = False, color: str = "auto", iso: bool = False) -> None:
        self.as_json, self.iso = as_json, iso
        force = {"always": True, "never": False}.get(color)
        self._out, self._errors = (Console(stderr=stderr, force_terminal=force) for stderr in (False, True))
        if reconfigure := getattr(sys.stdout, "reconfigure", None):
            reconfigure(errors="replace")  # an agent's name may be in any script, and the locale's encoding may not

    @property
    def width(self) -> int:
        return self._out.width if sys.stdout.isatty() else _ENDLESS

    def ago(self, time: float, now: float) -> str:
        return iso_time(time) if self.iso else f"{span(max(1, round(now - time)))} ago"

    def data(self, value: object) -> None:
        """One JSON object, with every field. It is ASCII, so it is safe on a terminal too."""
        print(json.dumps(_complete(value)), flush=True)

    def line(self, text: Cell = "") -> None:
        """As it is, however long."""
        _print(self._out, _text(text))

    def clipped(self, text: Cell) -> None:
        self.line(clip(_text(text), self.width))

    def wrapped(self, lead: Cell, text: Cell) -> None:
        """`text` after `lead`, and in its column on further lines."""
        lead, text = _text(lead), _text(text)
        indent = lead.cell_len
        if self.width - indent < min(_LEAST_WRAP, text.cell_len):
            if lead.plain.strip():
                self.line(lead)
            lead, indent = Text("    "), 4
        fits = indent + text.cell_len <= self.width
        for part in [text] if fits else text.wrap(self._out, max(self.width - indent, 10), overflow="fold"):
            self.line(Text.assemble(lead, part))
            lead = Text(" " * indent)

    def note(self, text: Cell) -> None:
        _print(self._errors, Text.assemble(_text(text), style="dim"))

    def warn(self, text: str) -> None:
        _print(self._errors, Text.assemble(("warning: ", "yellow"), plain(text)))

    def table(self, columns: Sequence[Column], rows: Iterable[Sequence[Cell]], details: str | None = None) -> None:
        """With `details`, a title, each row has one more cell: a sentence, which goes below if there is no room."""
        cells = [[_text(cell) for cell in row] for row in rows]
        widths = self._widths(columns, cells)
        used = sum(width + _GAP for width in widths.values())
        longest = max((row[-1].cell_len for row in cells), default=0) if details else 0
        beside = longest > 0 and used + max(longest, len(details or "")) <= self.width

        def draw(row: Sequence[Text]) -> Text:
            line = Text()
            for index, width in widths.items():
                cell = clip(row[index], width)
                padding = " " * (width - cell.cell_len)
                line += Text.assemble(*((padding, cell) if columns[index].right else (cell, padding)), " " * _GAP)
            return line + row[-1] if beside else line

        self.line(draw([Text(title, "dim") for title in (*(column.title for column in columns), details or "")]))
        for row in cells:
            self.line(draw(row))
            if longest and row[-1] and not beside:
                self.wrapped("    ", row[-1])

    def _widths(self, columns: Sequence[Column], rows: list[list[Text]]) -> dict[int, int]:
        widths = {}
        for index, column in enumerate(columns):
            if widest := max((row[index].cell_len for row in rows), default=0):
                widths[index] = max(widest, cell_len(column.title))

        def too_wide() -> bool:
            return sum(widths.values()) + _GAP * (len(widths) - 1) > self.width

        def cut_to(most: int) -> None:
            if too_wide():
                widths.update({index: min(width, most) for index, width in widths.items() if columns[index].cut})

        for most in _NAME_WIDTHS[:-1]:
            cut_to(most)
        for index in sorted(widths, key=lambda index: -columns[index].spare):
            if columns[index].spare and too_wide():
                del widths[index]
        cut_to(_NAME_WIDTHS[-1])
        return widths


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(cell)


def clip(text: Text, width: int) -> Text:
    if text.cell_len > width:
        text = text.copy()
        text.truncate(max(width, 1), overflow="ellipsis")
    return text


def _print(console: Console, text: Text) -> None:
    """We write it ourselves, since rich would answer a closed pipe by exiting."""
    text = text.copy()
    text.rstrip()
    line = text.plain
    if console.is_terminal and (text.spans or text.style):
        with console.capture() as captured:
            console.print(text, soft_wrap=True, end="")
        line = captured.get()
    print(line, file=console.file, flush=True)


def _complete(value: Any) -> Any:
    """Stored forms leave out defaults. A script should find 0 or false there, and not nothing."""
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        value = ({config.tag_field: config.tag} if config.tag else {}) | msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: _complete(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_complete(item) for item in value]
    return msgspec.to_builtins(value)
