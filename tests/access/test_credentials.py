"""Each way into NATS, for the emitter, the daemon and the CLI, all from the same variables."""

import os

import pytest
from click.testing import CliRunner

import halfhalt
from halfhalt import _log
from halfhalt._transports.access import Access
from halfhalt_processor.cli import main
from tests.support.broker import wait_until
from tests.support.daemon import DaemonProcess
from tests.support.emitter import registry
from tests.support.shipped import ShippedServer, cli, loop_until_cancelled


def test_a_loop_is_stopped_and_listed(guarded, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    for number, variables in enumerate(guarded.way.right):
        guarded.use(monkeypatch, variables)
        halfhalt.connect()
        loop_until_cancelled(id := f"looping-{number}")
        wait_until(lambda id=id: id in cli(os.environ["NATS_URL"], "findings", "--json", "--timeout", "30s"))
    said = caplog.text + guarded.daemon.log_path.read_text()
    assert "connected to" in said
    assert not [secret for secret in guarded.way.secrets if secret in said]


def test_a_mistake_is_one_line_in_the_agent_however_often_it_tries(guarded, monkeypatch, caplog):
    for variables, complaint in guarded.way.wrong:
        guarded.use(monkeypatch, variables)
        halfhalt.connect()
        with halfhalt.execution("a") as run:
            assert run.call("t", lambda: "done") == "done"
        wait_until(lambda: not halfhalt.flush(0.01) and registry.transport._link.failures >= 3)
        guarded.check(caplog.text, complaint)
        sender = registry.transport._ended
        halfhalt.disconnect(0)
        guarded.check(caplog.messages[-1], "events never reached")
        sender.wait(5)
        caplog.clear()
        _log.reset()


@pytest.mark.parametrize("command", [["status"], ["serve", "--http", "127.0.0.1:0", "--log-level", "error"]], ids=str)
def test_a_mistake_is_one_line_in_the_cli(guarded, monkeypatch, caplog, command):
    for variables, complaint in guarded.way.wrong:
        guarded.use(monkeypatch, variables)
        result = CliRunner().invoke(main, [*command, "--timeout", "30s"], catch_exceptions=False)
        assert result.exit_code == 1
        guarded.check(result.output + caplog.text, complaint)


def test_the_flags_do_what_the_variables_do(guarded):
    names = {"CERT": "tlscert", "KEY": "tlskey", "CA": "tlsca"}
    given = {name: value for name, value in guarded.way.right[0].items() if name != "URL"}
    flags = [f"--{names.get(name, name.lower())}={value}" for name, value in given.items()]
    assert cli(guarded.broker.url, "status", "--timeout", "30s", *flags)


def test_an_agent_gets_in_once_its_file_is_mended(guarded, monkeypatch, tmp_path):
    right = guarded.way.right[0]
    late = {name: tmp_path / name for name, value in right.items() if os.path.isfile(value)}
    guarded.use(monkeypatch, right | {name: str(path) for name, path in late.items()})
    halfhalt.connect()
    with halfhalt.execution("a"):
        wait_until(lambda: registry.transport._link.failures or not late)
    for name, path in late.items():
        path.symlink_to(right[name])
    assert halfhalt.flush(60)


def test_a_running_daemon_outlasts_a_wrong_password_on_the_server(request, tmp_path):
    server = ShippedServer(tmp_path / "nats")
    daemon, right = DaemonProcess(server.url_of("processor"), tmp_path), server.variables
    request.addfinalizer(server.kill)
    request.addfinalizer(daemon.kill)
    server.start()
    daemon.start()
    server.kill()
    server.variables = right | {"PROCESSOR_PASSWORD": "changed"}
    server.start()
    wait_until(lambda: any("refused the credentials" in line["reason"] for line in daemon.logs("not processing")), 60)
    assert daemon.get("/-/ready")[0] == 503
    server.kill()
    server.variables = right
    server.start()
    daemon.wait_ready()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("tls://me:s3/c@ret@a:1, nats://s3cret@b", "tls://a:1,nats://b"),
        ("me:s3cret@[::1]:2,b:3", "nats://[::1]:2,nats://b:3"),
        ("nats://me:s3cret", "the address in NATS_URL"),
        ("nats://me:1234,s3cret@a:1", "the address in NATS_URL"),
        ("http://me:s3cret@a", "the address in NATS_URL"),
    ],
)
def test_an_address_is_shown_without_its_secret(url, shown):
    access = Access(url=url, password="s3cret", nkey="s3cret")
    assert access.shown_url == shown
    assert "s3" not in repr(access)
