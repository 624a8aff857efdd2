import os
import sys
import tempfile
from pathlib import Path

import pytest

import halfhalt.testing

sys.path.insert(0, str(Path(__file__).parents[2] / "examples/guard"))

import scripted

_home = tempfile.TemporaryDirectory()
os.environ.update(scripted.offline(_home.name))
_reached = []


def _refuse_the_network(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        _reached.append(host)
        raise OSError(f"the tests stay on loopback, and something tried to reach {host}")


sys.addaudithook(_refuse_the_network)


@pytest.fixture(autouse=True)
def _stays_on_this_machine():
    yield
    assert _reached == []


@pytest.fixture
def events(swallowed):
    with halfhalt.testing.capture() as captured:
        yield captured
