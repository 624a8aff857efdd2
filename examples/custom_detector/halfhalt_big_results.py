"""A detector of your own: it speaks up when one huge tool result after another floods the model's context."""

from typing import Annotated

from msgspec import Meta, Struct

from halfhalt_detectors import Context, Detector, Recovered, Settings, Verdicts
from halfhalt_detectors.settings import Rung
from halfhalt_protocol.events import Event, ToolCompleted
from halfhalt_protocol.findings import Finding


class BigResultsSettings(Settings, frozen=True, kw_only=True):
    """The `[big_results]` section of the policy."""

    ladder: tuple[Rung, ...] = ("nudge",)
    characters: Annotated[int, Meta(gt=0)] = 20_000
    in_a_row: Annotated[int, Meta(gt=0)] = 3


class BigResultsWindow(Struct):
    """All that the detector remembers of one execution."""

    streak: int = 0


class BigResults(Detector[BigResultsSettings, BigResultsWindow]):
    name = "big_results"
    events = (ToolCompleted,)
    settings = BigResultsSettings
    window = BigResultsWindow

    def observe(
        self, event: Event, window: BigResultsWindow, settings: BigResultsSettings, context: Context
    ) -> Verdicts:
        assert isinstance(event, ToolCompleted)
        if event.output is None or event.output.size < settings.characters:
            window.streak = 0
            return [Recovered()]
        window.streak += 1
        if window.streak < settings.in_a_row:
            return None
        finding = Finding(
            kind="big_results",
            message=f"{window.streak} results in a row had {settings.characters:,} characters or more.",
            advice="Ask for less: filter, page, or name the fields that you need.",
            severity=window.streak // settings.in_a_row,
            score=window.streak,
            threshold=settings.in_a_row,
            tool_name=event.tool_name,
        )
        return [finding]
