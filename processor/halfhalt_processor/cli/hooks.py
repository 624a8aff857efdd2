"""`halfhalt hooks`."""

import json
import math
import shlex
import sys
from typing import Any
from urllib.parse import urlencode, urlsplit

import click

from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.ingress.hooks import relay
from halfhalt_processor.ingress.hooks.clis import CLAUDE_CODE, CLIS, Cli
from halfhalt_processor.ingress.hooks.hook_json import GATES, LONGEST_MAX_WAIT, MAX_WAIT

_ANSWER_WITHIN = 5


@click.command(epilog="Example: halfhalt hooks > halfhalt.json && claude --settings halfhalt.json")
@click.option(
    "--for",
    "name",
    type=click.Choice(list(CLIS), False),
    default=CLAUDE_CODE.name,
    show_default=True,
    help="The coding CLI to print hooks for.",
)
@click.option("--url", default="http://127.0.0.1:8470", show_default=True, help="The daemon's HTTP server.")
@click.option("--agent", help="The name that policies and commands know it by; by default, the CLI's.")
@click.option(
    "--max-wait",
    type=DURATION,
    default=f"{MAX_WAIT:g}s",
    show_default=True,
    help="The longest that a pause, a throttle or a frozen daemon may hold up one hook.",
)
@click.option("--auth", is_flag=True, help=f"Have the CLI send ${relay.TOKEN}, from its own environment.")
@click.option(
    "--relay",
    "relayed",
    is_flag=True,
    help="Use the relay for Claude Code too, if the daemon cannot read its transcripts.",
)
def hooks(
    url: str, agent: str | None, max_wait: float, auth: bool, name: str = CLAUDE_CODE.name, relayed: bool = False
) -> None:
    """Print the settings that attach a coding CLI.

    Merge them into ~/.claude/settings.json, ~/.codex/hooks.json or ~/.gemini/settings.json.
    """
    if max_wait > LONGEST_MAX_WAIT:
        raise click.BadParameter("it may be 1h at most", param_hint="--max-wait")
    cli = CLIS[name]
    target = f"{_base(url)}{cli.path}?{urlencode({'agent': agent or cli.name, 'max_wait': f'{max_wait:g}'})}"
    settings: dict[str, Any] = {}
    for own, event in cli.events.items():
        timeout = _ANSWER_WITHIN + (math.ceil(max_wait) if event in GATES else 0)
        hook = (
            _command(cli, target, timeout, auth) if relayed or cli is not CLAUDE_CODE else _http(target, timeout, auth)
        )
        settings[own] = [{"hooks": [hook]}]
    click.echo(json.dumps({"hooks": settings}, indent=2))
    if sys.stderr.isatty():
        click.echo(f"These are the hooks for {cli.name}, and they need a running daemon. {cli.setup}", err=True)


def _http(url: str, timeout: int, auth: bool) -> dict[str, Any]:
    hook: dict[str, Any] = {"type": "http", "url": url, "timeout": timeout}
    if auth:
        hook |= {"headers": {"Authorization": f"Bearer ${relay.TOKEN}"}, "allowedEnvVars": [relay.TOKEN]}
    return hook


def _command(cli: Cli, url: str, timeout: int, auth: bool) -> dict[str, Any]:
    """`-P` keeps the project's own modules out. A command that is gone must warn, as status 1 does, and not refuse."""
    words = [sys.executable, "-P", "-m", relay.__name__, url, str(timeout), *["--auth"] * auth]
    return {"type": "command", "command": f"{shlex.join(words)} || exit 1", "timeout": timeout * cli.ticks_per_second}


def _base(given: str) -> str:
    url = given.strip() if "://" in given else f"http://{given.strip()}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not set(url) & set("?# "):
            base = parts.geturl().rstrip("/")
            return next((base.removesuffix(cli.path) for cli in CLIS.values() if base.endswith(cli.path)), base)
    except ValueError:
        pass
    raise click.BadParameter(f"{given[:80]!r} is not like http://127.0.0.1:8470", param_hint="--url")
