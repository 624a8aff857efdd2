"""Loops: steps that keep bringing nothing new."""

from msgspec import Struct

from halfhalt_detectors.detector import Context, Detector, Recovered, Verdicts
from halfhalt_detectors.settings import Rung, Settings
from halfhalt_protocol.events import Event, ToolCompleted, ToolFailed, UserMessage
from halfhalt_protocol.findings import Evidence, LoopDetected


class LoopSettings(Settings, frozen=True, kw_only=True):
    ladder: tuple[Rung, ...] = ("nudge", "block", "cancel")
    thresholds: tuple[float, ...] = (3, 5, 8)


class LoopWindow(Struct):
    seen: list[tuple[str, int, int]] = []
    score: int = 0
    struck_in_turn: int = 0


class LoopDetector(Detector[LoopSettings, LoopWindow]):
    name = "loop"
    events = (ToolCompleted, ToolFailed, UserMessage)
    settings = LoopSettings
    window = LoopWindow

    def observe(self, event: Event, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
        call = context.call
        if not isinstance(event, ToolCompleted | ToolFailed):
            window.seen, window.score = [], 0
            return None
        if call is None or event.output is None or call.kind in ("poll", "human"):
            return None
        outcome = (call.tool_name, call.args.masked, event.output.masked)
        if outcome not in window.seen and getattr(event, "refused", None) != "blocked":
            window.seen, window.score = [*window.seen[-63:], outcome], 0
            return [Recovered()]
        if window.struck_in_turn < call.turn:
            window.struck_in_turn = call.turn
            window.score += 1
        passed = [threshold for threshold in settings.thresholds if window.score >= threshold]
        if not passed:
            return None
        evidence = Evidence(tool_name=call.tool_name, tool_call_id=call.tool_call_id, args=call.args.masked)
        finding = LoopDetected(
            kind="repeat",
            message=f"`{call.tool_name}` was called {window.score + 1} times with the same result.",
            advice="Try something else.",
            severity=len(passed),
            score=window.score,
            threshold=passed[-1],
            evidence=[evidence],
            tool_name=call.tool_name,
        )
        return [finding]
