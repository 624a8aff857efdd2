"""`halfhalt replay`."""

import json
from collections.abc import Callable

import click

from halfhalt._transports.policy_file import load_policy
from halfhalt_detectors.policy import PolicyError
from halfhalt_processor.replay import report
from halfhalt_processor.replay.blind_spots import Doubts, blind_spots, some_of
from halfhalt_processor.replay.files import Files
from halfhalt_processor.replay.judge import judge
from halfhalt_processor.replay.player import Verdict
from halfhalt_processor.replay.source import InputError
from halfhalt_processor.terminal import counted, plain

_EXPECTATIONS: dict[str, tuple[Callable[[Verdict], bool], str]] = {
    "quiet": (lambda verdict: not verdict.commands, "would have got a command"),
    "no-cancel": (lambda verdict: not verdict.cancelled, "would have been stopped"),
    "caught": (lambda verdict: bool(verdict.commands), "would have got no command"),
}


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--policy",
    "policy_path",
    metavar="FILE",
    envvar="HALFHALT_POLICY",
    help="Use this policy instead of the default one.",
)
@click.option("--namespace", metavar="NAME", help="Judge the runs as this namespace's.")
@click.option("--agent", metavar="NAME", help="Judge the runs as this agent's, whatever the recording says.")
@click.option(
    "--expect",
    type=click.Choice(list(_EXPECTATIONS), case_sensitive=False),
    help="Exit 1 unless every run gets no command (quiet), is not stopped (no-cancel), or gets a command (caught). "
    "Also exit 1 if a run cannot be judged.",
)
@click.option("--explain", is_flag=True, help="Show the loop detector's rule and score for each step.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each run.")
def replay(
    files: tuple[str, ...],
    policy_path: str | None,
    namespace: str | None,
    agent: str | None,
    expect: str | None,
    explain: bool,
    as_json: bool,
) -> None:
    """Show what a policy would have done to recorded runs.

    FILES are files, folders, or - for standard input, plain or gzipped. The format is recognised: halfhalt's
    exports and runs, OpenAI or Anthropic messages, Claude Code or Codex transcripts, ATIF, or OpenTelemetry and
    OpenInference spans. Nothing is sent anywhere.

    \b
    Examples:
      halfhalt replay ~/.claude/projects
      halfhalt replay run.jsonl --explain
      halfhalt replay good-runs.jsonl --policy policy.toml --expect quiet
    """
    summary = report.Summary()
    unexpected: list[str] = []
    broken: set[str] = set()
    doubts = Doubts()
    withheld = 0
    try:
        policy = load_policy(policy_path)
        with Files(files) as reader:
            for file, run in reader.runs():
                run.agent = agent or run.agent
                verdict = judge(run, policy, namespace, explain)
                summary.add(run, verdict)
                for where, how in verdict.faults.items():
                    if where not in broken:
                        broken.add(where)
                        reader.warn(f"{where} failed on run {run.id}: {how}")
                doubts.add(file, run.id, blind_spots(run, verdict))
                withheld += any(moment.withheld in ("observe", "nudge") for moment in verdict.moments)
                if expect and not _EXPECTATIONS[expect][0](verdict):
                    unexpected.append(run.id)
                if as_json:
                    reader.print(json.dumps(report.as_json(file, run, verdict, explain)))
                elif verdict.moments or verdict.steps:
                    reader.print(report.describe(file, run, verdict))
    except (InputError, PolicyError) as error:
        raise click.ClickException(plain(error)) from None
    if broken:
        raise click.ClickException("a detector failed, so these verdicts are not complete")
    listed = doubts.describe(reader.unread, reader.without_runs)
    if not as_json:
        reader.print(summary.describe(listed))
    elif not expect:
        for doubt in listed:
            reader.warn(f"not judged: {doubt}")
    if expect:
        _hold_to(expect, unexpected, listed, withheld, reader)


def _hold_to(expect: str, unexpected: list[str], listed: list[str], withheld: int, reader: Files) -> None:
    """Fail if a run was not as expected, or if a doubt is `listed`."""
    if withheld:
        reader.warn(
            f"the policy's mode held back commands from {counted(withheld, 'run')}; --expect does not count them"
        )
    if unexpected:
        listed.insert(0, f"{counted(len(unexpected), 'run')} {_EXPECTATIONS[expect][1]}: {some_of(unexpected)}")
    if listed:
        raise click.ClickException(plain(f"expected {expect}, but {'; and '.join(listed)}"))
