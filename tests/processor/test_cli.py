"""`halfhalt serve` and `halfhalt dev` as a user runs them."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from halfhalt_processor import local_broker
from halfhalt_processor.cli.options import ADDRESS, SIZE, connected, connection_options
from halfhalt_protocol.audit import CommandRecord
from tests.processor.wire import RUN, id_in, until
from tests.support.broker import NATS_SERVER, Broker, free_port, wait_until
from tests.support.daemon import DaemonProcess

HALFHALT = [sys.executable, "-m", "halfhalt_processor"]
needs_binary = pytest.mark.skipif(NATS_SERVER is None, reason="needs the nats-server binary")


@pytest.fixture(autouse=True)
def _nats_server_on_path(monkeypatch):
    if NATS_SERVER:
        monkeypatch.setenv("PATH", str(Path(NATS_SERVER).parent), prepend=os.pathsep)


def failure(*arguments):
    done = subprocess.run([*HALFHALT, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode and "Traceback" not in done.stderr
    return done.stderr.splitlines()[-1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@click.command()
@connection_options
def ping(access, timeout):
    async def main():
        async with connected(access, timeout) as client:
            await client.flush()

    asyncio.run(main())


async def test_sighup_reloads_the_policy_and_a_bad_file_changes_nothing(daemon, wire):
    daemon.reload('mode = "observe"')
    await until(lambda: daemon.logs("policy reloaded"))
    daemon.reload('mode = "obsrve"')
    await until(lambda: daemon.metric("config_last_reload_successful") == 0)
    assert "obsrve" in daemon.logs()[-1]["reason"]

    await wire.start(RUN)
    await wire.settle(RUN)
    await wire.repeat(RUN, 30)
    await wire.settle(RUN)
    assert {record.withheld for record in await wire.records(CommandRecord) if record.command.finding_id} == {"observe"}
    assert wire.automatic() == []
    assert daemon.metric("commands_total", decision="observe")


@needs_binary
def test_it_waits_for_a_broker_that_is_not_up_yet(tmp_path):
    broker = Broker(tmp_path / "nats")
    daemon = DaemonProcess(broker.url, tmp_path)
    try:
        daemon.start(ready=False)
        assert "cannot reach" in wait_until(lambda: daemon.logs("not processing"))[0]["reason"]
        assert (daemon.get("/-/healthy")[0], daemon.get("/-/ready")[0], daemon.metric("ready")) == (200, 503, 0)
        broker.start()
        assert daemon.wait_ready().metric("partitions_owned") == 17
        broker.freeze()
        assert daemon.stop() == 0
    finally:
        daemon.kill()
        broker.kill()


async def test_agents_text_cannot_steer_the_terminal(nats_url, wire, tmp_path):
    path, run = tmp_path / "log", id_in("7")
    with path.open("wb") as log:
        process = subprocess.Popen(
            [*HALFHALT, "serve", "-s", nats_url, "--http", ":0", "--log-format", "console"], stderr=log
        )
    try:
        await until(lambda: "ready" in path.read_text())
        await wire.start(run, agent="\x1b[2J\u202eevil\nforged")
        await wire.repeat(run, 30)
        await until(lambda: "command" in path.read_text())
    finally:
        process.kill()
        process.wait()
    text = path.read_text()
    assert "evil" in text and not re.search("[\x1b\u202e]|^forged", text, re.MULTILINE)


def test_serve_fails_with_one_line_on_what_waiting_cannot_mend(nats_url, tmp_path):
    assert "cannot read it" in failure("serve", "-s", nats_url, "--policy", tmp_path / "missing.toml")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = failure("serve", "-s", nats_url, "--http", f"127.0.0.1:{taken.getsockname()[1]}")
    assert "already in use" in said and "--http" in said


@needs_binary
def test_connecting_explains_each_failure_and_shows_no_password(tmp_path):
    def said(*arguments, **variables):
        return CliRunner().invoke(ping, arguments, env=variables).output

    broker = Broker(tmp_path, "--user", "operator", "--pass", "right").start()
    try:
        assert said("--user", "operator", NATS_URL=broker.url, NATS_PASSWORD="right") == ""
        wrong = broker.url.replace("//", "//operator:wrong@")
        assert re.fullmatch(f"Error: NATS at {broker.url} refused the credentials.*\n", said("-s", wrong))
        assert "refused the credentials" in failure("serve", "-s", wrong, "--http", ":0")
        assert re.fullmatch("Error: cannot reach .*connection refused.*\n", said("-s", f"127.0.0.1:{free_port()}"))
        assert re.fullmatch("Error: cannot use the settings[^@]*\n", said("-s", "nats://a:secret@127.0.0.1:port"))
        assert "cannot use the TLS files" in said("-s", broker.url, "--tlsca", __file__)
        broker.freeze()
        assert "did not answer" in said("-s", broker.url, "--timeout", "200ms")
    finally:
        broker.kill()


def test_sizes_and_addresses():
    assert [SIZE(text) for text in ("2GiB", "500 mb", "1.5G", "4000000")] == [2**31, 5 * 10**8, 15 * 10**8, 4 * 10**6]
    assert [ADDRESS(text) for text in (":0", "80", "[::1]:9")] == [("127.0.0.1", 0), ("127.0.0.1", 80), ("::1", 9)]
    for kind, text in [(SIZE, "10"), (SIZE, "-1GB"), (SIZE, "lots"), (ADDRESS, "localhost"), (ADDRESS, ":70000")]:
        with pytest.raises(click.BadParameter, match="write it like"):
            kind(text)


@needs_binary
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_dev_prints_its_addresses_and_leaves_no_broker_behind(tmp_path, ending):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    command = [*HALFHALT, "dev", "--port", "0", "--http", ":0", "--state", tmp_path / "kept"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(scratch)}) as dev:
        try:
            names = ("NATS", "Dashboard", "Metrics")
            ports = [int(re.match(rf"{name} .*127\.0\.0\.1:(\d+)", dev.stdout.readline())[1]) for name in names]
            assert all(map(listens, ports))
            dev.send_signal(ending)
            assert dev.wait(30) == (0 if ending == signal.SIGINT else -ending)
        finally:
            dev.kill()
    wait_until(lambda: not listens(ports[0]), what="the broker to end")
    wait_until(lambda: not list(scratch.iterdir()), what="the scratch folder to go")
    assert list((tmp_path / "kept").rglob("HALFHALT_EVENTS"))


@needs_binary
async def test_a_local_broker_says_why_it_cannot_start(tmp_path, monkeypatch):
    async def refused(match, *arguments):
        with pytest.raises(local_broker.BrokerError, match=match):
            async with local_broker.local_broker(*arguments):
                pass

    async with local_broker.local_broker(folder=tmp_path / "state") as first:
        await refused("already in use.*--port", int(first.url.rpartition(":")[2]))
        await refused("in use by another", 0, tmp_path / "state")
    assert first.process.poll() is not None
    (tmp_path / "file").touch()
    await refused("cannot keep state in", 0, tmp_path / "file" / "state")
    monkeypatch.setattr(local_broker, "find_nats_server", lambda: None)
    await refused("apt install nats-server")
