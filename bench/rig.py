"""The processes that a measure needs, all on loopback: a broker, processors, and Python functions run apart."""

import asyncio
import multiprocessing
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import nats
import psutil
from nats.js import JetStreamContext
from nats.js.api import StreamState

from halfhalt._transports.access import Access
from halfhalt_processor import stream_names
from halfhalt_processor.daemon import Retention, Settings, streams
from tests.support.broker import NATS_SERVER, Broker
from tests.support.daemon import DaemonProcess

T = TypeVar("T")

SPAWN = multiprocessing.get_context("spawn")
_MAX_BYTES = 2**30


def apart(function: Callable[..., T], *args: Any) -> T:
    """Call a function in a new process, which has no heap or thread of an earlier measure."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *args).result()


@contextmanager
def beside(function: Callable[..., object], *args: Any) -> Iterator[Any]:
    """Run `function(ready, *args)` in a new process during the block, which begins with what it passes to `ready`."""
    ours, theirs = SPAWN.Pipe()
    process = SPAWN.Process(target=function, args=(theirs.send, *args), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours.recv()
        assert process.is_alive(), f"{function.__name__} ended before the measure did"
    finally:
        process.kill()
        process.join()


def ask(url: str, request: Callable[[JetStreamContext], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with await nats.connect(url) as client:
            return await request(client.jetstream(timeout=60))

    return asyncio.run(connected())


def stream_state(url: str, stream: str = stream_names.EVENTS) -> StreamState:
    return ask(url, lambda js: js.stream_info(stream)).state


@contextmanager
def running_broker() -> Iterator[Broker]:
    """A new nats-server that has halfhalt's streams."""
    if NATS_SERVER is None:
        sys.exit("nats-server is missing; run `make nats-server`")
    with tempfile.TemporaryDirectory(prefix="halfhalt-bench-") as folder:
        broker = Broker(folder)
        try:
            access = Access.from_environment(url=broker.start().url)
            settings = Settings(access=access, events=Retention(max_bytes=_MAX_BYTES))
            ask(broker.url, lambda js: streams.ensure_streams(js, settings))
            yield broker
        finally:
            broker.kill()


@contextmanager
def running_processor(broker: Broker, *arguments: str) -> Iterator[DaemonProcess]:
    """`halfhalt serve` with the built-in policy, and the default tick and lease in place of the tests' quick ones."""
    defaults = ("--tick", f"{Settings.tick}s", "--lease", f"{Settings.lease}s")
    processor = DaemonProcess(broker.url, tempfile.mkdtemp(dir=broker.folder), *defaults, *arguments)
    try:
        yield processor.start()
        # Work that was skipped, or done twice, would make the figures wrong.
        trouble = processor.metric("problems_total") + processor.metric("engine_total", count="events_missed")
        assert not trouble, f"the processor met trouble:\n{processor.log_path.read_text()[-3000:]}"
    finally:
        processor.kill()


def cpu_of(*servers: Broker | DaemonProcess) -> float:
    """User and system seconds so far."""
    return sum(sum(psutil.Process(server.process.pid).cpu_times()[:2]) for server in servers)
