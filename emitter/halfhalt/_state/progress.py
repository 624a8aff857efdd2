"""Tells progress that is news from a mere sign of life."""

import re

from halfhalt._state.registry import Recent
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.content.noise import mask_noise
from halfhalt_protocol.content.text import render, words

_REMEMBERED = 64
_MAX_BYTES = 2000
_ROUNDING = 1.5  # seconds
_NUMBER = re.compile(rb"(\d{4}-\d\d-\d\d)|\d{1,20}(?::\d\d){0,2}(?:\.\d{1,20})?")


class ProgressLog:
    """What one call has lately said."""

    def __init__(self) -> None:
        self._said: Recent[int, tuple[list[float], float]] = Recent()
        """By the text without its times: its numbers, and when it was said."""

    def is_news(self, text: object, now: float) -> bool:
        """A time in the text is news if it is not the clock's: "transcribed 90 s" is, and "waiting for 90 s" is not."""
        copy = copy_of(text)
        if copy.partial:
            return True
        data = render(copy.value).rstrip(b". ")
        key = hash(mask_noise(data, set(words(data[:_MAX_BYTES]))))
        numbers = [_seconds(match) for match in _NUMBER.finditer(data, 0, _MAX_BYTES)]
        earlier = self._said.get(key)
        self._said.note(key, (numbers, now), _REMEMBERED)
        if earlier is None:
            return True
        passed = now - earlier[1]
        changes = (new - old for new, old in zip(numbers, earlier[0], strict=False))
        # In seconds or in milliseconds.
        return any(
            abs(change) > passed + _ROUNDING and abs(change / 1000 - passed) > 0.1 * passed + 0.001
            for change in changes
        )


def _seconds(number: re.Match[bytes]) -> float:
    if number[1]:
        return int(number[1].replace(b"-", b"")) * 86400.0
    return float(sum(float(part) * 60**place for place, part in enumerate(reversed(number[0].split(b":")))))
