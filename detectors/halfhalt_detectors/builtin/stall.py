"""Finds stalls: a call, a step or a whole process that is alive but makes no progress.

Only heartbeats raise these findings. A heartbeat proves that the call is still open, whereas silence may be caused by a
failure in halfhalt.
"""

from msgspec import Struct

from halfhalt_detectors.detector import Context, Detector, Recovered, Verdicts
from halfhalt_detectors.limits import MAX_TROUBLES
from halfhalt_detectors.runs.state import OpenCall
from halfhalt_detectors.settings import Duration, Rung, Settings, describe_seconds
from halfhalt_protocol.content.intent import intent_of_name
from halfhalt_protocol.content.timeouts import timeout_in
from halfhalt_protocol.events import Event, Heartbeat, OpenExecution, ToolCompleted, ToolFailed
from halfhalt_protocol.findings import Evidence, Finding, StallDetected

_PAST_TIMEOUT = 1.05  # a tool's own timeout gives a better error than an interrupt, so it goes first


class StallSettings(Settings, frozen=True, kw_only=True):
    ladder: tuple[Rung, ...] = ("report", "interrupt")
    report_after: Duration = Duration(300)
    interrupt_after: Duration = Duration(3600)
    """For a call without a `deadline`. Successful runs have gaps of up to 18 minutes."""
    blocked_loop_after: Duration = Duration(30)


class StallWindow(Struct, omit_defaults=True):
    reported: list[str] = []


class StallDetector(Detector[StallSettings, StallWindow]):
    name = "stall"
    events = (Heartbeat, ToolCompleted, ToolFailed)
    settings = StallSettings
    window = StallWindow

    def observe(self, event: Event, window: StallWindow, settings: StallSettings, context: Context) -> Verdicts:
        beat, call = context.beat, context.call
        if beat is None:
            return _note(window, {_key(call): None}) if call and window.reported else None
        lag = context.execution.freezes.awake(beat.loop_lag, event.mono)
        found = {"loop": _blocked_loop(lag, settings), "run": _quiet_run(event, beat, settings, context)}
        if call:
            seconds = context.execution.freezes.awake(beat.calls[call.tool_call_id], event.mono)
            found[_key(call)] = _hung_call(call, seconds, beat, settings, context)
        return _note(window, found)

    def lost(self, silence: float, threshold: float) -> StallDetected:
        return lost(silence, threshold)


def lost(silence: float, threshold: float) -> StallDetected:
    return StallDetected(
        kind="lost",
        message=f"No event or heartbeat for {describe_seconds(silence)}. The process has died, frozen or been cut off.",
        score=silence,
        threshold=float(threshold),
    )


def _key(call: OpenCall) -> str:
    return f"call:{call.tool_call_id}"


def _note(window: StallWindow, found: dict[str, StallDetected | None]) -> Verdicts:
    verdicts: list[Finding | Recovered] = []
    for key, finding in found.items():
        if finding:
            finding.key = key
            verdicts.append(finding)
            if key not in window.reported:
                window.reported.append(key)
                del window.reported[:-MAX_TROUBLES]  # a call that was evicted never ends
        elif key in window.reported:
            window.reported.remove(key)
            verdicts.append(Recovered(key))
    return verdicts


def _own_time(seconds: float, beat: OpenExecution, context: Context) -> float:
    """The part of `seconds` that was not spent waiting for a person, a gate or a child."""
    execution = context.execution
    if beat.waiting or context.tree.running_children.get(execution.id):
        return 0.0
    return min(seconds, context.now - execution.child_ended_at) if execution.child_ended_at else seconds


def _hung_call(
    call: OpenCall, seconds: float, beat: OpenExecution, settings: StallSettings, context: Context
) -> StallDetected | None:
    limit: float = settings.interrupt_after
    if call.deadline is not None:
        # The author has said how long this call may take, so there is nothing to report before then.
        report_after = limit = call.deadline
    elif call.kind == "human" or (call.kind is None and intent_of_name(call.tool_name) == "ask"):
        return None
    else:
        seconds, report_after = _own_time(seconds, beat, context), min(settings.report_after, limit)
        if seconds >= limit:
            # Older emitters do not read the timeout, but the preview may show it.
            limit = max(limit, _PAST_TIMEOUT * (call.args.timeout or timeout_in(call.args.preview)))
    if seconds < report_after:
        return None
    threshold = limit if seconds >= limit else report_after
    return StallDetected(
        kind="hung_call",
        message=f"`{call.tool_name}` has not answered for {describe_seconds(seconds)} "
        f"(limit {describe_seconds(threshold)}).",
        advice="Try a smaller request or another tool, and do not repeat this call unchanged.",
        severity=2 if seconds >= limit else 1,
        score=seconds,
        threshold=float(threshold),
        evidence=[
            Evidence(
                tool_name=call.tool_name,
                tool_call_id=call.tool_call_id,
                args=call.args.masked,
                preview=call.args.preview[:160],
            )
        ],
        tool_name=call.tool_name,
        dependency=call.dependency,
    )


def _quiet_run(event: Event, beat: OpenExecution, settings: StallSettings, context: Context) -> StallDetected | None:
    since, freezes = context.execution.mono, context.execution.freezes
    if beat.calls or freezes.awake(beat.loop_lag, event.mono) >= settings.blocked_loop_after:
        return None
    if beat.step_silence is not None:
        kind, what, seconds = "silent_step", "The model has sent nothing", beat.step_silence
    elif event.mono is not None and since is not None:
        kind, what, seconds = "idle", "No step or call has begun", event.mono - since
    else:
        return None
    seconds = _own_time(freezes.awake(seconds, event.mono), beat, context)
    if seconds < settings.report_after:
        return None
    message = f"{what} for {describe_seconds(seconds)}, though the process is alive."
    return StallDetected(kind=kind, message=message, score=seconds, threshold=float(settings.report_after))


def _blocked_loop(lag: float, settings: StallSettings) -> StallDetected | None:
    if lag < settings.blocked_loop_after:
        return None
    message = f"The event loop has been blocked for {describe_seconds(lag)}; sync code is running on it."
    return StallDetected(kind="blocked_loop", message=message, score=lag, threshold=float(settings.blocked_loop_after))
