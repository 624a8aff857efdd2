import json
import logging
import os
import shutil

import pytest
import structlog

from tests.access.ways import WAYS
from tests.support.broker import Broker
from tests.support.daemon import DaemonProcess
from tests.support.shipped import DEPLOY, ShippedServer

# No test here is about take-overs, so a slow machine should not cost a lease.
PATIENT = ("--lease", "20s", "--timeout", "30s")


@pytest.fixture(autouse=True)
def _logging_as_it_was():
    """`serve` takes the log over, and some tests run it in this process."""
    root, configured = logging.getLogger(), structlog.get_config()
    level, handlers = root.level, root.handlers[:]
    yield
    root.setLevel(level)
    root.handlers[:] = handlers
    structlog.configure(**configured)


class Guarded:
    """A server that admits one way, and a daemon that has come in by it."""

    def __init__(self, way, folder):
        self.way = way
        (folder / "nats.conf").write_text(json.dumps(way.config))
        self.broker = Broker(folder, "-c", folder / "nats.conf")
        self.daemon = DaemonProcess(self.broker.url, folder, *PATIENT)

    def use(self, patch, variables):
        for name in [name for name in os.environ if name.startswith("NATS_")]:
            patch.delenv(name)
        for name, value in ({"URL": "nats://{}"} | variables).items():
            patch.setenv(f"NATS_{name}", value.replace("{}", f"127.0.0.1:{self.broker.port}"))

    def check(self, text, complaint):
        assert complaint in text and len(text.splitlines()) == 1, text
        assert not [secret for secret in self.way.secrets if secret in text]


@pytest.fixture(scope="session", params=WAYS)
def guarded(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param.__name__)
    one = Guarded(request.param(folder), folder)
    request.addfinalizer(one.broker.kill)
    request.addfinalizer(one.daemon.kill)
    one.broker.start()
    with pytest.MonkeyPatch.context() as patch:
        one.use(patch, one.way.right[0])
        one.daemon.start()
    return one


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    """The shipped configuration, with the namespace `other` added as its comment says, and a daemon."""
    folder = tmp_path_factory.mktemp("roles")
    roles = shutil.copytree(DEPLOY / "nats", folder / "conf") / "roles.conf"
    before, name, rest = roles.read_text().partition("  AGENTS_DEFAULT {")
    block = name + rest.rstrip().removesuffix("}")
    roles.write_text(before + block + block.replace("default", "other").replace("DEFAULT", "OTHER") + "}\n")
    server = ShippedServer(folder, roles.with_name("server.conf"))
    server.daemon = DaemonProcess(server.url_of("processor"), folder, *PATIENT)
    request.addfinalizer(server.kill)
    request.addfinalizer(server.daemon.kill)
    server.start().daemon.start()
    return server
