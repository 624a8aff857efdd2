"""Retry storms inside one execution: a failing dependency is tried again and again without back-off."""

from msgspec import Struct

from halfhalt_detectors.detector import Context, Detector, Recovered, Verdicts
from halfhalt_detectors.settings import Duration, Rung, Settings, describe_seconds
from halfhalt_protocol.events import Event, Retry, StepCompleted, StepFailed, ToolCompleted, ToolFailed
from halfhalt_protocol.findings import Evidence, Finding, RetryStormDetected
from halfhalt_protocol.fingerprint import Fingerprint

_MAX_DEPENDENCIES = 16
_MAX_FAILURES = 64
_MAX_LAYERS = 4
_HOPELESS = ("permanent", "auth", "quota")
_PASSING = ("transient", "rate_limit")
# Gaps that grow by this much each time are back-off, however short the first ones are.
_GROWTH = 1.3
_NOTICEABLE_GAP = 0.02


class RetryStormSettings(Settings, frozen=True, kw_only=True):
    ladder: tuple[Rung, ...] = ("throttle", "block")
    """Only an error that cannot pass, such as a bad key, goes beyond the first rung."""
    attempts: int = 8
    within: Duration = Duration(10)
    """So many failed attempts in so short a time, with no success between, are a storm."""
    nested_attempts: int = 9
    """Failed attempts, at any pace, once one retry layer starts over inside another."""
    permanent_attempts: int = 5


class _Streak(Struct, omit_defaults=True):
    """One dependency's failures since its last success."""

    times: list[float] = []
    count: int = 0
    hopeless: int = 0
    attempts: dict[str, int] = {}
    """The latest attempt number of each retry layer."""
    restarts: int = 0
    turn: int = -1
    call_id: str | None = None
    reported: bool = False


class RetryStormWindow(Struct, omit_defaults=True):
    streaks: dict[str, _Streak] = {}


class RetryStormDetector(Detector[RetryStormSettings, RetryStormWindow]):
    name = "retry_storm"
    events = (Retry, ToolCompleted, ToolFailed, StepCompleted, StepFailed)
    settings = RetryStormSettings
    window = RetryStormWindow

    def observe(
        self, event: Event, window: RetryStormWindow, settings: RetryStormSettings, context: Context
    ) -> Verdicts:
        if not isinstance(event, Retry | ToolFailed | StepFailed):
            if not window.streaks:
                return None
            dependency = _dependency(event, context)
            ended = window.streaks.pop(dependency, None)
            return [Recovered(dependency)] if ended and ended.reported else None
        if getattr(event, "refused", None):
            return None
        dependency = _dependency(event, context)
        streak = window.streaks.pop(dependency, None) or _Streak()
        window.streaks[dependency] = streak
        verdicts: list[Finding | Recovered] = []
        if len(window.streaks) > _MAX_DEPENDENCIES:
            oldest = next(iter(window.streaks))
            del window.streaks[oldest]
            verdicts.append(Recovered(oldest))
        if _count(streak, event, context) and (finding := _judge(streak, event, settings, dependency)):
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
                        preview=call.args.preview[:160],
                        count=streak.count,
                    )
                ]
            verdicts.append(finding)
        return verdicts


def _dependency(event: Event, context: Context) -> str:
    named = getattr(event, "dependency", None) or (context.call.dependency if context.call else None)
    return named or getattr(event, "tool_name", None) or getattr(event, "model", None) or "model"


def _count(streak: _Streak, event: Retry | ToolFailed | StepFailed, context: Context) -> bool:
    """Add the failure to the streak, if it is an attempt that follows another."""
    fault = (event.output or Fingerprint()).fault
    call = context.call
    if isinstance(event, ToolFailed):
        # A tool that fails for its own reasons is the loop detector's matter; so is a parallel batch that fails once.
        if (
            call is None
            or fault not in _PASSING
            or (
                call.turn == streak.turn
                and call.started is not None
                and streak.times
                and call.started <= streak.times[-1]
            )
        ):
            return False
        streak.turn = call.turn
    elif isinstance(event, Retry):
        if event.tool_call_id != streak.call_id:
            # Parallel calls that each back off are not one caller retrying fast: follow one of them.
            if streak.call_id in context.execution.calls:
                return False
            streak.call_id, streak.attempts, streak.restarts, streak.hopeless = event.tool_call_id, {}, 0, 0
        layer = event.layer or ""
        streak.restarts += event.attempt <= streak.attempts.get(layer, 0)
        if layer in streak.attempts or len(streak.attempts) < _MAX_LAYERS:
            streak.attempts[layer] = event.attempt
        streak.hopeless = streak.hopeless + 1 if fault in _HOPELESS else 0
    streak.count += 1
    if event.mono is not None:
        streak.times = [*streak.times[1 - _MAX_FAILURES :], event.mono]
    return True


def _judge(
    streak: _Streak, event: Retry | ToolFailed | StepFailed, settings: RetryStormSettings, dependency: str
) -> RetryStormDetected | None:
    error = event.error_type or "an error"
    if event.status_code:
        error = f"status {event.status_code}"
    if streak.hopeless >= settings.permanent_attempts:
        return RetryStormDetected(
            kind="permanent_error",
            message=f"`{dependency}` was retried {streak.hopeless} times on {error}, which will not pass by itself.",
            advice="Change the request or the credentials, or report the error.",
            severity=1 + (streak.hopeless >= settings.permanent_attempts + 2),
            score=streak.hopeless,
            threshold=settings.permanent_attempts,
        )
    if streak.restarts >= 2 and len(streak.attempts) > 1 and streak.count >= settings.nested_attempts:
        return RetryStormDetected(
            kind="nested_retries",
            message=f"`{dependency}` failed {streak.count} times with {error}: "
            f"{len(streak.attempts)} retry layers multiply each other's attempts.",
            advice="Wait before you use it again.",
            score=streak.count,
            threshold=settings.nested_attempts,
        )
    recent = streak.times[-min(settings.attempts, _MAX_FAILURES) :]
    if streak.count >= settings.attempts and len(recent) > 1 and len(recent) >= min(settings.attempts, _MAX_FAILURES):
        span = recent[-1] - recent[0]
        if span <= settings.within and not _backs_off(recent):
            return RetryStormDetected(
                kind="no_backoff",
                message=f"`{dependency}` failed {len(recent)} times in {describe_seconds(span)} with {error}, "
                "and was retried without back-off.",
                advice="Wait before you use it again.",
                score=len(recent),
                threshold=settings.attempts,
            )
    return None


def _backs_off(times: list[float]) -> bool:
    """Compares halves, not neighbours, because jitter makes single gaps shrink."""
    half = (len(times) - 1) // 2
    if not half:
        return False
    early, late = times[half] - times[0], times[-1] - times[-1 - half]
    return late / half >= _NOTICEABLE_GAP and late >= early * _GROWTH**half
