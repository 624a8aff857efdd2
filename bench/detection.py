"""How detection does on recorded runs, and whether its thresholds carry over: `python bench/detection.py RUNS...`.

Each file is one source, in the run format with outcomes. For the second table each source is left out in turn, and is
judged by the lowest thresholds that cancel no good run of the others and disturb at most 2% of them.
"""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from halfhalt_detectors.builtin.loop.settings import BLOCK_AT, CANCEL_AT, NUDGE_AT
from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.events import sealed_events
from halfhalt_processor.replay.files import Files
from halfhalt_processor.replay.player import play

_LONG = 25  # calls
_MOST_DISTURBED = 0.02
_DEFAULT = NUDGE_AT, CANCEL_AT
# One replay tries one of each: the first command depends on the nudge's threshold, and a cancel hardly does.
_GRID = [(1.5, 6.0), (1.75, 6.5), (2.0, 7.0), (2.25, 7.5), (2.4, 8.0), _DEFAULT, (2.75, 9.0), (3.0, 10.0), (4.0, 12.0)]
_COLUMNS = "Good runs | Stopped | Disturbed | Short runaways acted on | Long runaways' calls saved"


@dataclass
class Judged:
    source: str
    good: bool
    calls: int
    acted: dict[float, bool]
    """By the nudge's threshold."""
    saved: dict[float, int | None]
    """The calls after the cancel, by its threshold."""


def judge(paths: list[str]) -> Iterable[Judged]:
    policies = {
        (nudge, cancel): Policy(f"loop.thresholds = {[nudge, min(BLOCK_AT, cancel - 1), cancel]}")
        for nudge, cancel in _GRID
    }
    with Files(paths) as files:
        for file, run in files.runs():
            good = run.outcome == "success" and not run.went_wrong
            if not (good or (run.outcome == "failure" and run.ended_by.endswith("_limit"))):
                continue
            calls, events = sum(len(step.calls) for step in run.steps), list(sealed_events(run))
            judged = Judged(os.path.basename(file).partition(".")[0], good, calls, {}, {})
            for (nudge, cancel), policy in policies.items():
                commands = play(events, policy).commands
                judged.acted[nudge] = bool(commands)
                judged.saved[cancel] = next(
                    (calls - 1 - at for at, one in commands if one.action in ("wrap_up", "cancel")), None
                )
            yield judged


def fit(runs: list[Judged]) -> tuple[float, float]:
    good = [run for run in runs if run.good]
    nudges = (nudge for nudge, _ in _GRID if sum(run.acted[nudge] for run in good) <= _MOST_DISTURBED * len(good))
    cancels = (cancel for _, cancel in _GRID if all(run.saved[cancel] is None for run in good))
    return next(nudges, _GRID[-1][0]), next(cancels, _GRID[-1][1])


def row(name: str, runs: list[Judged], thresholds: dict[str, tuple[float, float]]) -> str:
    def acted(run: Judged) -> bool:
        return run.acted[thresholds[run.source][0]]

    def saved(run: Judged) -> int | None:
        return run.saved[thresholds[run.source][1]]

    def share(part: int, whole: int) -> str:
        return f"{part / whole:.1%} of {whole:,}" if whole else ""

    good = [run for run in runs if run.good]
    short = [run for run in runs if not run.good and run.calls < _LONG]
    long = [run for run in runs if not run.good and run.calls >= _LONG]
    cells = (
        f"{len(good):,}",
        str(sum(saved(run) is not None for run in good)),
        str(sum(map(acted, good))),
        share(sum(map(acted, short)), len(short)),
        share(sum(saved(run) or 0 for run in long), sum(run.calls for run in long)),
    )
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    runs = list(judge(sys.argv[1:] or sys.exit(__doc__)))
    sources = sorted({run.source for run in runs})
    left_out = {source: fit([run for run in runs if run.source != source]) for source in sources}
    for title, thresholds in ("Source", dict.fromkeys(sources, _DEFAULT)), ("Left out (thresholds)", left_out):
        print(f"| {title} | {_COLUMNS} |\n|---|" + "--:|" * 5)
        for source in sources:
            name = f"{source} {thresholds[source]}" if thresholds is left_out else source
            print(row(name, [run for run in runs if run.source == source], thresholds))
        print(row("All", runs, thresholds), end="\n\n")


if __name__ == "__main__":
    main()
