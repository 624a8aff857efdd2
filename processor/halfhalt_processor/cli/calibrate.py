"""`halfhalt calibrate`."""

import glob
import json
import re
from collections import Counter
from fractions import Fraction
from typing import Any, cast

import click

from halfhalt_detectors.loop import LoopDetector, LoopSettings
from halfhalt_detectors.policy import Policy, PolicyError, Sections
from halfhalt_processor.policy_edit import edit_policy
from halfhalt_processor.policy_file import load_policy
from halfhalt_processor.replay.calibration import CalibrationError, Gauge, Peak, limits, percent, thresholds_above
from halfhalt_processor.replay.files import Files
from halfhalt_processor.replay.report import counted
from halfhalt_processor.replay.source import InputError
from halfhalt_processor.terminal import plain
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE


def _share(context: click.Context, parameter: click.Parameter, text: str) -> Fraction:
    if match := re.fullmatch(r"(\d{0,3}\.?\d{1,9}) ?(%?)", text.strip()):
        share = Fraction(match[1]) / (100 if match[2] else 1)
        if 0 < share < 1:
            return share
    raise click.BadParameter("write a share above 0 and below 100%, as in 2% or 0.02")


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--share", default="1%", show_default=True, callback=_share, help="Of good runs, how many may be stopped."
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
    matchers = {"namespace": namespace, "agent": agent}
    scope = {key: glob.escape(name) for key, name in matchers.items() if name}
    namespace = namespace or DEFAULT_NAMESPACE
    peaks: list[Peak] = []
    seen: Counter[str] = Counter()
    try:
        policy = load_policy(policy_path)
        gauge = Gauge(policy, namespace)
        used: set[tuple[str, str | None]] = set()
        with Files(files) as reader:
            for _, run in reader.runs():
                run.agent = agent or run.agent
                calls = [call for step in run.steps for call in step.calls]
                seen["failed"] += run.went_wrong
                if not run.went_wrong:
                    peaks.append(gauge.measure(run))
                    seen["unknown"] += run.outcome != "success"
                    seen["delegating"] += any(call.waits_on == "sub-agent" for call in calls)
                    seen["unanswered"] += not any(call.answered for call in calls) and bool(calls)
                    used |= {(run.agent, None), *((run.agent, call.tool) for call in calls)}
        limit = limits(peaks, share)
        before = policy.resolve(namespace, agent or "") if scope else policy.merge(())
        loop = cast(LoopSettings, before.settings[LoopDetector.name])
        thresholds = [int(value) if not value % 1 else value for value in thresholds_above(limit.score, loop)]
        sections: Sections = {"loop": {"thresholds": thresholds}, "budget": {"steps": limit.steps}}
        after = Policy(edit_policy(policy.text, sections, scope), detectors=policy.detectors)
    except (CalibrationError, InputError, PolicyError) as error:
        raise click.ClickException(plain(error)) from None

    notes = _notes(seen, _overridden(after, namespace, used, sections, loop))
    if as_json:
        figures: dict[str, Any] = {"runs": len(peaks), "share": float(share), "score": limit.score}
        figures |= {"thresholds": thresholds, "steps": limit.steps, "notes": notes, "policy": after.text}
        click.echo(json.dumps(figures))
        return
    click.echo(after.text, nl=False)
    was = ", ".join(f"{value:g}" for value in loop.thresholds)
    lines = [
        f"From {counted(len(peaks), 'run')}: these limits stop at most {percent(share)} of runs like them, on average.",
        f"  loop.thresholds = {thresholds}, from [{was}]; the highest score was {max(p.score for p in peaks):.3g}",
        f"  budget.steps = {limit.steps}; the longest run had {max(peak.steps for peak in peaks):,}",
    ]
    for line in lines + [f"Note: {note}" for note in notes]:
        click.echo(plain(line), err=True)


def _overridden(
    policy: Policy, namespace: str, used: set[tuple[str, str | None]], sections: Sections, loop: LoopSettings
) -> list[int]:
    """The rules that have the last word on a calibrated limit for some of the runs, and say something else."""
    found = set()
    wanted = [("loop", "thresholds", sections["loop"]["thresholds"]), ("loop", "ladder", list(loop.ladder))]
    for agent, tool in used:
        rules = policy.resolve(namespace, agent, tool).rules
        for name, key, value in wanted if tool else [*wanted, ("budget", "steps", sections["budget"]["steps"])]:
            said = [(n, values[key]) for n in rules if key in (values := policy.layers[n][1].get(name, {}))]
            if said and said[-1][1] != value:
                found.add(said[-1][0])
    return sorted(found)


def _notes(seen: Counter[str], overridden: list[int]) -> list[str]:
    kinds = {
        "failed": "recorded as failed, and left out.",
        "unknown": "without a recorded outcome, taken as successful.",
        "unanswered": "without recorded results, so the loop thresholds may be too low.",
        "delegating": "with sub-agents. Live, their steps count towards the budget too: raise or remove budget.steps.",
    }
    notes = [f"{counted(seen[kind], 'run')} {text}" for kind, text in kinds.items() if seen[kind]]
    return notes + [
        f"rule {n} sets limits of its own. It is unchanged, and the share does not cover it." for n in overridden
    ]
