"""Limits from a user's own good runs, by split-conformal calibration.

The detector is fixed beforehand, and the runs are used only to rank. A new run from the same source is then equally
likely to take any of the n + 1 places among n others, so it exceeds the k-th smallest with probability at most
(n + 1 - k) / (n + 1). The loop score and the step count each get half of the share that may be stopped.
"""

import glob
import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import chain, pairwise
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from halfhalt_detectors.builtin.loop import LoopDetector, LoopSettings, LoopWindow
from halfhalt_detectors.detector import Context, Verdicts
from halfhalt_detectors.policy import Policy, Resolved
from halfhalt_processor.policy_edit import with_rule, with_values
from halfhalt_processor.replay.judge import judge
from halfhalt_processor.replay.run import Run
from halfhalt_protocol.events import Event
from halfhalt_protocol.findings import Finding
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE

_MEASURES = 2
_HARMLESS = ("report", "nudge")
_ANY_SCORE = (1e-9, 2e-9)


class CalibrationError(ValueError):
    """There are too few runs to keep to the requested share."""


class Peak(Struct, frozen=True):
    """The most that one run reached."""

    score: float
    steps: int


class _Probe(LoopDetector):
    """The loop detector, made to do nothing, and to tell every score at which it could block or stop."""

    peak = 0.0

    def observe(self, event: Event, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
        telling = replace(settings, thresholds=_ANY_SCORE, ladder=("report", "cancel"), answers=0)
        for verdict in super().observe(event, window, telling, context) or ():
            if isinstance(verdict, Finding) and (verdict.severity > 1 or any(c.blockable for c in verdict.evidence)):
                self.peak = max(self.peak, verdict.score)
        return None


class Gauge:
    """Measures runs under a policy's tool kinds and loop settings, with nothing stepping in."""

    def __init__(self, policy: Policy, namespace: str | None = None) -> None:
        self._probe = _Probe()
        detectors = tuple(self._probe if isinstance(d, LoopDetector) else d for d in policy.detectors)
        self._policy = Policy(policy.text, observe=True, detectors=detectors)
        self._namespace = namespace

    def measure(self, run: Run) -> Peak:
        self._probe.peak = 0.0
        verdict = judge(run, self._policy, self._namespace)
        for where, error in verdict.faults.items():
            raise CalibrationError(f"{where} failed on run {run.id}: {error}")
        if run.exported:
            return Peak(self._probe.peak, verdict.total.steps)
        # A turn ends with a reply that calls nothing. Live it counts as a step, also where it was not recorded.
        ends = chain((before for before, step in pairwise(run.steps) if step.user_before), run.steps[-1:])
        return Peak(self._probe.peak, len(run.steps) + sum(bool(step.calls) for step in ends))


def runs_needed(share: Fraction) -> int:
    return math.ceil(_MEASURES / share) - 1


def limits(peaks: Sequence[Peak], share: Fraction) -> Peak:
    """A new run exceeds one of these with probability `share` at most."""
    count = len(peaks)
    rank = math.ceil((count + 1) * (1 - share / _MEASURES))
    if rank > count:
        possible = math.ceil(Fraction(1000 * _MEASURES, count + 1)) / 10
        raise CalibrationError(
            f"too few runs: a share of {percent(share)} needs {runs_needed(share):,} successful runs, and there "
            f"{'is' if count == 1 else 'are'} {count:,}. Record more"
            + (f", or use --share {possible:g}%" if possible < 100 else "")
        )
    return Peak(sorted(peak.score for peak in peaks)[rank - 1], sorted(peak.steps for peak in peaks)[rank - 1])


def thresholds_above(score: float, settings: LoopSettings) -> tuple[float, ...]:
    """Move the first rung that stops work to just above `score`, and the later ones with it.

    Not only the cancel: a blocked call is refused, so from there on the run is no longer the one that was measured.
    """
    old = settings.thresholds
    first = next((n for n, rung in enumerate(settings.ladder[: len(old)]) if rung not in _HARMLESS), None)
    if first is None:
        return old
    # Even if the good runs never repeat themselves, a block should not follow immediately after the nudge.
    floor = min(old[first], (old[first - 1] if first else 0) + 1)
    shift = max(floor, math.floor(score * 10 + 1e-6) / 10 + 0.1) - old[first]
    return (*old[:first], *(round(threshold + shift, 6) for threshold in old[first:]))


def budget_above(steps: int) -> int:
    """The last step that a budget allows is a wrap-up, which a run within the limit must not reach."""
    return steps + 1


def loop_settings(resolved: Resolved) -> LoopSettings:
    return cast(LoopSettings, resolved.settings[LoopDetector.name])


def with_limits(policy: Policy, limit: Peak, namespace: str | None, agent: str | None) -> tuple[Policy, int]:
    """The policy with `limit` written into it, and the number of the rule that has it (0 for the top)."""
    text, number = with_rule(policy, glob.escape(namespace or "") or "*", glob.escape(agent or "") or "*")
    loop = loop_settings(policy.resolve(namespace or DEFAULT_NAMESPACE, agent or "") if number else policy.merge(()))
    values: dict[str, Any] = {"thresholds": _tidy(thresholds_above(limit.score, loop))}
    if loop.ladder != loop_settings(policy.merge((number,) if 0 < number < len(policy.layers) else ())).ladder:
        values["ladder"] = list(loop.ladder)  # it came from a wider rule, and each rule must be valid by itself
    text = with_values(text, number, {"loop": values, "budget": {"steps": budget_above(limit.steps)}})
    for later, (_, sections) in enumerate(policy.layers):
        # A rule with a ladder of its own must not inherit thresholds that were made for another.
        if later > number and sections.get("loop", {}).keys() & {"ladder", "thresholds"} == {"ladder"}:
            kept = _tidy(loop_settings(policy.merge((later,))).thresholds)
            text = with_values(text, later, {"loop": {"thresholds": kept}})
    return Policy(text, detectors=policy.detectors), number


def _tidy(values: Sequence[float]) -> list[float]:
    return [value if value % 1 else int(value) for value in values]


def percent(share: Fraction) -> str:
    return f"{float(share * 100):g}%"
