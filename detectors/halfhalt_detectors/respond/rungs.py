"""The command that each rung of a ladder makes from a finding."""

from halfhalt_detectors.runs.state import Execution
from halfhalt_detectors.settings import Rung, Settings
from halfhalt_protocol.commands import Command, Target
from halfhalt_protocol.findings import BudgetExceeded, Finding

_MAX_COOL_DOWN = 3600.0
WRAP_UP = (
    "This run is being stopped, and no more tool calls will run. Give your final answer now: "
    "say what you have done and found, and what is left to do."
)


def command_for(rung: Rung, finding: Finding, settings: Settings, execution: Execution) -> Command | None:
    """None if the rung only reports."""
    if rung == "report":
        return None
    command = Command(
        id=f"{finding.id}-{rung}",
        action=rung,
        target=Target(execution_id=execution.id),
        reason=finding.message,
        issuer=f"detector:{finding.detector}",
        text=f"{finding.message} {finding.advice}".strip(),
        finding_id=finding.id,
        as_of=execution.mono,
    )
    if rung == "block":
        command.calls = [call for call in finding.evidence if call.blockable]
        if command.calls:
            command.duration = float(settings.block_for)
        else:  # nothing to refuse, as with empty replies: the model is told once more
            command.id, command.action = f"{finding.id}-nudge", "nudge"
    elif rung == "throttle":
        command.target = Target(execution_id=execution.id, dependency=finding.dependency)
        if finding.retry_after:
            command.duration = min(finding.retry_after, _MAX_COOL_DOWN)
            command.jitter = command.duration / 4
        else:
            command.duration, command.rate = float(settings.throttle_for), settings.throttle_rate
    elif rung == "interrupt" and not finding.evidence and finding.kind == "repeating_reply":
        command.step = execution.step
    elif rung == "interrupt":
        # A write that is cut off may have happened or not, which is worse than waiting.
        open_calls = [(call, execution.calls.get(call.tool_call_id)) for call in finding.evidence]
        command.calls = [call for call, open_call in open_calls if open_call and open_call.kind != "write"]
        if not command.calls:
            return None
    elif rung == "pause":
        command.duration = float(settings.pause_for)
    elif rung == "wrap_up":  # leave out the finding's advice, which tells the model how to carry on
        command.text, command.within = f"{finding.message} {WRAP_UP}", float(settings.wrap_up_within)
        if isinstance(finding, BudgetExceeded) and finding.steps_left is not None:
            command.step = execution.step + finding.steps_left
    return command
