"""The `[loop]` section of the policy."""

import math
from itertools import pairwise
from typing import Annotated

from msgspec import Meta
from msgspec.structs import force_setattr

from halfhalt_detectors.settings import Rung, Settings

NUDGE_AT, BLOCK_AT, CANCEL_AT = 2.5, 6.5, 8.3
_USUAL = {"report": NUDGE_AT, "nudge": NUDGE_AT, "pause": CANCEL_AT, "wrap_up": CANCEL_AT, "cancel": CANCEL_AT}


class LoopSettings(Settings, frozen=True, kw_only=True):
    ladder: tuple[Rung, ...] = ("nudge", "block", "cancel")
    thresholds: tuple[float, ...] = ()
    """The score that each rung needs; a step adds 1 at most. Left out, each action keeps its usual score."""
    answers: Annotated[int, Meta(ge=0)] = 2
    """How often in a run the model may answer a nudge with `INTENDED:`."""

    def __post_init__(self) -> None:
        if not self.thresholds:
            force_setattr(self, "thresholds", _usual_thresholds(self.ladder))
        if len(self.thresholds) != len(self.ladder):
            raise ValueError(
                f"`thresholds` has {len(self.thresholds)} values and `ladder` has {len(self.ladder)} rungs; "
                f"give one for each rung, as in thresholds = {list(_usual_thresholds(self.ladder))}"
            )
        if not all(low < high for low, high in pairwise((0, *self.thresholds, math.inf))):
            raise ValueError(
                f"`thresholds` must be above zero and rise from each rung to the next, and {list(self.thresholds)} "
                f"do not; the usual ones are {list(_usual_thresholds(self.ladder))}"
            )


def _usual_thresholds(ladder: tuple[Rung, ...]) -> tuple[float, ...]:
    thresholds: list[float] = []
    for rung in ladder:
        usual, before = _USUAL.get(rung, BLOCK_AT), thresholds[-1] if thresholds else 0.0
        thresholds.append(usual if usual > before else before + 2)
    return tuple(thresholds)
