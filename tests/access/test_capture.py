"""What the broker's files, and the daemon's log, hold of the user's text."""

import asyncio
import itertools
import re

import pytest

import halfhalt
from tests.support.broker import wait_until
from tests.support.daemon import DaemonProcess
from tests.support.shipped import ShippedServer

PLACES = {"prompt", "reply", "key", "argument", "result", "error", "retry", "progress", "waiting", "message", "answer"}


def private(place):
    return f"zq{place}qz"


def fail(**_):
    raise ValueError(private("error"))


async def work():
    """Text in every place that takes some, and then a loop, so that findings and commands quote what they can."""
    args = {private("key"): private("argument")}
    async with halfhalt.execution("a", prompt=private("prompt")) as run:
        run.record(private("answer"))
    with pytest.raises(halfhalt.ExecutionCancelled):
        async with asyncio.timeout(90), halfhalt.execution("a", prompt=private("prompt")) as run:
            run.user_message(private("message"))
            run.progress(private("progress"))
            with run.waiting(private("waiting")):
                await run.aretry(ValueError(private("retry")))
            with pytest.raises(ValueError):
                await run.acall("fails", fail, args)
            for _ in itertools.count():
                async with run.step() as step:
                    await asyncio.sleep(0.02)
                    step.record(private("reply"))
                await run.acall("search", lambda **_: private("result"), args)


@pytest.mark.parametrize(("capture", "expected"), [("none", set()), ("full", PLACES)])
def test_the_users_text_in_the_brokers_files(request, tmp_path, capture, expected):
    server = ShippedServer(tmp_path / "nats")
    daemon = DaemonProcess(server.url_of("processor"), tmp_path, "--snapshot-every", "200ms", "--lease", "20s")
    request.addfinalizer(server.kill)
    request.addfinalizer(daemon.kill)
    server.start()
    daemon.start()
    halfhalt.connect(server.url_of("agent-default"), capture=capture)
    asyncio.run(work())
    assert halfhalt.flush(60)
    wait_until(lambda: daemon.metric("command_outcomes_total", action="cancel") and daemon.metric("snapshots_total"))
    assert daemon.stop() == 0
    server.process.terminate()
    server.process.wait(30)

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    streams = {path.parents[1].name for path in files if path.suffix == ".blk" and path.stat().st_size}
    assert {"HALFHALT_EVENTS", "HALFHALT_AUDIT", "KV_HALFHALT_SNAPSHOTS", "KV_HALFHALT_SUMMARIES"} <= streams
    assert {found.decode() for path in files for found in re.findall(rb"zq([a-z]+)qz", path.read_bytes())} == expected
