"""`halfhalt replay`."""

import json

import click
import msgspec

from halfhalt_detectors.policy import PolicyError
from halfhalt_processor.policy_file import load_policy
from halfhalt_processor.replay import formats
from halfhalt_processor.replay.events import sealed_events
from halfhalt_processor.replay.player import play
from halfhalt_processor.replay.source import InputError, Source, find_files


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--policy", "policy_path", metavar="FILE")
@click.option("--json", "as_json", is_flag=True)
def replay(files: tuple[str, ...], policy_path: str | None, as_json: bool) -> None:
    """Show what a policy would have done to recorded runs."""
    try:
        policy = load_policy(policy_path)
        for path, _ in find_files(files):
            for run in formats.read(Source(path, lambda message: click.echo(message, err=True))):
                verdict = play(sealed_events(run), policy)
                for fault in verdict.faults:
                    click.echo(fault, err=True)
                row = {
                    "id": run.id,
                    "calls": verdict.total.calls,
                    "findings": [{"call": m.call, **msgspec.to_builtins(m.finding)} for m in verdict.moments],
                    "commands": [{"call": n, **msgspec.to_builtins(command)} for n, command in verdict.commands],
                }
                click.echo(json.dumps(row))
    except (InputError, PolicyError) as error:
        raise click.ClickException(str(error)) from None
