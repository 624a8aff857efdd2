"""Tells a person's approval from a program's, by how soon it comes.

A wait for a person starts the loop detector afresh, and most frameworks end the run for it. So once a program has
approved, the next wait is reported only when it has lasted. A run that is resumed before that has never stopped.
"""

import threading
import weakref
from collections.abc import Callable, Hashable
from time import monotonic
from typing import Any

from halfhalt._host.threads import lock
from halfhalt.driver import swallowing

QUICKEST_PERSON = 1.0
"""Seconds."""


class Approvals:
    """Those of one run."""

    def __init__(self) -> None:
        self.asked_at: float | None = None
        self.automatic = False
        """The last one was."""
        self._held: list[Callable[[], object]] = []
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()

    @property
    def fresh(self) -> bool:
        """One has been asked for, and no person could have given it yet."""
        return (asked_at := self.asked_at) is not None and monotonic() - asked_at < QUICKEST_PERSON

    def ask(self) -> None:
        with self._lock:
            if self.asked_at is None:
                self.asked_at = monotonic()
                if self.automatic:
                    with swallowing("timing an approval"):
                        timer = threading.Timer(QUICKEST_PERSON, self.release)
                        timer.daemon = False  # an exit waits for it, so that the run gets its end
                        timer.start()
                        self._timer = timer

    def hold(self, report: Callable[[], object]) -> bool:
        """Keep a report until the wait has lasted. False if it is due now, and so the caller's to make."""
        with self._lock:
            if self._timer:
                self._held.append(report)
            return self._timer is not None

    def release(self) -> None:
        with self._lock:
            for report in self._take():
                report()

    def answer(self) -> None:
        with self._lock:
            if self.asked_at is not None:
                self.automatic, self.asked_at = self.fresh, None
                self._take() if self.automatic else self.release()

    def _take(self) -> list[Callable[[], object]]:
        if self._timer:
            self._timer.cancel()
        held, self._held, self._timer = self._held, [], None
        return held


_handed_back: dict[Hashable, tuple[Approvals, weakref.ref[Any]]] = {}
"""The runs that have just returned to their callers for an approval, oldest first."""


def hand_back(key: Hashable, approvals: Approvals, run: object) -> None:
    with lock:
        _handed_back.pop(key, None)
        while _handed_back and not _handed_back[oldest := next(iter(_handed_back))][0].fresh:
            del _handed_back[oldest]
        _handed_back[key] = approvals, weakref.ref(run)


def take_back(key: Hashable) -> tuple[bool, Any]:
    """Whether the approval was automatic, and the run that asked for it, if that is still about."""
    with lock:
        found = _handed_back.pop(key, None)
    if found is None:
        return False, None
    approvals, run = found[0], found[1]()
    approvals.answer()
    return approvals.automatic, run
