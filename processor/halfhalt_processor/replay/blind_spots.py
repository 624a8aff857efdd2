"""Lists what replay could not see of a run, so that a lack of findings is not mistaken for a healthy run."""

from collections.abc import Sequence

from msgspec import Struct

from halfhalt_processor.replay.events import is_timed
from halfhalt_processor.replay.player import Verdict
from halfhalt_processor.replay.run import Call, Run
from halfhalt_processor.terminal import counted
from halfhalt_protocol.content.copy import Copy

_FEW = 3
"""A run with no more steps or calls than this cannot hide a loop."""
_MAX_NAMED = 5
_NO_CALLS = "no calls were found"


class BlindSpots(Struct, kw_only=True):
    calls: int
    steps: int
    untimed: bool = False
    unanswered: int = 0
    without_args: int = 0
    comparable: int = 0
    """Calls with both arguments and a result."""
    unseen: int = 0
    damaged: bool = False

    @property
    def names(self) -> list[str]:
        found = {
            "no_calls": not self.calls,
            "no_times": self.untimed,
            "missing_results": self.unanswered,
            "missing_arguments": self.without_args,
            "missing_calls": self.unseen,
            "damaged_file": self.damaged,
        }
        return [name for name, holds in found.items() if holds]

    @property
    def fatal(self) -> str | None:
        """Why a loop could not have been seen, if that is so."""
        if not self.calls:
            return _NO_CALLS if self.steps > _FEW else None
        if self.calls > _FEW and not self.comparable:
            return "no call has both arguments and a result"
        return "most calls that the model asked for are missing" if self.unseen > max(self.calls, _FEW) else None


def blind_spots(run: Run, verdict: Verdict) -> BlindSpots:
    total = verdict.total
    found = BlindSpots(calls=total.calls, steps=total.steps, unseen=run.unseen_calls, damaged=run.damaged)
    if run.exported:
        found.comparable = total.calls
        return found
    found.untimed = not is_timed(run)
    for call in (call for step in run.steps for call in step.calls):
        found.unanswered += not call.answered
        found.without_args += isinstance(call.args, Copy)
        found.comparable += is_comparable(call)
    return found


def is_comparable(call: Call) -> bool:
    return call.answered and not isinstance(call.args, Copy)  # which stands for arguments that are not recorded


class Doubts:
    """The runs and files that cannot be called good, whatever their verdict."""

    def __init__(self) -> None:
        self._runs: dict[str, list[str]] = {}
        self._without_calls: dict[str, bool] = {}

    def add(self, file: str, id: str, found: BlindSpots) -> None:
        if found.fatal:
            self._runs.setdefault(found.fatal, []).append(id)
        # A short conversation may well have no calls. We believe that if we could read calls from other runs in its
        # file.
        self._without_calls[file] = self._without_calls.get(file, True) and not (found.calls or found.fatal)

    def describe(self, unread: Sequence[str], without_runs: Sequence[str]) -> list[str]:
        doubts = [f"{reason} in {counted(len(ids), 'run')}: {some_of(ids)}" for reason, ids in self._runs.items()]
        if empty := [*(file for file, without in self._without_calls.items() if without), *without_runs]:
            doubts.append(f"{_NO_CALLS} in {counted(len(empty), 'recording')}: {some_of(empty)}")
        return doubts + [describe_unread(unread)] * bool(unread)


def describe_unread(files: Sequence[str]) -> str:
    return f"{counted(len(files), 'recording')} could not be read in full: {some_of(files)}"


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_NAMED]) + ", …" * (len(names) > _MAX_NAMED)
