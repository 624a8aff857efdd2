"""Retry storms inside one execution: a failing dependency is tried again and again without back-off."""

from typing import Annotated

from msgspec import Meta, Struct

from halfhalt_detectors.detector import Context, Detector, Recovered, Verdict, Verdicts
from halfhalt_detectors.settings import Duration, Rung, Settings, describe_seconds
from halfhalt_protocol.content.faults import HOPELESS, PASSING
from halfhalt_protocol.events import Event, Retry, StepCompleted, StepFailed, ToolCompleted, ToolFailed
from halfhalt_protocol.findings import Evidence, RetryStormDetected
from halfhalt_protocol.limits import MAX_PREVIEW_CHARS

_Failure = Retry | ToolFailed | StepFailed
_Count = Annotated[int, Meta(ge=1)]

_MAX_DEPENDENCIES = 16
_MAX_TIMES = 100
_MAX_LAYERS = 4
# Pauses that grow by this much each time are back-off, however short the first ones are.
_GROWTH = 1.2
_NOTICEABLE_PAUSE = 0.02
_SHORTEST_RETRY_AFTER = 1.0  # a caller that waits any less is hammering, whatever it was told
_WAIT = "Wait before you use it again."


class RetryStormSettings(Settings, frozen=True, kw_only=True):
    ladder: tuple[Rung, ...] = ("throttle", "block")
    """Only an error that cannot pass, such as a bad key, goes beyond the first rung."""
    attempts: Annotated[int, Meta(ge=2, le=_MAX_TIMES)] = 8
    within: Duration = Duration(10)
    """It is a storm if `attempts` attempts fail within this time, with no success between them."""
    nested_attempts: _Count = 9
    """Failed attempts, at any pace, once one retry layer starts over inside another."""
    permanent_attempts: _Count = 5
    """Retries in a row of an error that cannot pass."""


class _Retries(Struct, omit_defaults=True):
    """What the retry layers around one call have done."""

    call_id: str | None = None
    count: int = 0
    hopeless: int = 0
    restarts: int = 0
    attempts: dict[str, int] = {}
    """The latest attempt number of each layer; the layer that spoke last comes last."""


class _Streak(Struct, omit_defaults=True):
    """One dependency's failures since its last success."""

    times: list[float] = []
    retries: _Retries | None = None
    reported: bool = False
    retry_at: float | None = None
    """When the latest failure said to come back."""


class RetryStormWindow(Struct, omit_defaults=True):
    streaks: dict[str, _Streak] = {}


class RetryStormDetector(Detector[RetryStormSettings, RetryStormWindow]):
    name = "retry_storm"
    events = (Retry, ToolCompleted, ToolFailed, StepCompleted, StepFailed)
    outage_kinds = ("no_backoff", "nested_retries")
    paces = True
    settings = RetryStormSettings
    window = RetryStormWindow

    def observe(
        self, event: Event, window: RetryStormWindow, settings: RetryStormSettings, context: Context
    ) -> Verdicts:
        if type(event) in (ToolCompleted, StepCompleted):
            return _succeed(event, window, context) if window.streaks else None
        if not (isinstance(event, _Failure) and _is_attempt(event)):
            return None
        dependency = _dependency(event, context)
        streak = window.streaks.pop(dependency, None) or _Streak()
        window.streaks[dependency] = streak
        verdicts = _end(window, list(window.streaks)[:-_MAX_DEPENDENCIES])
        if _is_parallel(streak, event, context):
            return verdicts
        _count(streak, event, settings)
        if finding := _judge(streak, event, settings, dependency):
            streak.reported = True
            finding.key = finding.dependency = dependency
            finding.retry_after = event.retry_after
            if call := context.call:
                finding.tool_name = call.tool_name
                finding.evidence = [
                    Evidence(
                        tool_name=call.tool_name,
                        tool_call_id=call.tool_call_id,
                        args=call.args.masked,
                        preview=call.args.preview[:MAX_PREVIEW_CHARS],
                        count=int(finding.score),
                    )
                ]
            verdicts.append(finding)
        return verdicts


def _dependency(event: Event, context: Context) -> str:
    named = getattr(event, "dependency", None) or (context.call.dependency if context.call else None)
    return named or getattr(event, "tool_name", None) or getattr(event, "model", None) or "model"


def _succeed(event: Event, window: RetryStormWindow, context: Context) -> Verdicts:
    """A call that works also ends the streak of whatever it was retrying inside."""
    dependency, call_id = _dependency(event, context), getattr(event, "tool_call_id", "")
    streaks = window.streaks.items()
    return _end(
        window, [name for name, s in streaks if name == dependency or (s.retries and s.retries.call_id == call_id)]
    )


def _end(window: RetryStormWindow, dependencies: list[str]) -> list[Verdict]:
    return [Recovered(name) for name in dependencies if window.streaks.pop(name).reported]


def _is_attempt(event: _Failure) -> bool:
    """A call or step that fails for reasons of its own is the loop detector's matter."""
    return isinstance(event, Retry) or (
        not event.refused and event.output is not None and event.output.fault in PASSING
    )


def _is_parallel(streak: _Streak, event: _Failure, context: Context) -> bool:
    """Many callers that each fail once, or each back off, are not one caller who retries fast."""
    if not isinstance(event, Retry):
        began = context.call.started if context.call else event.mono and event.mono - (event.duration or 0.0)
        return bool(streak.times) and began is not None and began < streak.times[-1] - 1e-6
    retries = streak.retries
    if retries is None:
        return False
    if retries.call_id != event.tool_call_id:
        return retries.call_id in context.execution.calls  # one call is followed at a time
    return next(reversed(retries.attempts.items()), None) == (event.layer or "", event.attempt)


def _count(streak: _Streak, event: _Failure, settings: RetryStormSettings) -> None:
    if event.mono is not None:
        if streak.retry_at is not None and event.mono >= streak.retry_at:
            streak.times.clear()  # it has waited as long as it was asked to
        streak.times = [*streak.times[1 - settings.attempts :], event.mono]
        streak.retry_at = event.mono + max(event.retry_after, _SHORTEST_RETRY_AFTER) if event.retry_after else None
    if not isinstance(event, Retry):
        return
    retries = streak.retries
    if retries is None or retries.call_id != event.tool_call_id:
        retries = streak.retries = _Retries(event.tool_call_id)
    layer = event.layer or ""
    retries.count += 1
    retries.hopeless = retries.hopeless + 1 if event.output and event.output.fault in HOPELESS else 0
    retries.restarts += event.attempt <= retries.attempts.pop(layer, 0)
    retries.attempts = dict([*retries.attempts.items(), (layer, event.attempt)][-_MAX_LAYERS:])
    if (event.delay or 0.0) * settings.attempts > settings.within:
        streak.times.clear()  # it has said that it will wait


def _judge(streak: _Streak, event: _Failure, settings: RetryStormSettings, name: str) -> RetryStormDetected | None:
    error = f"status {event.status_code}" if event.status_code else event.error_type or "an error"
    retries = streak.retries if isinstance(event, Retry) else None
    if retries and retries.hopeless >= settings.permanent_attempts:
        return RetryStormDetected(
            kind="permanent_error",
            message=f"`{name}` was retried {retries.hopeless} times on {error}, which will not pass by itself.",
            advice="Change the request or the credentials, or report the error.",
            severity=1 + (retries.hopeless >= settings.permanent_attempts + 2),
            score=retries.hopeless,
            threshold=settings.permanent_attempts,
        )
    if retries and retries.restarts >= 2 and len(retries.attempts) > 1 and retries.count >= settings.nested_attempts:
        return RetryStormDetected(
            kind="nested_retries",
            message=f"`{name}` failed {retries.count} times with {error}: "
            f"{len(retries.attempts)} retry layers multiply each other's attempts.",
            advice=_WAIT,
            score=retries.count,
            threshold=settings.nested_attempts,
        )
    times = streak.times
    if len(times) >= settings.attempts and times[-1] - times[0] <= settings.within and not _backs_off(times):
        return RetryStormDetected(
            kind="no_backoff",
            message=f"`{name}` failed {len(times)} times in {describe_seconds(times[-1] - times[0])} with {error}, "
            "and was retried without back-off.",
            advice=_WAIT,
            score=len(times),
            threshold=settings.attempts,
        )
    return None


def _backs_off(times: list[float]) -> bool:
    """Whether the pauses grow. It compares the two halves of the list, since jitter makes single pauses shrink."""
    half = (len(times) - 1) // 2
    if not half:
        return False
    early, late = times[half] - times[0], times[-1] - times[-1 - half]
    return late / half >= _NOTICEABLE_PAUSE and late >= early * _GROWTH**half
