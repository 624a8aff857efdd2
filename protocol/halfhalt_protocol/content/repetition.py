"""Notices a reply that has fallen into repeating itself."""

_STRIDE = 128
_PROBE = 64
_KEPT = 16 * 1024
_MIN_CHARS = 2000
_MIN_COPIES = 5


class Repetition:
    """Takes a reply piece by piece. Its answer does not depend on where the pieces are cut."""

    def __init__(self) -> None:
        self._seen = self._pending = ""
        self.unit: str | None = None
        """The text that repeats, once that is sure."""

    def feed(self, text: str) -> bool:
        """Whether the reply so far has fallen into repeating itself."""
        pending, start = self._pending + text, 0
        while self.unit is None and len(pending) - start >= _STRIDE:
            self._look(pending[start : start + _STRIDE])
            start += _STRIDE
        self._pending = pending[start:] if self.unit is None else ""
        return self.unit is not None

    def _look(self, more: str) -> None:
        seen = self._seen = self._seen[-_KEPT:] + more
        if (at := seen.rfind(seen[-_PROBE:], 0, -1)) >= 0:
            period = len(seen) - _PROBE - at
            length, unit = max(_MIN_CHARS, _MIN_COPIES * period), seen[-period:]
            is_prose = sum(map(str.isalpha, unit)) > 0.6 * period
            if is_prose and length <= len(seen) and seen.endswith(seen[-length:-period]):
                self.unit = unit


def repeats_itself(text: str) -> bool:
    """For a whole reply."""
    return len(text) >= _MIN_CHARS and Repetition().feed(text)
