"""Starts the demo's agents and passes on what they tell."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable
from typing import NoReturn

import msgspec

from halfhalt_processor.demo.agents import AGENTS
from halfhalt_processor.demo.notes import Note

_DOOM_EVERY = 600.0
_notes = msgspec.json.Decoder(Note)


class DemoError(Exception):
    """A demo agent did not run to its end."""


async def run_agents(url: str | None, on_note: Callable[[Note], None]) -> None:
    """Run each agent once, all at the same time. Without a broker's `url` each runs the engine itself."""
    async with asyncio.TaskGroup() as group:
        runs = {name: group.create_task(_run("worker", [name, *([url] if url else [])], on_note)) for name in AGENTS}
    if failed := [name for name, run in runs.items() if run.result()]:
        raise DemoError(f"the demo's {' and '.join(failed)} failed; the error is above")


async def run_crowd(url: str) -> NoReturn:
    """Keep the large fleet at work. Now and then one more process starts and dies, so that a run is lost."""

    async def doom() -> None:
        while True:
            await _run("crowd", [url, "doomed"])
            await asyncio.sleep(_DOOM_EVERY)

    dooming = asyncio.create_task(doom())
    try:
        await _run("crowd", [url])
    finally:
        dooming.cancel()
        await asyncio.wait([dooming])
    raise DemoError("the demo's agents ended; the error is above")


async def _run(module: str, arguments: list[str], on_note: Callable[[Note], None] = lambda _: None) -> int:
    # The user's own credentials, namespace and off switch are not meant for the demo.
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("NATS_", "HALFHALT_"))}
    process = await asyncio.create_subprocess_exec(
        *[sys.executable, "-m", f"halfhalt_processor.demo.{module}", *arguments],
        stdin=asyncio.subprocess.PIPE,  # it closes when we end, however we do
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
