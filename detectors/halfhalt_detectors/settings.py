"""What every detector's section of the policy has in common."""

import math
import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

Mode = Literal["observe", "nudge", "enforce"]
Rung = Literal["report", "nudge", "block", "throttle", "interrupt", "pause", "wrap_up", "cancel"]
WRAP_UP_WITHIN = 120.0

_UNITS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for name in names.split()
}
_PART = re.compile(rf"(\d{{1,12}}(?:\.\d{{1,9}})?) ?({'|'.join(_UNITS)})(?![a-z]) ?")


class Duration(float):
    """Seconds, written as a number or as in "250ms", "30s", "5 min" or "1h30m"."""

    @classmethod
    def parse(cls, value: object) -> "Duration":
        text = str(value).strip().lower()
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan if _PART.sub("", text) else sum(float(n) * _UNITS[u] for n, u in _PART.findall(text))
        if not 0 < seconds < math.inf:
            raise ValueError(f'{str(value)[:40]!r} is not a duration above zero; write it like "30s", "5m" or "1h30m"')
        return cls(seconds)


class Share(float):
    """A part of a whole, written as in "5%"."""

    @classmethod
    def parse(cls, value: object) -> "Share":
        # A bare number could be a fraction or a percentage, and the two differ a hundredfold.
        found = re.fullmatch(r"(\d{1,3}(?:\.\d{1,9})?) ?%|0(?:\.0)?", str(value).strip())
        if not found or float(found[1] or 0) > 100:
            raise ValueError(f'{str(value)[:40]!r} is not a share; write it like "5%"')
        return cls(float(found[1] or 0) / 100)


def at_most(ladder: tuple[Rung, ...], rung: Rung) -> Rung:
    """`rung`, unless the ladder only ever reports or nudges."""
    return rung if set(ladder) - {"report", "nudge"} else "nudge" if "nudge" in ladder else "report"


def describe_seconds(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.2g} s" if seconds < 9.95 else "10 s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class Settings(Struct, frozen=True, kw_only=True):
    """A detector's section of the policy. Subclass it to add thresholds; every field needs a default."""

    enabled: bool = True
    mode: Mode = "enforce"
    ladder: Annotated[tuple[Rung, ...], Meta(min_length=1)] = ("report",)
    """What to do for a finding of severity 1, 2, and so on. `report` sends the finding and no command."""
    block_for: Duration = Duration(300)
    pause_for: Duration = Duration(3600)
    throttle_for: Duration = Duration(30)
    throttle_rate: Annotated[float, Meta(gt=0)] = 0.5
    wrap_up: bool = True
    """Whether a `cancel` rung gives the run a last step first."""
    wrap_up_within: Duration = Duration(WRAP_UP_WITHIN)

    @property
    def active(self) -> bool:
        """Whether the detector has anything to do."""
        return self.enabled
