"""`halfhalt calibrate`."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

import click

from halfhalt._transports.policy_file import load_policy
from halfhalt_detectors.policy import PolicyError, Sections
from halfhalt_processor.policy_lint import lint
from halfhalt_processor.replay.blind_spots import describe_unread, is_comparable, some_of
from halfhalt_processor.replay.calibration import (
    CalibrationError,
    Gauge,
    Peak,
    budget_above,
    limits,
    loop_settings,
    percent,
    with_limits,
)
from halfhalt_processor.replay.files import Files
from halfhalt_processor.replay.run import Call, Run
from halfhalt_processor.replay.source import InputError
from halfhalt_processor.terminal import counted, plain
from halfhalt_protocol.events import ExecutionEvent
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE

_LEFT_OUT = ("failed", "open", "no calls")
_NOTES = {
    "failed": "recorded as failed, and left out.",
    "open": "still open when exported, and left out.",
    "no calls": "in which no calls were found, left out.",
    "unknown": "without a recorded outcome, taken as successful.",
    "unanswered": "without recorded arguments or results, so the loop thresholds may be too low.",
    "delegating": "with sub-agents. Live, their steps count towards the budget too: raise or remove budget.steps.",
}


def _share(context: click.Context, parameter: click.Parameter, text: str) -> Fraction:
    if match := re.fullmatch(r"(\d{0,3}\.?\d{1,9}) ?(%?)", text.strip()):
        share = Fraction(match[1]) / (100 if match[2] else 1)
        if 0 < share < 1:
            return share
    raise click.BadParameter("write a share above 0 and below 100%, as in 2% or 0.02")


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--share", default="1%", show_default=True, callback=_share, help="The share of good runs that may be stopped."
)
@click.option("--policy", "policy_path", metavar="FILE", envvar="HALFHALT_POLICY", help="The policy to start from.")
@click.option("--namespace", metavar="NAME", help="The runs are this namespace's: write a rule for it alone.")
@click.option("--agent", metavar="NAME", help="The runs are this agent's: write a rule for it alone.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures and the policy as one JSON object.")
def calibrate(
    files: tuple[str, ...],
    share: Fraction,
    policy_path: str | None,
    namespace: str | None,
    agent: str | None,
    as_json: bool,
) -> None:
    """Print a policy whose loop thresholds and step budget fit your own successful runs.

    FILES are as for `halfhalt replay`. Runs that are recorded as failures are left out; all others count as
    successful. No file is changed.

    \b
    Example:
      halfhalt calibrate good-runs/ --policy policy.toml --share 2% | diff -u policy.toml -
    """
    peaks: list[Peak] = []
    seen: Counter[str] = Counter()
    rules: set[int] = set()
    suspects: list[str] = []
    try:
        policy = load_policy(policy_path)
        gauge = Gauge(policy, namespace)
        with Files(files) as reader:
            for _, run in reader.runs():
                if run.went_wrong:
                    seen["failed"] += 1
                    continue
                if run.exported and run.exported.status == "open" and run.outcome != "success":
                    seen["open"] += 1
                    continue
                if not run.exported and not any(_calls(run)):
                    seen["no calls"] += 1
                    continue
                run.agent = agent or run.agent
                peaks.append(gauge.measure(run))
                loop = loop_settings(policy.resolve(namespace or DEFAULT_NAMESPACE, run.agent))
                if run.outcome != "success" and len(loop.ladder) > 1 and peaks[-1].score >= loop.thresholds[-1]:
                    suspects.append(run.id)
                seen["unknown"] += run.outcome != "success"
                seen["delegating"] += any(call.waits_on == "sub-agent" for call in _calls(run))
                seen["unanswered"] += not run.exported and not any(map(is_comparable, _calls(run)))
                for names in _names(run, namespace):
                    rules.update(policy.resolve(*names).rules)
        limit = limits(peaks, share)
        calibrated, number = with_limits(policy, limit, namespace, agent)
    except CalibrationError as error:
        left_out = [f" {counted(seen[kind], 'run')} {_NOTES[kind]}" for kind in _LEFT_OUT if seen[kind]]
        raise click.ClickException(plain(f"{error}{'.' * bool(left_out)}{''.join(left_out)}")) from None
    except (InputError, PolicyError) as error:
        raise click.ClickException(plain(error)) from None

    thresholds, steps = calibrated.layers[number][1]["loop"]["thresholds"], budget_above(limit.steps)
    notes = [f"{counted(seen[kind], 'run')} {text}" for kind, text in _NOTES.items() if seen[kind]]
    notes += [
        f"rule {later} has limits of its own for some of these runs, which the share does not cover."
        for later in sorted(rules)
        if later > number and _sets_limits(policy.layers[later][1])
    ]
    if reader.unread:
        notes.append(f"{describe_unread(reader.unread)}. Runs that lack a part make these limits too low.")
    if suspects:
        notes.append(
            f"{counted(len(suspects), 'run')} with no outcome reached the last loop threshold, and counted as good: "
            f"{some_of(suspects)}. If they are loops, these thresholds "
            'would let such loops through: leave them out, or give them "outcome": "failure".'
        )
    notes += sorted(set(lint(calibrated)) - set(lint(policy)))
    if as_json:
        figures = {"runs": len(peaks), "share": float(share), "thresholds": thresholds, "steps": steps}
        click.echo(json.dumps({**figures, "notes": notes, "policy": calibrated.text}))
        return
    click.echo(calibrated.text.encode(), nl=False)
    lines = [
        f"From {counted(len(peaks), 'run')}. On average, these limits stop at most {percent(share)} of runs like them:",
        f"  loop.thresholds = {thresholds}  (the highest score was {max(peak.score for peak in peaks):.3g})",
        f"  budget.steps = {steps}  (the longest run had {max(peak.steps for peak in peaks):,})",
    ]
    for line in lines + [f"Note: {note}" for note in notes]:
        click.echo(plain(line), err=True)


def _calls(run: Run) -> Iterator[Call]:
    return (call for step in run.steps for call in step.calls)


def _names(run: Run, namespace: str | None) -> set[tuple[str, str, str | None]]:
    """Each namespace, agent and tool for which the run has asked the policy."""
    if not (tree := run.exported):
        tools = {None, *(call.tool for call in _calls(run))}
        return {(namespace or DEFAULT_NAMESPACE, run.agent, tool) for tool in tools}
    events = (event for stored in tree.batches for event in stored.events if isinstance(event, ExecutionEvent))
    return {
        (
            namespace or tree.namespace,
            run.agent if one.agent == tree.agent else one.agent,
            getattr(one, "tool_name", None),
        )
        for one in events
    }


def _sets_limits(sections: Sections) -> bool:
    return bool(sections.get("loop", {}).keys() & {"ladder", "thresholds"}) or "steps" in sections.get("budget", {})
