"""Starts the demo's agents and passes on what they tell."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable

import msgspec

from halfhalt_processor.demo.agents import AGENTS
from halfhalt_processor.demo.notes import Note

_notes = msgspec.json.Decoder(Note)


class DemoError(Exception):
    """A demo agent did not run to its end."""


async def run_agents(url: str | None, on_note: Callable[[Note], None]) -> None:
    """Run each agent once, all at the same time. Without a broker's `url` each runs the engine itself."""
    async with asyncio.TaskGroup() as group:
        runs = {name: group.create_task(_run_agent(name, url, on_note)) for name in AGENTS}
    if failed := [name for name, run in runs.items() if run.result()]:
        raise DemoError(f"the demo's {' and '.join(failed)} failed; the error is above")


async def _run_agent(name: str, url: str | None, on_note: Callable[[Note], None]) -> int:
    # The user's own credentials, namespace and off switch are not meant for the demo.
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("NATS_", "HALFHALT_"))}
    process = await asyncio.create_subprocess_exec(
        *[sys.executable, "-m", "halfhalt_processor.demo.worker", name, *([url] if url else [])],
        stdout=asyncio.subprocess.PIPE,
        env=environment,
        start_new_session=True,  # Ctrl-C is for us, and we end them
    )
    assert process.stdout
    try:
        async for line in process.stdout:
            on_note(_notes.decode(line))
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        raise
    finally:
        status = await process.wait()
    return status
