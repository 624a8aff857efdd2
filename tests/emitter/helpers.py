import asyncio
import itertools
import os
import subprocess
import sys
import textwrap

import halfhalt
from halfhalt._state import commands
from halfhalt_protocol.commands import Command, Delivery, Target
from tests.support.emitter import registry

_ids = itertools.count()


def of(events, kind):
    return [event for event in events if isinstance(event, kind)]


def names(events):
    return [type(event).__name__ for event in events]


def statuses(events):
    return [event.status for event in of(events, halfhalt.ExecutionEnded)]


def command(action, run=None, *, id=None, agent=None, dependency=None, **fields):
    execution_id = getattr(run, "id", run)
    target = Target(execution_id=execution_id, agent=agent, dependency=dependency)
    return Command(id=id or f"command-{next(_ids)}", action=action, target=target, **fields)


def deliver(command=None, finding=None, interim=False):
    """As the sender's thread does. Returns the receipt's status."""
    effects = commands.Effects()
    delivery = Delivery(v=1, reply="", command=command, finding=finding, interim=interim)
    receipt = commands.receive(registry, delivery, effects)
    if interim:  # so that the hooks have the two receipts in order
        effects.run_here()
    else:
        effects.run_elsewhere()
    return receipt.status


async def until(check):
    async with asyncio.timeout(30):
        while not check():
            await asyncio.sleep(0.002)


async def forever():
    await asyncio.Event().wait()


def python(script, **environment):
    """Run a script in a new interpreter, which must exit cleanly."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        capture_output=True,
        text=True,
        timeout=60,
        env=os.environ | environment,
    )
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result
