"""Shows each call and reply to the judge, and turns the score into findings."""

from bisect import bisect_right

from msgspec.structs import replace

from halfhalt_detectors.builtin.loop import score, wording
from halfhalt_detectors.builtin.loop.delegation import judge_line, judge_relay
from halfhalt_detectors.builtin.loop.judge import NEWS, NOTHING, TRIED, Judge, Judgement, mix, name_key
from halfhalt_detectors.builtin.loop.settings import LoopSettings
from halfhalt_detectors.builtin.loop.tools import intent_of, traits_of
from halfhalt_detectors.builtin.loop.window import LoopWindow, Suspect
from halfhalt_detectors.detector import Context, Detector, Recovered, Unheeded, Verdicts
from halfhalt_detectors.runs.state import OpenCall
from halfhalt_protocol.content.faults import HOPELESS
from halfhalt_protocol.content.fingerprint import hash_of
from halfhalt_protocol.events import (
    Event,
    ExecutionEnded,
    ExecutionStarted,
    Fingerprint,
    Progress,
    StepCompleted,
    StepFailed,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    UserMessage,
    Waiting,
)
from halfhalt_protocol.findings import Evidence, LoopDetected

_MAX_SUSPECTS = 6
_MAX_REPORTS = 32
_PREVIEW_CHARS = 100
_FAILURES = ("failing_call", "same_error")
_DELEGATION = "delegation"
_UNRECORDED = Fingerprint(size=1)
_MODEL = OpenCall(tool_name="", tool_call_id="", args=Fingerprint(), dependency="", turn=0)


class LoopDetector(Detector[LoopSettings, LoopWindow]):
    name = "loop"
    events = (
        ToolCompleted,
        ToolFailed,
        StepStarted,
        StepCompleted,
        StepFailed,
        ExecutionStarted,
        ExecutionEnded,
        UserMessage,
        Progress,
        Waiting,
    )
    outage_kinds = wording.FAILING_KINDS
    settings = LoopSettings
    window = LoopWindow

    def observe(self, event: Event, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
        if type(event) is ToolCompleted or type(event) is ToolFailed:
            return _end_call(event, window, settings, context)
        if type(event) is StepStarted:
            return _begin_step(event, window, settings, context)
        if type(event) is StepCompleted:
            window.reply = _distinct(event.output, "", context) if event.output else _UNRECORDED
            window.pace.think(event.duration)
            return None
        if type(event) is StepFailed:
            return _fail_step(event, window, settings, context)
        if type(event) is ExecutionStarted:
            window.began = window.pace.busy_until = event.mono
            return _begin_child(settings, context) if context.execution.parent_id else None
        if type(event) is ExecutionEnded:
            return _end_child(event, window, settings, context)
        if type(event) is Waiting and event.on != "person":
            _note_hold_up(event.on, window)
            return None
        if type(event) is Progress and event.output and not event.output.partial:
            return _report_progress(event, event.output.exact, window, context)
        return _start_afresh(event, window, context)


def _begin_child(settings: LoopSettings, context: Context) -> Verdicts:
    """Only the newest of a line can act on a nudge, and only a cancel of the oldest ends them all."""
    points, line = judge_line(context.tree, context.execution, LoopDetector.name)
    if not _severity(points, settings):
        return None
    message = wording.describe_hand_offs(len(line) - 1, [member.agent for member in line])
    oldest = next((member for member in line if member.status == "running"), context.execution)
    finding = _delegation(message, points, oldest.id, settings)
    if oldest is context.execution:
        return [finding]
    nudge = replace(finding, execution_id="", severity=1, threshold=settings.thresholds[0])
    return [nudge, Unheeded(oldest.id, _DELEGATION), finding]


def _end_child(event: ExecutionEnded, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
    tree, child = context.tree, context.execution
    parent = tree.executions.get(child.parent_id or "")
    parent_window = parent.windows.get(LoopDetector.name) if parent else None
    # A child inside a call is judged as that call, and children that run side by side take over from no one.
    if parent is None or parent_window is None or parent.calls or tree.running_children.get(parent.id):
        return None
    before = parent_window.relay.hand_offs if parent_window.relay else 0
    relay = judge_relay(event, child, window, parent_window)
    if relay.hand_offs <= before or not _severity(relay.hand_offs, settings):
        return None
    message = wording.describe_hand_offs(relay.hand_offs, relay.agents)
    return [Unheeded(parent.id, _DELEGATION), _delegation(message, relay.hand_offs, parent.id, settings)]


def _delegation(message: str, points: float, execution_id: str, settings: LoopSettings) -> LoopDetected:
    severity = _severity(points, settings)
    return LoopDetected(
        kind=_DELEGATION,
        key=_DELEGATION,
        message=message,
        advice=wording.ADVICE[_DELEGATION],
        severity=severity,
        score=round(float(points), 2),
        threshold=settings.thresholds[severity - 1],
        execution_id=execution_id,
    )


def _report_progress(event: Progress, text: int, window: LoopWindow, context: Context) -> Verdicts:
    """Words that have been said before show only that the run is alive."""
    reports = window.reports
    verdicts = None if text in reports else _start_afresh(event, window, context)
    window.reports = [*(other for other in reports[1 - _MAX_REPORTS :] if other != text), text]
    return verdicts


def _note_hold_up(on: str | None, window: LoopWindow) -> None:
    """A model that has been made to forget may look at each thing once more, if it had got anywhere since last time."""
    window.pace.held_up |= on in ("harness", "compaction")
    if on == "compaction" and window.news_in >= window.forgot_in:
        window.forgot_in = window.turn + 1


def _start_afresh(event: Event, window: LoopWindow, context: Context) -> Verdicts:
    reported, usual, work = window.reported, window.pace.usual, window.work
    window.clear()
    window.pace.usual, window.pace.busy_until = usual, event.mono
    window.work = mix(work, name_key(context.execution.id))  # unlike any other
    return [Recovered()] if reported else None


def _end_call(
    event: ToolCompleted | ToolFailed, window: LoopWindow, settings: LoopSettings, context: Context
) -> Verdicts:
    call, output = context.call, event.output
    if call is None or output is None:
        return None
    if call.args.partial or output.partial:
        call = replace(call, args=_distinct(call.args, call.tool_call_id, context))
        output = _distinct(output, call.tool_call_id, context)
    refused = event.refused if type(event) is ToolFailed else None
    intent = intent_of(call)
    if call.kind == "human" or refused == "deferred" or (intent == "ask" and window.pace.took_a_while(call, event)):
        return _start_afresh(event, window, context)
    score.enter_turn(window, call.turn)
    thinking = window.pace.call(call.started, event.mono, output)
    obeyed = not refused and window.pace.waited_as_asked(event, output)
    if obeyed or intent == "wait" or (not output.fault and window.pace.slept(call, event)):
        window.pace.rested_in = window.turn

    judge = Judge(window, call, output, intent)
    if refused:
        judgement = judge.refusal() if refused == "blocked" else NOTHING
    elif output.fault or type(event) is ToolFailed:
        judgement = judge.error(flagged=type(event) is ToolFailed)
    else:
        judgement = judge.result()
    progress = not judgement.strike and judgement is not NOTHING
    window.pace.learn(thinking, progress)
    if progress:
        window.work = mix(window.work, call.args.masked + output.masked)
        if window.suspects and all(traits_of(suspect.call.tool_name).moves for suspect in window.suspects):
            window.score_before = 0.0  # the moves led somewhere
    elif judgement.strike:
        _suspect(window, call, judgement, "" if refused else output.preview, refused=bool(refused))
    verdicts = _conclude(window, judgement, settings, context)
    # The agent has taken to waiting, and a paced poll must not stay blocked.
    return [Recovered()] if refused and judgement.kind == "poll" else verdicts


def _begin_step(event: StepStarted, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
    """Only now is it known that the step before called no tool."""
    execution, reply = context.execution, window.reply
    called = execution.call_count != window.calls_before_step
    window.reply, window.calls_before_step = None, execution.call_count
    if reply is None or called:
        return None
    score.enter_turn(window, execution.turns - 1)
    thinking = window.pace.call(event.mono, event.mono, reply)
    judgement = Judge(window, _MODEL, reply, None).reply()
    window.pace.learn(thinking, judgement is NEWS)
    if judgement is NEWS:
        window.work = mix(window.work, reply.masked)
        if window.suspects and not window.suspects[-1].call.tool_name:
            window.score_before = 0.0  # the trouble was the model's, and it has answered
    elif judgement.strike:
        _suspect(window, _MODEL, judgement, "")
    return _conclude(window, judgement, settings, context)


def _fail_step(event: StepFailed, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
    if event.refused or event.output is None or event.output.fault not in HOPELESS:
        return None
    score.enter_turn(window, context.execution.turns)
    judgement = Judge(window, _MODEL, _distinct(event.output, "", context), None).failed_step()
    if judgement.strike:
        _suspect(window, _MODEL, judgement, event.output.preview)
    # A model that cannot be reached will never have a step in which to react.
    return [Unheeded(context.execution.id), *(_conclude(window, judgement, settings, context) or ())]


def _distinct(content: Fingerprint, call_id: str, context: Context) -> Fingerprint:
    """What was not seen whole may have differed in any way, so it gets hashes that nothing else has."""
    if not content.partial:
        return content
    execution = context.execution
    own = hash_of(repr((execution.id, execution.started_at, execution.turns, call_id)).encode())
    return replace(content, exact=own, masked=own, outline=0, form=0, gist=0, lines=b"")


def _suspect(window: LoopWindow, call: OpenCall, judgement: Judgement, result: str, refused: bool = False) -> None:
    refusals = 0
    if known := window.suspect(call.tool_name, call.args.masked):
        window.suspects.remove(known)
        result = result or known.result
        refusals = known.refusals + 1 if refused and judgement.kind != "refused" else 0
    evidence = Evidence(
        tool_name=call.tool_name,
        tool_call_id=call.tool_call_id,
        args=call.args.masked,
        preview=_shorten(call.args.preview),
        count=judgement.times,
        blockable=judgement.blockable,
    )
    window.suspects.append(Suspect(evidence, judgement.kind, _shorten(result), refusals))
    del window.suspects[:-_MAX_SUSPECTS]


def _shorten(preview: str) -> str:
    return preview if len(preview) <= _PREVIEW_CHARS else preview[: _PREVIEW_CHARS - 1] + "…"


def _conclude(window: LoopWindow, judgement: Judgement, settings: LoopSettings, context: Context) -> Verdicts:
    if score.add(window, judgement):
        severity = _severity(window.score, settings)
        # The rest of the batch may yet bring news.
        if (
            not severity
            or judgement is TRIED
            or any(call.turn == window.turn for call in context.execution.calls.values())
        ):
            return None
        window.reported = True
        rising = window.score > window.score_before or window.floor > 0
        return [_finding(window, severity if rising else 1, settings)]
    if window.news_in != window.turn:
        return None
    # Looking around does not mend a failure: that takes a change, or more than a look or two.
    failing = window.changed_in != window.turn and window.suspects and window.suspects[-1].kind in _FAILURES
    if failing and window.score >= settings.thresholds[0] / 2:
        return None
    reported, window.reported = window.reported, False
    if not failing:
        window.suspects.clear()
    return [Recovered()] if reported else None


def _severity(points: float, settings: LoopSettings) -> int:
    return bisect_right(settings.thresholds, round(points, 2))


def _finding(window: LoopWindow, severity: int, settings: LoopSettings) -> LoopDetected:
    kind, message = wording.describe(window.suspects)
    return LoopDetected(
        kind=kind,
        message=message,
        advice=wording.ADVICE[kind],
        severity=severity,
        score=round(window.score, 2),
        threshold=settings.thresholds[severity - 1],
        evidence=[suspect.call for suspect in reversed(window.suspects) if suspect.call.tool_name],
        tool_name=window.suspects[-1].call.tool_name or None,
    )
