"""About how many bytes CPython takes for plain data, counted as if none of it were shared."""

TEXT_BYTES = 56
"""A string without its characters. Every item is given as much, so a container's own bytes leave that out."""
LIST_BYTES = 16
ITEM_BYTES = 8 + TEXT_BYTES
DICT_BYTES = 48
ENTRY_BYTES = 176
"""A place in a dict, its item, and a key of up to `SHORT_KEY` characters."""
SHORT_KEY = 16


def bytes_of_characters(text: str) -> int:
    """One wide character widens them all, and a string that is not ASCII keeps its UTF-8 form once it is encoded."""
    return len(text) if text.isascii() else text.__sizeof__() + 3 * len(text)
