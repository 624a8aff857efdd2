"""nats-server with a configuration from deploy/nats, on loopback, and the product at work on it."""

import asyncio
import os
import subprocess
import urllib.request
from pathlib import Path

import pytest
from click.testing import CliRunner

import halfhalt
from halfhalt_processor.cli import main
from tests.support.broker import NATS_SERVER, Broker, free_port, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
USERS = ("processor", "operator", "agent-default", "agent-other", "route")
PASSWORDS = {f"{user.upper().replace('-', '_')}_PASSWORD": f"s3cret-{user}" for user in USERS}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ShippedServer(Broker):
    """The flags only move its ports."""

    def __init__(self, folder, config=DEPLOY / "nats/server.conf", **variables):
        super().__init__(folder)
        self.config = config
        self.store = self.folder / "store"
        self.monitor = free_port()
        self.variables = PASSWORDS | {"STORE_DIR": f'"{self.store}"'} | variables

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        ports = ["-a", "127.0.0.1", "-p", str(self.port), "-m", str(self.monitor)]
        command = [NATS_SERVER, "-c", self.config, *ports, "-l", self.folder / "nats.log"]
        self.process = subprocess.Popen(command, env=os.environ | self.variables)
        wait_until(self._answers, what="nats-server")
        return self

    def is_healthy(self):
        """In a cluster, only once there is a leader."""
        return get(self.monitor, "/healthz")

    def url_of(self, user):
        return self.url.replace("://", f"://{user}:s3cret-{user}@")


def get(port, path, token=None):
    """The body of a 200, or None."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with _DIRECT.open(urllib.request.Request(f"http://127.0.0.1:{port}{path}", None, headers), timeout=30) as reply:
            return reply.read().decode()
    except OSError:
        return None


def cli(url, *arguments):
    """The output of a command that must succeed. Call it where no event loop runs."""
    result = CliRunner().invoke(main, [*arguments, "-s", url], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def loop_until_cancelled(id=None):
    """Events, commands and receipts must all get through for this to return."""

    async def loop():
        async with asyncio.timeout(90), halfhalt.execution("looper", id=id) as run:
            while True:
                async with run.step():
                    await asyncio.sleep(0.02)
                await run.acall("search", lambda query: "No results.", {"query": "needle"})

    with pytest.raises(halfhalt.ExecutionCancelled):
        asyncio.run(loop())
    assert halfhalt.flush(60)
