import os
import signal

import pytest
from hypothesis import settings

from tests.support.broker import NATS_SERVER, Broker
from tests.support.daemon import DaemonProcess
from tests.support.emitter import swallowed  # noqa: F401  # an autouse fixture

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    """A developer's own broker and settings must never be reached from a test."""
    for name in list(os.environ):
        if name.startswith(("NATS_", "HALFHALT_")):
            monkeypatch.delenv(name)


@pytest.fixture
def broker(tmp_path):
    """A local nats-server, for tests that kill or freeze it."""
    if NATS_SERVER is None:
        pytest.skip("needs the nats-server binary: run `make nats-server`")
    server = Broker(tmp_path / "nats").start()
    yield server
    server.kill()


@pytest.fixture
def nats_url(request):
    """The address of a fresh broker: the local binary, or else a container."""
    if NATS_SERVER:
        yield request.getfixturevalue("broker").url
        return
    from docker.errors import DockerException
    from testcontainers.community.nats import NatsContainer

    try:
        container = NatsContainer("nats:2.10", jetstream=True).start()
    except DockerException as error:
        pytest.fail(f"needs nats-server (run `make nats-server`) or a Docker engine: {error}", pytrace=False)
    yield container.nats_uri()
    container.stop()


@pytest.fixture
def start_daemon(nats_url, tmp_path):
    """Starts `halfhalt serve` on `nats_url`, which is also the `broker` fixture's: `start_daemon(*flags, policy=)`."""
    started = []

    def start(*arguments, policy=None, ready=True):
        started.append(DaemonProcess(nats_url, tmp_path / f"daemon-{len(started)}", *arguments, policy=policy))
        return started[-1].start(ready)

    yield start
    for one in started:
        one.kill()


@pytest.fixture
def daemon(start_daemon):
    """One ready `halfhalt serve` with the default policy. Agents connect to `daemon.url`."""
    return start_daemon()
