"""`halfhalt info`."""

import platform
from dataclasses import fields
from importlib.metadata import version
from typing import Any

import click
from nats.aio.client import Client

from halfhalt_processor.cli.operator import Operator, operator_command
from halfhalt_processor.cli.ordering import issuer_option
from halfhalt_processor.cli.screen import Column, Screen, span, styled
from halfhalt_processor.stream_names import AUDIT, EVENTS
from halfhalt_processor.summaries import STREAM as SUMMARIES


@operator_command("halfhalt info", json_help="Print one JSON object.")
@issuer_option
def info(operator: Operator, issuer: str) -> None:
    """Show the settings in use and where each came from.

    Also versions, and how full the streams are. Credentials are never shown. The settings are printed even if NATS
    cannot be reached.
    """
    access, screen = operator.access, operator.screen
    values = {f"nats_{field.name}": getattr(access, field.name) and "(set)" for field in fields(access)}
    values |= {"nats_url": access.shown_url, "timeout": span(operator.timeout)}
    values |= {"nats_js_domain": access.js_domain, "nats_js_api_prefix": access.js_api_prefix}
    values |= {"namespace": operator.namespace or "(all)", "issuer": issuer}
    settings = _settings(click.get_current_context(), values)
    report = {"version": version("halfhalt"), "python": platform.python_version(), "settings": settings}
    if not screen.as_json:
        screen.line(f"halfhalt {report['version']}, Python {report['python']}")
        screen.line()
        rows = [(one["option"], one["value"], styled(one["source"], "dim")) for one in settings]
        screen.table((Column("OPTION"), Column("VALUE"), Column("FROM")), rows)
    broker: dict[str, Any] = {"nats_server": None, "streams": []}
    try:
        operator.run(lambda client: _look(client, broker))
    finally:
        if screen.as_json:
            screen.data(report | broker)
        elif broker["nats_server"]:
            _draw_broker(screen, broker)


def _settings(context: click.Context, values: dict[str, str]) -> list[dict[str, str]]:
    settings = []
    for parameter in context.command.params:
        if value := values.get(parameter.name or ""):
            source = context.get_parameter_source(parameter.name or "")
            names = {"COMMANDLINE": "flag", "ENVIRONMENT": str(parameter.envvar)}
            origin = names.get(source.name if source else "", "default")
            settings.append({"option": max(parameter.opts, key=len), "value": value, "source": origin})
    return settings


async def _look(client: Client, broker: dict[str, Any]) -> None:
    server = client.connected_server_version
    broker["nats_server"] = f"{server.major}.{server.minor}.{server.patch}"
    for name in (EVENTS, AUDIT, SUMMARIES):
        found = await client.jetstream().stream_info(name)
        config, state = found.config, found.state
        limits = {"max_bytes": config.max_bytes, "max_age": config.max_age, "replicas": config.num_replicas}
        broker["streams"].append({"name": name, "messages": state.messages, "bytes": state.bytes, **limits})


def _draw_broker(screen: Screen, broker: dict[str, Any]) -> None:
    screen.line()
    screen.line(f"nats-server {broker['nats_server']}")
    rows = [
        (
            one["name"],
            f"{one['messages']:,}",
            f"{one['bytes'] / 2**20:,.1f} MiB",
            f"{one['max_bytes'] / 2**20:,.0f} MiB" if one["max_bytes"] > 0 else "none",
            span(one["max_age"]) if one["max_age"] else "for ever",
            str(one["replicas"]),
        )
        for one in broker["streams"]
    ]
    figures = zip(("MESSAGES", "SIZE", "CAP", "KEPT", "REPLICAS"), (2, 0, 0, 1, 3), strict=True)
    if rows:
        screen.line()
        screen.table([Column("STREAM"), *(Column(title, spare, right=True) for title, spare in figures)], rows)
