"""Checks calibrate's promise: how many unseen good runs do the calibrated limits stop?

    python bench/calibration.py RUNS... [--splits 2000] [--replayed 1]

Each file is one source. Its successful runs are split in half at random, again and again; one half calibrates, and the
other is counted against the limits. The first splits are also replayed in full under the policy that calibrate prints.
"""

import argparse
import os
import random
import sys
from fractions import Fraction
from statistics import fmean

from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.calibration import (
    Gauge,
    Peak,
    limits,
    loop_settings,
    percent,
    runs_needed,
    thresholds_above,
    with_limits,
)
from halfhalt_processor.replay.events import sealed_events
from halfhalt_processor.replay.files import Files
from halfhalt_processor.replay.player import play
from halfhalt_processor.replay.run import Run

SHARES = (Fraction(1, 100), Fraction(2, 100), Fraction(5, 100), Fraction(10, 100))
POLICY = Policy()

Sample = tuple[Run, Peak]


def over(samples: list[Sample], limit: Peak) -> list[bool]:
    block_at = thresholds_above(limit.score, loop_settings(POLICY.merge(())))[1]
    return [peak.score >= block_at or peak.steps > limit.steps for _, peak in samples]


def stopped_in_replay(run: Run, policy: Policy) -> bool:
    commands = play(sealed_events(run), policy).commands
    # A budget's wrap-up is sent ahead, and names its step.
    due = (c for _, c in commands if (c.step or 0) <= len(run.steps) + bool(run.steps[-1].calls))
    return any(c.action != "nudge" and c.issuer in ("detector:loop", "detector:budget") for c in due)


def measure(samples: list[Sample], share: Fraction, splits: int, replayed: int) -> str:
    half = len(samples) // 2
    if half < runs_needed(share):
        return "too few"
    rates, shuffler = [], random.Random(0)
    for split in range(splits):
        mixed = shuffler.sample(samples, len(samples))
        limit = limits([peak for _, peak in mixed[:half]], share)
        counted = over(mixed[half:], limit)
        rates.append(fmean(counted))
        if split < replayed and share == SHARES[-1]:
            policy, _ = with_limits(POLICY, limit, None, None)
            for (run, _), expected in zip(mixed[half:], counted, strict=True):
                if stopped_in_replay(run, policy) and not expected:
                    sys.exit(f"{run.id} is within the limits, and was stopped all the same")
    return f"{fmean(rates):.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--splits", type=int, default=2000)
    parser.add_argument("--replayed", type=int, default=1)
    options = parser.parse_args()
    gauge = Gauge(POLICY)
    sources: dict[str, list[Sample]] = {}
    with Files(options.runs) as files:
        for file, run in files.runs():
            if run.outcome == "success" and not run.went_wrong:
                sources.setdefault(os.path.basename(file).partition(".")[0], []).append((run, gauge.measure(run)))
    sources["pooled"] = [sample for samples in sources.values() for sample in samples]
    print("| Source | Good runs |", " | ".join(map(percent, SHARES)), "|")
    print("|---|--:|" + "--:|" * len(SHARES))
    for name, samples in sources.items():
        cells = [measure(samples, share, options.splits, options.replayed) for share in SHARES]
        print(f"| {name} | {len(samples):,} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
