"""`halfhalt hooks`."""

import json
import math
from typing import Any
from urllib.parse import urlencode, urlsplit

import click

from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.ingress.claude_code.hook_json import AGENT, EVENTS, GATES, LONGEST_MAX_WAIT, MAX_WAIT, PATH

_TOKEN = "HALFHALT_HTTP_TOKEN"
_ANSWER_WITHIN = 5


@click.command(epilog="Example: halfhalt hooks > halfhalt.json && claude --settings halfhalt.json")
@click.option("--url", default="http://127.0.0.1:8470", show_default=True, help="The daemon's HTTP server.")
@click.option("--agent", default=AGENT, show_default=True, help="The name that policies and commands know it by.")
@click.option(
    "--max-wait",
    type=DURATION,
    default=f"{MAX_WAIT:g}s",
    show_default=True,
    help="The longest that a pause or throttle holds one hook; also how long a frozen daemon would.",
)
@click.option("--auth", is_flag=True, help=f"Have Claude Code send ${_TOKEN}, from its own environment.")
def hooks(url: str, agent: str, max_wait: float, auth: bool) -> None:
    """Print the settings that attach Claude Code. Paste them into .claude/settings.json."""
    if max_wait > LONGEST_MAX_WAIT:
        raise click.BadParameter("it may be 1h at most", param_hint="--max-wait")
    target = f"{_base(url)}{PATH}?{urlencode({'agent': agent, 'max_wait': f'{max_wait:g}'})}"
    settings: dict[str, Any] = {}
    for event in EVENTS:
        timeout = _ANSWER_WITHIN + (math.ceil(max_wait) if event in GATES else 0)
        hook: dict[str, Any] = {"type": "http", "url": target, "timeout": timeout}
        if auth:
            hook |= {"headers": {"Authorization": f"Bearer ${_TOKEN}"}, "allowedEnvVars": [_TOKEN]}
        settings[event] = [{"hooks": [hook]}]
    click.echo(json.dumps({"hooks": settings}, indent=2))


def _base(given: str) -> str:
    url = given.strip() if "://" in given else f"http://{given.strip()}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not set(url) & set("?# "):
            return parts.geturl().rstrip("/").removesuffix(PATH)
    except ValueError:
        pass
    raise click.BadParameter(f"{given[:80]!r} is not like http://127.0.0.1:8470", param_hint="--url")
