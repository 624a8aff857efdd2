"""Tells people what the gateway does: in a log, or beside the output of the command that it runs."""

import contextlib
import logging
import sys
import termios
import time
from collections import deque

from halfhalt import Execution, Finding
from halfhalt_processor.terminal import plain

_log = logging.getLogger("halfhalt.gateway")
_QUIET_FOR = 600.0
_MAX_REMEMBERED = 1000


class Teller:
    """A `Listener` that logs."""

    def __init__(self, name_runs: bool) -> None:
        self._name_runs = name_runs
        self._told: dict[str, float] = {}
        self.stops: dict[str, tuple[Execution, str]] = {}
        """The latest stopped runs that nobody has carried on, with the reasons."""
        # The emitter would say the same again, and only where the detectors are in this process.
        logging.getLogger("halfhalt.verdicts").setLevel(logging.ERROR)

    def _say(self, level: int, text: str, agent: str, id: str) -> None:
        _log.log(level, "%s", f"{agent} ({id}): {text}" if self._name_runs else text)

    def found(self, finding: Finding) -> None:
        self._say(logging.WARNING, f"{finding.detector}: {finding.message}", finding.agent, finding.execution_id)

    def acted(self, run: Execution, what: str) -> None:
        self._say(logging.WARNING, what, run.agent, run.id)

    def stopped(self, run: Execution, reason: str) -> None:
        if run.id not in self.stops:
            self._say(logging.INFO, f"stopped: {reason}", run.agent, run.id)
        self.stops[run.id] = run, reason
        if len(self.stops) > _MAX_REMEMBERED:
            del self.stops[next(iter(self.stops))]

    def revived(self, run: Execution) -> None:
        self.stops.pop(run.id, None)

    def blind(self, why: str) -> None:
        self._say_seldom(why.partition(":")[0], why)

    def broke(self, how: str) -> None:
        self._say_seldom(how, how)

    def _say_seldom(self, kind: str, text: str) -> None:
        if (now := time.monotonic()) - self._told.get(kind, -_QUIET_FOR) >= _QUIET_FOR:
            self._told[kind] = now
            _log.warning("%s", text)


class BesideCommand(logging.Handler):
    """Writes lines to standard error. While a full-screen program has the terminal, they wait for `flush`."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._lines: deque[str] = deque(maxlen=20)

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage().removeprefix("halfhalt: ")
        self._lines.append(plain(f"halfhalt: {text}{f' ({record.exc_info[1]!r})' if record.exc_info else ''}"))
        if not _is_raw():
            self.flush()

    def flush(self) -> None:
        with contextlib.suppress(OSError, ValueError, IndexError):
            while True:
                print(self._lines.popleft(), file=sys.stderr, flush=True)


def _is_raw() -> bool:
    try:
        return not termios.tcgetattr(2)[3] & termios.ICANON
    except termios.error:
        return False
