"""How often the report's 95% intervals hold the truth, in simulated fleets: `python -m bench.intervals [TRIALS]`."""

import math
import random
import sys
from collections import Counter
from typing import NamedTuple

from halfhalt_processor.ledger import Sample
from halfhalt_processor.reading.comparison import compare


class Fleet(NamedTuple):
    """A good run's cost is log-normal with a median of 1. A runaway never completes."""

    spread: float
    runaways: float = 0.0
    """Their share of runs."""
    unguarded: float = 1.0
    """How many times a good run's cost a runaway has, if nothing stops it."""
    guarded: float = 1.0
    rescued: float = 0.0
    """The share of guarded runaways that a nudge brings to completion."""
    completion: float = 0.9

    def sample(self, runs: int, guarded: bool, chance: random.Random) -> Sample:
        sample = Sample(runs=runs)
        for _ in range(runs):
            cost = chance.lognormvariate(0, self.spread)
            if chance.random() < self.runaways:
                cost *= self.guarded if guarded else self.unguarded
                rescued = guarded and chance.random() < self.rescued
                sample.completed += rescued
                sample.stopped += not rescued and self.guarded != self.unguarded
            else:
                sample.completed += chance.random() < self.completion
            sample.cost += cost
            sample.cost_2 += cost**2
            sample.cost_3 += cost**3
        return sample

    @property
    def truth(self) -> dict[str, float]:
        cost = self.runaways * (self.guarded - self.unguarded) * math.exp(self.spread**2 / 2)
        return {"completion": self.runaways * self.rescued, "cost": cost}


FLEETS = {
    "no effect, light tail": Fleet(0.5),
    "no effect, heavy tail": Fleet(1.5),
    "no effect, nearly all complete": Fleet(1.0, completion=0.99),
    "no effect, 2% run away unseen": Fleet(0.7, 0.02, 50, 50),
    "2% run away at 50 times": Fleet(0.7, 0.02, 50, 2),
    "10% at 10 times, half rescued": Fleet(0.7, 0.1, 10, 2, 0.5),
    "30% at 5 times, heavy tail": Fleet(1.5, 0.3, 5, 1.5),
}
SIZES = ((30, 30), (100, 100), (570, 30), (1900, 100), (500, 500))
"""Guarded and control runs."""


def trial(fleet: Fleet, sizes: tuple[int, int], trials: int, seed: int = 0) -> Counter[tuple[str, str]]:
    """For each measure, how often it gave an interval, missed the truth, and claimed an effect that is not there."""
    chance, seen = random.Random(seed), Counter[tuple[str, str]]()
    for _ in range(trials):
        found = compare(fleet.sample(sizes[0], True, chance), fleet.sample(sizes[1], False, chance))
        for name, truth in fleet.truth.items():
            if interval := getattr(found, name).interval:
                seen[name, "told"] += 1
                seen[name, "missed"] += not interval[0] <= truth <= interval[1]
                seen[name, "false"] += interval[1] < 0 <= truth or truth <= 0 < interval[0]
    return seen


def main(trials: int = 2000) -> None:
    print(f"{'':32}{'guarded':>8}{'control':>8}" + f"{'told':>12}{'missed':>8}{'false':>8}" * 2)
    for name, fleet in FLEETS.items():
        for sizes in SIZES:
            seen = trial(fleet, sizes, trials)
            shares = "".join(
                f"{seen[measure, what] / trials:{width}.1%}"
                for measure in fleet.truth
                for what, width in (("told", 12), ("missed", 8), ("false", 8))
            )
            print(f"{name:32}{sizes[0]:8}{sizes[1]:8}{shares}")
    print("Shares of all trials: first for completion, then for cost.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
