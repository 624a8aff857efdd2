"""Keeps one score for each execution: a step that brings nothing new adds to it, and one that does shrinks it."""

from bisect import bisect_right

from halfhalt_detectors.detector import Context, Detector, Recovered, Verdicts
from halfhalt_detectors.loop.judge import CHANGE, NEWS, NOTHING, Judge, Judgement, intent_of, key_of
from halfhalt_detectors.loop.settings import NUDGE_AT, LoopSettings
from halfhalt_detectors.loop.window import LoopWindow, Suspect
from halfhalt_detectors.loop.wording import ADVICE, describe
from halfhalt_detectors.state import OpenCall
from halfhalt_protocol.events import (
    Event,
    ExecutionStarted,
    Progress,
    StepCompleted,
    ToolCompleted,
    ToolFailed,
    UserMessage,
    Waiting,
)
from halfhalt_protocol.findings import Evidence, LoopDetected

KEPT_AFTER_NEWS = 0.6
# Waiting draws the score towards a value just past the first threshold, which it reaches after some 60 polls.
_WAITING_SCORE = 1.2 * NUDGE_AT
_WAITING_PULL = 0.03
_MAX_SUSPECTS = 8
_MAX_FAILING = 8
_PREVIEW_CHARS = 100
_FAILURES = ("failing_call", "same_error")


class LoopDetector(Detector[LoopSettings, LoopWindow]):
    name = "loop"
    events = (ToolCompleted, ToolFailed, StepCompleted, ExecutionStarted, UserMessage, Progress, Waiting)
    settings = LoopSettings
    window = LoopWindow

    def observe(self, event: Event, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
        if isinstance(event, ToolCompleted | ToolFailed):
            return _end_call(event, window, settings, context)
        if isinstance(event, StepCompleted):
            if event.duration is not None:
                window.pace.think(event.duration)
            return None
        if isinstance(event, ExecutionStarted):
            window.pace.busy_until = event.mono
            return None
        if isinstance(event, Waiting) and event.on != "person":
            return None
        return _start_afresh(window, event)


def _start_afresh(window: LoopWindow, event: Event) -> Verdicts:
    reported, usual, fresh = window.reported, window.pace.usual, LoopWindow()
    for name in window.__struct_fields__:
        setattr(window, name, getattr(fresh, name))
    window.pace.usual, window.pace.busy_until = usual, event.mono
    return [Recovered()] if reported else None


def _end_call(
    event: ToolCompleted | ToolFailed, window: LoopWindow, settings: LoopSettings, context: Context
) -> Verdicts:
    call, output = context.call, event.output
    refused = event.refused if isinstance(event, ToolFailed) else None
    if call is None or output is None:
        return None
    if call.kind == "human" and not refused:
        return _start_afresh(window, event)
    _enter_turn(window, call.turn)
    intent = intent_of(call)
    thinking = window.pace.call(call.started, event.mono, waits=output.pending or output.size < 3)
    if intent == "wait" and call.kind != "poll":
        window.pace.rested_in = window.turn
    judge = Judge(window, call, output, intent)
    if refused:
        judgement = judge.refusal() if refused == "blocked" else NOTHING
    elif output.fault or isinstance(event, ToolFailed):
        judgement = judge.error(flagged=isinstance(event, ToolFailed))
    else:
        judgement = judge.result()
    if thinking is not None and (judgement is NEWS or judgement is CHANGE or window.pace.usual is None):
        window.pace.learn(thinking)

    if judgement is NEWS or judgement is CHANGE:
        window.work = key_of(window.work, output.masked)
    elif judgement is not NOTHING:
        _suspect(window, call, judgement, "" if refused else output.preview)
    return _score(window, judgement, settings, context)


def _enter_turn(window: LoopWindow, turn: int) -> None:
    if turn > window.turn:
        window.turn, window.score_before, window.strike, window.floor = turn, window.score, 0.0, 0.0


def _suspect(window: LoopWindow, call: OpenCall, judgement: Judgement, result: str) -> None:
    evidence = Evidence(
        tool_name=call.tool_name,
        tool_call_id=call.tool_call_id,
        args=call.args.masked,
        preview=call.args.preview[:_PREVIEW_CHARS],
        count=judgement.times,
        blockable=judgement.blockable,
    )
    others = [s for s in window.suspects if s.call.args != evidence.args or s.call.tool_name != call.tool_name]
    window.suspects = [*others[1 - _MAX_SUSPECTS :], Suspect(evidence, judgement.kind, result[:_PREVIEW_CHARS])]
    if len(window.failing) > _MAX_FAILING:
        del window.failing[next(iter(window.failing))]


def _score(window: LoopWindow, judgement: Judgement, settings: LoopSettings, context: Context) -> Verdicts:
    """A turn is scored as a whole, again after each of its calls: as news if any brought news, else as its worst."""
    if judgement is NEWS or judgement is CHANGE:
        window.news_in = window.turn
    if judgement is CHANGE:
        window.changed_in = window.turn
        window.failing.clear()
        window.suspects.clear()
    window.strike, window.floor = max(window.strike, judgement.strike), max(window.floor, judgement.floor)
    before = window.score_before
    if window.changed_in == window.turn:
        window.score = before * KEPT_AFTER_NEWS
    elif window.news_in == window.turn:
        window.score = max(before * KEPT_AFTER_NEWS, window.floor)
    elif window.strike:
        window.score = max(before + window.strike, window.floor)
    elif judgement.kind == "poll":
        window.score = before + (_WAITING_SCORE - before) * _WAITING_PULL

    struck = window.changed_in != window.turn and (window.floor or (window.strike and window.news_in != window.turn))
    severity = bisect_right(settings.thresholds, window.score + 1e-9)
    if struck or (judgement.kind == "poll" and window.news_in != window.turn):
        if not severity or not window.suspects or any(c.turn == window.turn for c in context.execution.calls.values()):
            return None
        window.reported = True
        return [_finding(window, severity if struck else 1, settings)]
    if window.reported and window.news_in == window.turn:
        # Looking around does not mend a failure, so that takes a change, or more than a look or two.
        stuck = window.suspects and window.suspects[-1].kind in _FAILURES
        if not stuck or window.score < settings.thresholds[0] / 2:
            window.reported = False
            return [Recovered()]
    return None


def _finding(window: LoopWindow, severity: int, settings: LoopSettings) -> LoopDetected:
    kind, message = describe(window.suspects)
    return LoopDetected(
        kind=kind,
        message=message,
        advice=ADVICE[kind],
        severity=severity,
        score=round(window.score, 2),
        threshold=settings.thresholds[severity - 1],
        evidence=[suspect.call for suspect in reversed(window.suspects)],
        tool_name=window.suspects[-1].call.tool_name or None,
    )
