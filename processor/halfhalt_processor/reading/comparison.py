"""Guarded runs beside their control group: each difference with a 95% interval, or why there is none.

Runaways are rare and dear, so steps and cost have long tails, and the usual interval for a mean is too narrow for them.
`python -m bench.intervals` measures how often these hold the truth.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

from msgspec import Struct

from halfhalt_processor.ledger import Sample

LEAST_RUNS = 30
"""In each group."""
LEAST_STOPS = 8
"""That the control group must be large enough to hold. With fewer, it has mostly not met what a stop prevents."""
LEAST_QUIET = 150
"""In both groups together, if none called for a stop. That shows fewer than 2% of runs to be runaways."""
_MOST_UNCOSTED = 0.02  # of a group's runs
_SKEW_UNDERSTATED = 3  # times, by a small sample of a long tail; chosen by simulation
_Z = NormalDist().inv_cdf(0.975)


class Measure(Struct, kw_only=True):
    guarded: float | None
    control: float | None
    """Means for a run, or for completion the share. None if the group has no runs, or it was not measured."""
    difference: float | None = None
    """Guarded less control."""
    interval: tuple[float, float] | None = None
    verdict: str
    """lower or higher (when guarded), unclear (the interval includes 0), too_few or not_measured."""


class Comparison(Struct, kw_only=True):
    guarded_runs: int
    control_runs: int
    completion: Measure
    steps: Measure
    cost: Measure
    control_runs_needed: int
    """Before steps and cost are compared, going by the share of runs that has called for a stop so far."""


class _Moments(NamedTuple):
    runs: int
    mean: float
    variance: float
    third: float


def compare(guarded: Sample, control: Sample) -> Comparison:
    both = guarded, control
    enough = min(one.runs for one in both) >= LEAST_RUNS
    for_stops = (math.ceil(LEAST_STOPS * one.runs / one.stopped) for one in both if one.stopped)
    needed = max(LEAST_RUNS, min(for_stops, default=LEAST_QUIET - guarded.runs))
    tails_seen = enough and control.runs >= needed

    def means(total: str) -> Measure:
        ours, theirs = (_moments(one, total) for one in both)
        interval = _mean_interval(ours, theirs) if ours and theirs and tails_seen else None
        return _measure(ours and ours.mean, theirs and theirs.mean, interval)

    shares = [one.completed / one.runs if one.runs else None for one in both]
    costed = any(one.cost for one in both) and all(one.uncosted <= _MOST_UNCOSTED * one.runs for one in both)
    return Comparison(
        guarded_runs=guarded.runs,
        control_runs=control.runs,
        completion=_measure(shares[0], shares[1], _share_interval(guarded, control) if enough else None),
        steps=means("steps"),
        cost=means("cost") if costed else Measure(guarded=None, control=None, verdict="not_measured"),
        control_runs_needed=needed,
    )


def _measure(guarded: float | None, control: float | None, interval: tuple[float, float] | None) -> Measure:
    if guarded is None or control is None or interval is None:
        return Measure(guarded=guarded, control=control, verdict="too_few")
    verdict = "lower" if interval[1] < 0 else "higher" if interval[0] > 0 else "unclear"
    return Measure(guarded=guarded, control=control, difference=guarded - control, interval=interval, verdict=verdict)


def _share_interval(guarded: Sample, control: Sample) -> tuple[float, float]:
    """Newcombe's, from the Wilson interval of each share. It holds near 0 and 1 too."""
    (ours, below, above), (theirs, their_below, their_above) = _wilson(guarded), _wilson(control)
    return ours - theirs - math.hypot(below, their_above), ours - theirs + math.hypot(above, their_below)


def _wilson(sample: Sample) -> tuple[float, float, float]:
    """The share that completed, and how far its interval reaches below and above it."""
    count, share = sample.runs, sample.completed / sample.runs
    middle = (sample.completed + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
    return share, share - middle + reach, middle + reach - share


def _moments(sample: Sample, total: str) -> _Moments | None:
    if not (count := sample.runs):
        return None
    mean, square, cube = (getattr(sample, total + power) / count for power in ("", "_2", "_3"))
    # Sums are rounded, so runs that are all alike must not seem to differ by that, and for certain.
    variance = max(square - mean**2, 1e-9 * square) * count / max(count - 1, 1)
    return _Moments(count, mean, variance, cube - 3 * mean * square + 2 * mean**3)


def _mean_interval(ours: _Moments, theirs: _Moments) -> tuple[float, float]:
    """Welch's, made wider in two ways.

    A small group that has missed the tail understates its variance, so it is given at least the larger group's.
    And the side to which the difference is skewed gets Johnson's correction, while the other keeps its reach.
    """
    small, large = sorted((ours, theirs))
    error = math.sqrt(max(small.variance, large.variance) / small.runs + large.variance / large.runs)
    difference = ours.mean - theirs.mean
    if not error:
        return difference, difference
    freedom = small.runs - 1
    t = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)  # Student's
    skew = (ours.third / ours.runs**2 - theirs.third / theirs.runs**2) / error**3
    shift = _SKEW_UNDERSTATED * skew * (2 * t**2 + 1) / 6
    return difference - error * (t - min(shift, 0.0)), difference + error * (t + max(shift, 0.0))
