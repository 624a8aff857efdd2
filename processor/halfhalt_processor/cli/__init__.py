"""The `halfhalt` command."""

import importlib

import click

# A command's module is loaded only when it runs, so that `ps` does not wait for the daemon's imports.
_MODULES = {
    "run": "run",
    "demo": "demo",
    "dev": "dev",
    "serve": "serve",
    "gateway": "gateway",
    "ps": "ps",
    "show": "show",
    "tail": "tail",
    "findings": "findings",
    "status": "status",
    "report": "report",
    "wrap-up": "orders",
    "cancel": "orders",
    "throttle": "orders",
    "pause": "orders",
    "resume": "orders",
    "nudge": "orders",
    "commands": "commands",
    "release": "undo",
    "rearm": "undo",
    "silence": "undo",
    "wrong": "wrong",
    "export": "export",
    "replay": "replay",
    "calibrate": "calibrate",
    "check": "check",
    "hooks": "hooks",
    "info": "info",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="halfhalt")
def main() -> None:
    """Stop AI agents that loop, hang or hammer a failing service. Begin with `halfhalt run` or `halfhalt demo`."""
