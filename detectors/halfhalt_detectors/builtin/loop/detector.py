"""Shows each call and reply to the rules, and turns the score into findings."""

from bisect import bisect_right

from msgspec.structs import replace

from halfhalt_detectors.builtin.loop import score, wording
from halfhalt_detectors.builtin.loop.delegation import judge_line, judge_relay
from halfhalt_detectors.builtin.loop.features import (
    ACKNOWLEDGEMENT,
    MODEL,
    Features,
    count_copies,
    features_of,
    intent_of,
    mix,
    name_key,
    note_reply,
)
from halfhalt_detectors.builtin.loop.rules import BY_NAME, NEWS, PROOF, SUSPICION, WAITING, Rule, rule_for
from halfhalt_detectors.builtin.loop.settings import LoopSettings
from halfhalt_detectors.builtin.loop.window import LoopWindow, Suspect
from halfhalt_detectors.detector import (
    Answered,
    Context,
    Detector,
    Escalate,
    Fruitless,
    Recovered,
    Unheeded,
    Verdict,
    Verdicts,
)
from halfhalt_detectors.runs.state import OpenCall
from halfhalt_detectors.settings import at_most
from halfhalt_protocol.content.faults import HOPELESS
from halfhalt_protocol.content.fingerprint import hash_of
from halfhalt_protocol.events import (
    Event,
    ExecutionEnded,
    ExecutionStarted,
    Fingerprint,
    Progress,
    ReplyRepeating,
    StepCompleted,
    StepFailed,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
    UserMessage,
    Waiting,
)
from halfhalt_protocol.findings import Evidence, LoopDetected

_MAX_SUSPECTS = 6
_MAX_REPORTS = 32
_PREVIEW_CHARS = 100
_MAX_COPIES = 2
_ANSWER_BUYS = {PROOF: 25, SUSPICION: 250}
_HARMLESS = ("report", "nudge", "block")  # a block with no proof names no call, and so is a nudge
_UNRECORDED = Fingerprint(size=1)
_DELEGATION, _COPIES, _REPLY = "delegation", "copies", "repeating_reply"


class LoopDetector(Detector[LoopSettings, LoopWindow]):
    name = "loop"
    events = (
        ToolCompleted,
        ToolFailed,
        ToolStarted,
        StepStarted,
        StepCompleted,
        StepFailed,
        ReplyRepeating,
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
        if type(event) is ToolStarted:
            return _begin_call(window, settings, context)
        if type(event) is StepStarted:
            return _begin_step(event, window, settings, context)
        if type(event) is StepCompleted:
            return _end_step(event, window, settings, context)
        if type(event) is ReplyRepeating:
            return _cut_reply(event, window, settings, context)
        if type(event) is StepFailed:
            return _fail_step(event, window, settings, context)
        if type(event) is ExecutionStarted:
            window.began = window.pace.busy_until = event.mono
            return _begin_child(settings, context) if context.execution.parent_id else None
        if type(event) is ExecutionEnded:
            return [*_close_turn(window), *(_end_child(event, window, settings, context) or ())]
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
    if on == "compaction":
        window.reply, window.prompt_tokens = None, 0  # the summary is no news, and nor is the smaller prompt after it
        if window.news_in >= window.compacted_in:
            window.compacted_in = window.changed_in = window.unseen_in = window.turn + 1


def _start_afresh(event: Event, window: LoopWindow, context: Context) -> Verdicts:
    verdicts = [*_close_turn(window), *[Recovered()] * window.reported]
    usual, work, answers = window.pace.usual, window.work, window.answers
    window.clear()
    window.pace.usual, window.pace.busy_until, window.answers = usual, event.mono, answers
    window.news_in, window.calls_before_step = context.execution.turns, context.execution.call_count
    window.work = mix(work, name_key(context.execution.id))  # unlike any other
    return verdicts


def _begin_call(window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
    """Copies of a write do their harm before any of them has a result to judge."""
    call, (turn, _, before) = context.call, window.copies
    if call is None:
        return None
    copies = count_copies(window, call)
    # A few words, such as a key to press or an item to add, are often meant to be sent several times.
    writes = copies > _MAX_COPIES and intent_of(call) == "write" and (call.kind or call.args.size > ACKNOWLEDGEMENT)
    if not writes:
        return [Recovered(_COPIES)] if before > _MAX_COPIES and turn != call.turn else None
    evidence = _evidence(call, copies, blockable=True)
    finding = LoopDetected(
        kind=_COPIES,
        key=_COPIES,
        message=wording.describe_copies(evidence),
        advice=wording.ADVICE[_COPIES],
        score=copies,
        threshold=_MAX_COPIES + 1,
        evidence=[evidence],
        tool_name=call.tool_name,
    )
    return [Escalate(finding, (at_most(settings.ladder, "block"),))]


def _end_call(
    event: ToolCompleted | ToolFailed, window: LoopWindow, settings: LoopSettings, context: Context
) -> Verdicts:
    call, output = context.call, event.output
    refused = event.refused if type(event) is ToolFailed else None
    if call is None or output is None:
        return None
    if call.kind == "human" or refused == "deferred":
        return _start_afresh(event, window, context)
    if refused and refused != "blocked":
        return None
    if call.args.partial or output.partial:
        call = replace(call, args=_distinct(call.args, call.tool_call_id, context))
        output = _distinct(output, call.tool_call_id, context)
    verdicts = _enter_turn(window, call.turn)
    features = features_of(window, call, output, event)
    return verdicts + _judge(window, call, output, features, settings, context)


def _begin_step(event: StepStarted, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
    """Only now is it known that the step before called no tool."""
    execution, reply, verdicts = context.execution, window.reply, list[Verdict]()
    if reply and execution.call_count == window.calls_before_step and window.turn < execution.turns - 1:
        verdicts = _enter_turn(window, execution.turns - 1)
        window.pace.note_gap(event.mono, event.mono)
        verdicts += _judge(window, MODEL, reply, features_of(window, MODEL, reply), settings, context)
    window.reply, window.calls_before_step = None, execution.call_count
    return verdicts + [Recovered(_COPIES)] * (window.copies[2] > _MAX_COPIES)


def _end_step(event: StepCompleted, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
    reply, turn = _distinct(event.output, "", context) if event.output else _UNRECORDED, context.execution.turns
    verdicts = _close_turn(window) if window.turn < turn else []
    note_reply(window, event, reply, turn)
    window.cost = event.cost
    if reply.repeating:
        verdicts += _enter_turn(window, turn)
        return verdicts + _judge(window, MODEL, reply, features_of(window, MODEL, reply), settings, context)
    told = context.execution.escalations.get((LoopDetector.name, ""))
    if reply.intended is not None and told and told.told_in_turn >= 0 and window.answers < settings.answers:
        on_proof = any(suspect.call.blockable for suspect in window.suspects) or window.proofs
        steps = _ANSWER_BUYS[PROOF if on_proof else SUSPICION]
        window.meant_until = turn + _ANSWER_BUYS[PROOF] - 1, max(turn + steps - 1, window.meant_until[1])
        window.answers, window.reported, window.suspects = window.answers + 1, False, []
        window.score, window.news_in = 0.0, turn
        verdicts.append(Answered(reply.intended, steps))
    return verdicts


def _cut_reply(event: ReplyRepeating, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
    """The step will have no reply to judge, so it counts now."""
    unit = replace(event.output or Fingerprint(), repeating=True)
    finding = LoopDetected(
        kind=_REPLY, key=_REPLY, message=wording.describe_cut(_shorten(unit.preview)), advice=wording.ADVICE[_REPLY]
    )
    verdicts: list[Verdict] = [Recovered(_REPLY), Escalate(finding, (at_most(settings.ladder, "interrupt"),))]
    verdicts += _enter_turn(window, context.execution.turns)
    window.reply = unit
    judged = _judge(window, MODEL, unit, features_of(window, MODEL, unit), settings, context)
    # The cut says all that a first nudge would.
    return verdicts + ([Unheeded(context.execution.id), *judged] if window.proofs > 1 else [])


def _fail_step(event: StepFailed, window: LoopWindow, settings: LoopSettings, context: Context) -> Verdicts:
    if event.refused or event.output is None or event.output.fault not in HOPELESS:
        return None
    error = _distinct(event.output, "", context)
    verdicts = _enter_turn(window, context.execution.turns)
    # A model that cannot be reached will never have a step in which to react.
    verdicts.append(Unheeded(context.execution.id))
    return verdicts + _judge(window, MODEL, error, features_of(window, MODEL, error), settings, context)


def _distinct(content: Fingerprint, call_id: str, context: Context) -> Fingerprint:
    """What was not seen whole may have differed in any way, so it gets hashes that nothing else has."""
    if not content.partial:
        return content
    execution = context.execution
    own = hash_of(repr((execution.id, execution.started_at, execution.turns, call_id)).encode())
    return replace(content, exact=own, masked=own, outline=0, form=0, gist=0, lines=b"")


def _close_turn(window: LoopWindow) -> list[Verdict]:
    rule, window.rule = BY_NAME.get(window.rule), ""
    fruitless = rule and rule.weight and rule.strength in (PROOF, SUSPICION)
    return [Fruitless(window.cost, window.turn)] if fruitless else []


def _enter_turn(window: LoopWindow, turn: int) -> list[Verdict]:
    if turn <= window.turn:
        return []
    verdicts = _close_turn(window)
    score.enter_turn(window, turn)
    return verdicts


def _judge(
    window: LoopWindow, call: OpenCall, output: Fingerprint, found: Features, settings: LoopSettings, context: Context
) -> list[Verdict]:
    blocked = window.suspect(call.tool_name, call.args.masked) if found.refused else None
    ours = blocked is not None and blocked.call.blockable
    rule = rule_for(found)
    if blocked and ours and rule.strength is not WAITING:
        rule = BY_NAME["insisting"]  # to insist on a call that we blocked is to repeat it
    score.add(window, rule)
    if rule.strength is NEWS:
        window.work = mix(window.work, call.args.masked + output.masked)
        window.changed_in = window.changed_in if found.intent in ("read", "search") else window.turn
    elif rule.weight:
        _suspect(window, call, output, found, rule, ours)

    deciding = BY_NAME[window.rule]
    if window.score < window.score_before and (deciding.strength is NEWS or ours):
        return _recover(window, settings)
    severity = _severity(window.score, settings)
    if not score.may_stop(window):
        severity = min(severity, next((n for n, rung in enumerate(settings.ladder) if rung not in _HARMLESS), severity))
    # The rest of the batch may yet bring news.
    if not (severity and deciding.weight) or any(
        other.turn == window.turn for other in context.execution.calls.values()
    ):
        return []
    window.reported = True
    kind, message = wording.describe(window.suspects)
    heard = context.execution.step > 0  # a run that reports no steps has no replies in which to find an answer
    finding = LoopDetected(
        kind=kind,
        message=message,
        advice=wording.advise(kind, may_answer=heard and window.answers < settings.answers),
        severity=severity,
        score=round(window.score, 2),
        threshold=settings.thresholds[severity - 1],
        evidence=[suspect.call for suspect in reversed(window.suspects) if suspect.call.tool_name],
        tool_name=window.suspects[-1].call.tool_name or None,
    )
    return [finding]


def _recover(window: LoopWindow, settings: LoopSettings) -> list[Verdict]:
    """A run that has only been nudged keeps its place on the ladder until its score has worn off."""
    window.suspects = []
    if window.score >= settings.thresholds[0] / 2 and _severity(window.score_before, settings) < 2:
        return []
    reported, window.reported = window.reported, False
    return [Recovered()] if reported else []


def _suspect(window: LoopWindow, call: OpenCall, output: Fingerprint, found: Features, rule: Rule, ours: bool) -> None:
    # A block goes by the arguments without their labels, and must not refuse a call for another request id.
    blockable = rule.strength is PROOF and not (found.refused or call.args.labels)
    kind = wording.kind_of(rule.name, found)
    suspect = Suspect(_evidence(call, found.times, blockable), kind, _shorten(output.preview))
    if known := window.suspect(call.tool_name, call.args.masked):
        window.suspects.remove(known)
        if ours:
            suspect = Suspect(_evidence(call, known.call.count + 1, True), known.kind, known.result, known.refusals + 1)
    window.suspects = [*window.suspects[1 - _MAX_SUSPECTS :], suspect]


def _evidence(call: OpenCall, count: int, blockable: bool) -> Evidence:
    return Evidence(
        tool_name=call.tool_name,
        tool_call_id=call.tool_call_id,
        args=call.args.masked,
        preview=_shorten(call.args.preview),
        count=count,
        blockable=blockable,
    )


def _shorten(preview: str) -> str:
    return preview if len(preview) <= _PREVIEW_CHARS else preview[: _PREVIEW_CHARS - 1] + "…"


def _severity(points: float, settings: LoopSettings) -> int:
    return bisect_right(settings.thresholds, round(points, 2))
