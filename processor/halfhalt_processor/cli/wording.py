"""How runs, findings and commands are put into words, the same in every command."""

import shlex

from rich.text import Text

from halfhalt_detectors.spend.amounts import describe
from halfhalt_processor.cli.screen import joined, span, styled
from halfhalt_processor.plans import describe_matcher, describe_rate
from halfhalt_processor.reading.audit import Case, Intervention
from halfhalt_processor.reading.lanes import Lane
from halfhalt_processor.reading.runs import state_of
from halfhalt_processor.summaries import RunSummary
from halfhalt_protocol.commands import STOPS, Command
from halfhalt_protocol.control import Control
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE

_STATUS_STYLES = {"running": "", "completed": "green", "cancelled": "red", "error": "red", "lost": "red"}
_WAITS = {"person": "waiting", "pause": "paused", "throttle": "throttled"}
_STATE_STYLES = {"cancelling": "bold red", "wrapping_up": "yellow", "wrapped_up": "yellow"}
_WITHHELD = {"observe": "observe mode", "nudge": "nudge mode", "holdout": "holdout", "cap": "max_cancels_per_minute"}
_ENDINGS = {"abandoned": "callers left"}
_OUTCOME_STYLES = {
    "applied": "green",
    "done": "green",
    "undelivered": "bold red",
    "unsupported": "red",
    "unread": "red",
}


def status_text(status: str, waiting: str | None = None) -> Text:
    if status == "running" and waiting:
        return styled(_WAITS.get(waiting, "waiting"), "cyan")
    return styled(status, _STATUS_STYLES.get(status, "yellow"))


def state_text(run: RunSummary | Lane) -> Text:
    state = state_of(run)
    return (
        status_text(state) if state == run.status else styled(state.replace("_", " "), _STATE_STYLES.get(state, "cyan"))
    )


def namespace_text(namespace: str | None) -> str:
    """Nothing for the default one, so that those who use no other never see the column."""
    return "" if namespace in (None, DEFAULT_NAMESPACE) else str(namespace)


def money(cost: float) -> str:
    """Nothing for a cost that is too small to show."""
    return describe("cost", cost) if cost >= 0.00005 else ""


def pasted(id: str) -> str:
    """An id as the last argument of a command that someone will paste into a shell."""
    return "-- " * id.startswith("-") + shlex.quote(id)


def action_text(command: Command) -> Text:
    return styled(command.action, "bold red" if command.action in STOPS else "bold cyan")


def terms(command: Command) -> str:
    """What a command asks for, besides its action."""
    parts = [", ".join(dict.fromkeys(call.tool_name or call.tool_call_id for call in command.calls))]
    parts += [f"the reply of step {command.step}"] if command.step and command.action == "interrupt" else []
    parts += [f"to {describe_rate(command.rate)} per process"] if command.rate else []
    parts += [f"for {span(command.duration)}"] if command.duration else []
    return " ".join(filter(None, parts))


def target_text(command: Command) -> str:
    target = command.target
    named = (("", target.execution_id), ("agent ", target.agent), ("dependency ", target.dependency))
    everyone = command.releases or "all runs"
    return ", ".join(name + value for name, value in named if value) or everyone


matcher_text = describe_matcher


def why_text(given: Command | Control) -> Text:
    said = given.text if isinstance(given, Command) and given.action == "nudge" and not given.finding_id else ""
    because = joined(given.reason, f'"{said}"' if said not in ("", given.reason) else "")
    return joined(styled(f"by {given.issuer}" + ":" * bool(because), "dim"), because)


def answer_text(status: str) -> Text:
    return styled("no receipt" if status == "pending" else status, _OUTCOME_STYLES.get(status, "yellow"))


def intended_text(reason: str, steps: int) -> Text:
    said = f'the model says that it is intended: "{reason}"' if reason else "the model says that it is intended"
    return joined(said, styled(f"({steps:,} more steps)", "dim"))


def withheld_text(withheld: str) -> Text:
    return styled(f"not sent ({_WITHHELD.get(withheld, withheld)})", "magenta")


def outcome_text(one: Intervention) -> Text:
    if one.withheld:
        return withheld_text(one.withheld)
    applied = sum(receipt.status == "applied" for receipt in one.receipts)
    if applied and one.outcome != "applied":
        return styled(f"applied by {applied:,} of {len(one.receipts):,}", "yellow")
    return answer_text(one.outcome)


def response_text(case: Case) -> Text:
    """What was done about a finding, or would have been, in two words."""
    if case.silenced_by:
        return styled(f"silenced by {case.silenced_by}", "dim")
    if not case.commands:
        return styled("reported", "dim")
    if case.ending:
        return joined(action_text(case.commands[0].command), styled(_ENDINGS.get(case.ending, case.ending), "dim"))
    # A breaker gives many throttles, and only those that find someone to hold get a receipt.
    one = next((one for one in case.commands if one.receipts), case.commands[0])
    if one.withheld:
        return styled(
            f"would {one.command.action}" + f" ({one.withheld})" * (one.withheld in ("cap", "holdout")), "magenta"
        )
    # A wrap-up that did not end the run is followed by a cancel.
    one = next((later for later in case.commands if later.command.follows), one)
    return joined(action_text(one.command), styled("answered", "green") if case.answer else outcome_text(one))
