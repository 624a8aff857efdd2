"""The command as a person or a script runs it, in this process; and agents for it to look at."""

import contextlib
import io
import json

from click.testing import CliRunner

import halfhalt
from halfhalt_processor.cli import main
from tests.support.broker import wait_until

# No verdict here may depend on the agents' pace.
POLICY = """
stall.report_after = "1h"
stall.interrupt_after = "2h"
[[rule]]
agent = "stubborn"
loop.ladder = ["nudge", "block"]
[[rule]]
agent = "watched"
mode = "observe"
[[rule]]
agent = "slow"
stall.report_after = "200ms"
"""


class _Keyboard(io.BytesIO):
    def isatty(self):
        return True


class Cli:
    def __init__(self, url, namespace=None):
        self.url, self.namespace = url, namespace

    @property
    def environment(self):
        patient = {"NATS_TIMEOUT": "30s", "HALFHALT_WAIT": "30s", "HALFHALT_ISSUER": "ops"}
        return {"NATS_URL": self.url, "HALFHALT_NAMESPACE": self.namespace, **patient}

    def __call__(self, *arguments, exit=0, typed=None, **environment):
        keyboard = None if typed is None else _Keyboard(typed.encode())
        result = CliRunner().invoke(
            main,
            list(map(str, arguments)),
            keyboard,
            self.environment | environment,
            catch_exceptions=False,
            color=True,
        )
        assert exit in (None, result.exit_code), result.output
        return result

    def json(self, *arguments, **options):
        return [json.loads(line) for line in self(*arguments, "--json", **options).stdout.splitlines()]

    def error(self, *arguments, **options):
        """The one line of a failure."""
        [line] = self(*arguments, exit=1, **options).stderr.splitlines()
        return line

    def until(self, *arguments, has=""):
        """The output, once it has this text."""
        return wait_until(lambda: has in (out := self(*arguments, exit=None).stdout) and out, what=f"{has!r}")

    def sees(self, *ids, status="running"):
        wait_until(lambda: set(ids) <= set(self("ps", "-q", "--status", status).stdout.splitlines()))


def search(run):
    return run.call("search", lambda query: "Nothing.", {"query": "needle"})


def until_blocked(run):
    wait_until(lambda: search(run) != "Nothing.")


def until_cancelled(agent, id):
    with contextlib.suppress(halfhalt.ExecutionCancelled), halfhalt.execution(agent, id=id) as run:
        wait_until(lambda: not search(run))


def repeats(agent, id, times, **given):
    with halfhalt.execution(agent, id=id, **given) as run:
        for _ in range(times):
            search(run)
