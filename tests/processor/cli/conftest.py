"""One broker and daemon for all of these tests. Each test has a namespace of its own."""

import itertools

import pytest

import halfhalt
from tests.processor.cli.rig import POLICY, Cli
from tests.support.broker import NATS_SERVER, Broker
from tests.support.daemon import DaemonProcess

_numbers = itertools.count()


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    if NATS_SERVER is None:
        pytest.skip("needs the nats-server binary: run `make nats-server`")
    folder = tmp_path_factory.mktemp("fleet")
    broker = Broker(folder / "nats").start()
    daemon = DaemonProcess(broker.url, folder, "--lease", "60s", "--tick", "500ms", policy=POLICY)
    try:
        yield daemon.start()
    finally:
        daemon.kill()
        broker.kill()


@pytest.fixture
def cli(fleet, monkeypatch):
    """The command, and an emitter in this process."""
    cli = Cli(fleet.url, f"team-{next(_numbers)}")
    halfhalt.connect(cli.url, namespace=cli.namespace, linger=0, heartbeat=0.3)
    return cli
