import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from halfhalt_processor.reading.scan import read_all
from halfhalt_processor.stream_names import EVENTS
from halfhalt_protocol import codec, subjects
from tests.processor.conftest import wire  # noqa: F401
from tests.processor.wire import until

RECIPES = Path(__file__).parents[2] / "examples" / "recipes"


@pytest.fixture
def launch(daemon, tmp_path):
    """Starts Python among the recipes, with the daemon's broker."""
    started = []

    def start(*arguments, **options):
        ours = {"NATS_URL": daemon.url, "JOBS_DB": str(tmp_path / "jobs.db"), "FLUSH_SECONDS": "30"}
        environment = os.environ | ours | {"HOME": str(tmp_path), "PYTHONPATH": str(RECIPES)}
        command = [sys.executable, *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=RECIPES, env=environment, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        try:
            process.communicate(timeout=15)
        finally:
            process.kill()


@pytest.fixture
def run(launch):
    """Runs Python to its end, and gives what it printed."""

    async def to_the_end(*arguments):
        process = launch(*arguments, stdout=subprocess.PIPE)
        printed, _ = await asyncio.to_thread(process.communicate)
        assert process.returncode == 0
        return printed

    return to_the_end


@pytest.fixture
def listener():
    """A socket for a server to inherit, so that requests can wait in it while the server starts."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


@pytest.fixture
def stored(wire):  # noqa: F811
    """Gives the log's events of one kind, each with its emitter, once there are `count`."""

    async def events(kind, count=1):
        async def enough():
            messages = await read_all(wire.client, EVENTS, subjects.ALL_EVENTS)
            entries = [codec.decode_entry(message.subject, message.data) for message in messages]
            found = [(one.emitter, e) for one in entries for e in getattr(one, "events", ()) if isinstance(e, kind)]
            return len(found) >= count and found

        return await until(enough)

    return events
