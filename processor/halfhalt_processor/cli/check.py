"""`halfhalt check`."""

import json
from typing import Any

import click
import msgspec

from halfhalt._transports.policy_file import UnreadablePolicy, load_policy
from halfhalt_detectors.fleetwide.settings import FLEET_SECTIONS
from halfhalt_detectors.policy import Policy, PolicyError
from halfhalt_detectors.policy.budgets import BUDGET
from halfhalt_detectors.settings import Duration, Share
from halfhalt_processor.policy_lint import lint
from halfhalt_processor.terminal import plain
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE

_FINDINGS = 3


@click.command()
@click.argument("file")
@click.option("--namespace", metavar="NAME", help="Show the settings for this namespace.")
@click.option("--agent", metavar="NAME", help="Show the settings for this agent.")
@click.option("--tool", metavar="NAME", help="Show the settings for this tool.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def check(file: str, namespace: str | None, agent: str | None, tool: str | None, as_json: bool) -> None:
    """Check a policy file, and show what it means for one agent or tool.

    Exits 3 if the policy has errors or warnings, and 1 if it cannot be read.

    \b
    Examples:
      halfhalt check policy.toml
      halfhalt check policy.toml --agent researcher --tool web_search
    """
    report: dict[str, Any] = {"file": file, "errors": [], "warnings": []}
    try:
        policy = load_policy(file)
    except UnreadablePolicy as error:
        raise click.ClickException(plain(error)) from None
    except PolicyError as error:
        report["errors"] = [str(error).removeprefix(f"{file}: ")]
    else:
        report["warnings"], report["rules"] = lint(policy), len(policy.layers) - 1
        if (namespace, agent, tool) != (None, None, None):
            report["resolved"] = _resolve(policy, namespace or DEFAULT_NAMESPACE, agent or "", tool)
    if as_json:
        click.echo(json.dumps(report))
    else:
        _print(report)
    if report["errors"] or report["warnings"]:
        raise SystemExit(_FINDINGS)


def _resolve(policy: Policy, namespace: str, agent: str, tool: str | None) -> dict[str, Any]:
    resolved = policy.resolve(namespace, agent, tool)
    settings: dict[str, object] = {
        detector.name: (policy.resolve(namespace, agent) if detector.per_tree else resolved).settings[detector.name]
        for detector in policy.detectors
    }
    of_run = policy.resolve(namespace, agent).settings
    settings |= {name: of_run[name] for name in FLEET_SECTIONS}
    settings["breaker"] = policy.resolve(namespace, "", tool).breaker
    tables = msgspec.to_builtins(settings, enc_hook=_text)
    budget = tables.get(BUDGET, {})
    budget |= {kind: f"{times:g}x" for kind, times in budget.pop("_multiples", {}).items()}
    shared = [_shared_budget(scope, limits) for scope, limits in budget.pop("_shared", {}).items()]
    return {"rules": resolved.rules, "kind": resolved.kind, "settings": tables, "shared_budgets": shared}


def _shared_budget(scope: str, limits: dict[str, float]) -> dict[str, Any]:
    written = {
        kind: _text(Duration(n)) if kind == "time" else n if kind == "cost" else int(n) for kind, n in limits.items()
    }
    return {"shared_by": scope, "per": "session" if scope == "session" else "day"} | written


def _text(value: Any) -> str:
    if isinstance(value, Share):
        return f"{value * 100:.10g}%"
    if not isinstance(value, Duration):
        return str(value)
    size, unit = next(((size, unit) for size, unit in ((3600, "h"), (60, "m")) if not value % size), (1, "s"))
    return f"{value / size:.10g}{unit}"


def _print(report: dict[str, Any]) -> None:
    for level in ("error", "warning"):
        for message in report[f"{level}s"]:
            click.echo(plain(f"{report['file']}: {level}: {message}"), err=True)
    if resolved := report.get("resolved"):
        click.echo(f"# Rules that apply: {', '.join(map(str, resolved['rules'])) or 'none'}")
        if resolved["kind"]:
            click.echo(f"# The tool's kind: {resolved['kind']}")
        for name, settings in resolved["settings"].items():
            click.echo(f"\n[{name}]")
            for key, value in settings.items():
                click.echo(f"# {key} is not set" if value is None else f"{key} = {json.dumps(value)}")
        for budget in resolved["shared_budgets"]:
            scope = budget.pop("shared_by")
            click.echo(f"\n[[rule]]  # shared by all runs of the {scope}" + '\nagent = "*"' * (scope == "agent"))
            for key, value in budget.items():
                click.echo(f"{BUDGET}.{key} = {json.dumps(value)}")
    elif not report["errors"] and not report["warnings"]:
        click.echo(plain(f"{report['file']}: ok, {report['rules']} rule{'s' * (report['rules'] != 1)}"))
