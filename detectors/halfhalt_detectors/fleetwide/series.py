"""A series: one agent's runs under one session or correlation id, and what they keep doing."""

from msgspec import Struct

from halfhalt_detectors.fleetwide.settings import AcrossRunsSettings
from halfhalt_protocol.log import Deed, RunEnded

MAX_OUTCOMES = 16  # of one run; a longer one is taken to have found something new
MAX_WRITES = 4
ANSWER_BUYS = 250  # runs
_STOP_AFTER = 30
_NUDGES_BEFORE_A_STOP = 2


class Habit(Struct, array_like=True):
    deed: Deed
    runs: int
    at: float
    """When it was last done, or tried."""


class Series(Struct, omit_defaults=True):
    at: float = 0.0
    task: int = 0
    task_form: int = 0
    outcomes: list[int] = []
    """The latest first."""
    alike: int = 0
    """The number of runs in a row with the same task, of which only the first found anything new."""
    akin: int = 0
    """Runs in a row whose tasks differ at most in their numbers."""
    habits: list[Habit] = []
    unanswered: int = 0
    excused: int = 0
    """How many more runs the model's answer to a nudge allows."""
    announced: int = 0
    """The severity that all partitions were last told."""
    announced_at: float = 0.0

    def add(self, run: RunEnded, now: float, settings: AcrossRunsSettings) -> None:
        known = run.task == self.task and not run.unseen and set(run.outcomes) <= set(self.outcomes)
        self.alike = self.alike + 1 if known else 1
        self.akin = self.akin + 1 if run.task_form == self.task_form else 1
        self.at, self.task, self.task_form = now, run.task, run.task_form
        self.outcomes = list(dict.fromkeys(run.outcomes + self.outcomes))[: 2 * MAX_OUTCOMES]
        self.unanswered = 0 if run.answered or not known else self.unanswered + run.nudged
        self.excused = ANSWER_BUYS if run.answered else max(self.excused - 1, 0)

        earlier = {one.deed.hash: one for one in self.habits if run.started_at - one.at <= settings.within}
        self.habits = [
            Habit(deed, (earlier.pop(deed.hash).runs if deed.hash in earlier else 0) + (not deed.refused), now)
            for deed in run.deeds
        ]
        if known and run.nudged:
            # It left the write out because it was told to. The next run's model will not remember that.
            self.habits += [one for one in earlier.values() if one.deed.call][: MAX_WRITES + 1 - len(self.habits)]

    def trouble(self, settings: AcrossRunsSettings) -> tuple[Habit | None, int]:
        """The habit that looks most like a loop, and its severity."""
        loops = [one for one in self.habits if not self.excused and self._is_loop(one, settings.runs)]
        if not loops:
            return None, 0
        habit = max(loops, key=lambda one: (one.deed.call is not None, one.runs, one.deed.weighty))
        lasting = min(self.alike, habit.runs) > _STOP_AFTER and self.unanswered >= _NUDGES_BEFORE_A_STOP
        return habit, 1 + (lasting and habit.deed.stoppable)

    def _is_loop(self, habit: Habit, runs: int) -> bool:
        if min(habit.runs, self.alike) >= runs:
            return True
        # If the tasks are worded differently, a repeated write is probably routine, such as a chat's "one moment,
        # please".
        return habit.runs >= 2 * runs and (habit.deed.call is None or (habit.deed.weighty and self.akin >= 2 * runs))
