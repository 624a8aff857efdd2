import os
import socket

import pytest

from tests.clients.service import Service

# Before any client is imported: no proxy, no developer's own account, no look-up of credentials and no telemetry.
for name in list(os.environ):
    if name.lower().endswith("_proxy") or name.startswith(
        ("AWS_", "GOOGLE_", "GEMINI_", "OPENAI_", "ANTHROPIC_", "HF_")
    ):
        del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_GCE_CHECK="true",
    NETRC=os.devnull,
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
    DO_NOT_TRACK="1",
    no_proxy="*",
)


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    """A client that ignores the address that it was given must not get out."""
    look_up, strangers = socket.getaddrinfo, []

    def getaddrinfo(host, *args, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strangers.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield
    assert strangers == []


@pytest.fixture(scope="session")
def service():
    with Service() as service:
        yield service
        service.shutdown()


@pytest.fixture
def nobody():
    """An address that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
