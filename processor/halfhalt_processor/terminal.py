"""Terminal output. Names, arguments and errors come from agents, so they are shown as text and never obeyed."""

import re

from rich.console import Console

# Control codes, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """One line that can neither move the cursor nor change colours."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{('es' if noun.endswith('s') else 's') * (number != 1)}"


def console(*, stderr: bool = False) -> Console:
    """Markup is off: style with `rich.text.Text`."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
