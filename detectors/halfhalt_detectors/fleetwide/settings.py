"""The sections of the policy that belong to fleet detectors."""

from typing import Annotated, ClassVar

from msgspec import Meta

from halfhalt_detectors.settings import Duration, Rung, Settings


class UsualLengthSettings(Settings, frozen=True, kw_only=True):
    name: ClassVar[str] = "usual_length"

    ladder: tuple[Rung, ...] = ("nudge",)
    """The second rung is for a run that is twice as long again, and so on."""
    runs: Annotated[int, Meta(ge=1)] = 30
    """How many completed runs are needed before an agent's usual length is known."""
    times: Annotated[float, Meta(gt=1)] = 2.0
    at_least: Annotated[int, Meta(ge=0)] = 50
    """A run is never unusual before it has taken this many steps."""


class AcrossRunsSettings(Settings, frozen=True, kw_only=True):
    name: ClassVar[str] = "across_runs"

    ladder: Annotated[tuple[Rung, ...], Meta(max_length=2)] = ("nudge", "block")
    """The second rung is for more than 30 runs with nothing new, and two nudges unanswered."""
    runs: Annotated[int, Meta(ge=2)] = 5
    """This many runs with nothing new are a loop. Twice as many are needed if they differ in other ways."""
    within: Duration = Duration(2700)
    """The longest pause between two such runs."""

    def __post_init__(self) -> None:
        if self.ladder[0] not in ("report", "nudge"):
            raise ValueError('a few runs prove nothing, so `ladder` begins with "nudge" or "report"')


FLEET_SECTIONS = {one.name: one for one in (AcrossRunsSettings, UsualLengthSettings)}
