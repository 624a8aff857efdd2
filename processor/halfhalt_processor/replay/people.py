"""Guesses whether a recorded user message came from a person, since only a person's message resets the detectors."""

from collections import deque

from halfhalt_processor.replay.formats.speakers import persons_words
from halfhalt_protocol.content.text import render, tokens

_REMEMBERED = 8  # messages
_QUOTE = 4  # words
_AT_ONCE, _AFTER_A_WHILE = 5.0, 30.0  # seconds


class People:
    """Follows one conversation."""

    def __init__(self) -> None:
        self._earlier: deque[bytes] = deque(maxlen=_REMEMBERED)
        self._automatic: bytes | None = None

    def spoke(self, text: str | None, reply: str | None, pause: float | None) -> bool:
        """`reply` is the model's last, and `pause` the most that the message can have taken to come."""
        if not text:
            return True
        own = persons_words(text, reply)
        words = tokens(render(own))
        said = b" ".join(words)
        again = said in self._earlier
        self._earlier.append(said)
        if not own or (pause is not None and pause >= _AFTER_A_WHILE):
            return bool(own)
        if len(words) >= _QUOTE:
            return not (again or said in b" ".join(tokens(render(reply or ""))))
        # A person may well say "go on" many times, but takes a moment to type it.
        if again and pause is not None and pause < _AT_ONCE:
            self._automatic = said
        return said != self._automatic
