"""The backup and restore of docs/operations.md, in the shipped roles, word for word."""

import asyncio
import contextlib
import json
import re

import nats
import pytest

import halfhalt
from halfhalt_processor.reading.audit import read_records
from halfhalt_processor.reading.runs import find_runs
from halfhalt_processor.reading.status import read_status
from tests.deploy.files import run
from tests.support.broker import free_port, wait_until
from tests.support.daemon import DaemonProcess
from tests.support.shipped import DEPLOY, PASSWORDS, ShippedServer, cli, loop_until_cancelled

BACK_UP, RESTORE = re.findall(r"```sh\n(for .*?)```", (DEPLOY.parent / "docs/operations.md").read_text(), re.DOTALL)
pytestmark = pytest.mark.timeout(300)


class Site:
    """Empty servers, and a processor that has not been started."""

    def __init__(self, folder, nodes, cleanup):
        places = [f"127.0.0.1:{free_port()}" for _ in range(nodes)]
        routes = json.dumps([f"nats://route:{PASSWORDS['ROUTE_PASSWORD']}@{place}" for place in places])
        config = DEPLOY / "nats" / ("cluster.conf" if nodes > 1 else "server.conf")
        self.servers = [
            ShippedServer(folder / f"n{n}", config, SERVER_NAME=f"n{n}", CLUSTER_LISTEN=f'"{place}"', ROUTES=routes)
            for n, place in enumerate(places)
        ]
        flags = "--replicas", str(nodes), "--snapshot-every", "500ms", "--lease", "20s"
        self.daemon = DaemonProcess(self.servers[0].url_of("processor"), folder, *flags)
        for one in (*self.servers, self.daemon):
            cleanup.callback(one.kill)
        for server in self.servers:
            server.start()
        for server in self.servers:
            wait_until(server.is_healthy, 90)

    def shell(self, script, folder):
        login = {"NATS_USER": "processor", "NATS_PASSWORD": PASSWORDS["PROCESSOR_PASSWORD"]}
        run("sh", "-ec", f"cd\n{script}", HOME=str(folder), NATS_URL=self.servers[0].url, **login)

    def do(self, work, *arguments):
        async def connected():
            async with await nats.connect(self.servers[0].url_of("operator"), allow_reconnect=False) as client:
                return await work(client, *arguments)

        return asyncio.run(connected())

    def stop_a_loop(self, id):
        halfhalt.connect(self.servers[-1].url_of("agent-default"))
        loop_until_cancelled(id)
        halfhalt.disconnect()
        wait_until(lambda: [one for one in self.do(find_runs, id) if one.status == "cancelled"], 60)


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_live_backup_brings_back_runs_records_and_what_is_in_force(tmp_path, nodes):
    with contextlib.ExitStack() as cleanup:
        old = Site(tmp_path / "old", nodes, cleanup)
        old.daemon.start()
        cli(old.servers[0].url_of("operator"), "silence", "--agent", "nobody", "--force", "--wait", "30s")
        old.stop_a_loop("before")
        wait_until(lambda: old.daemon.metric("snapshots_total") >= 17, 60)
        records = old.do(read_records)
        old.shell(BACK_UP, tmp_path)

    with contextlib.ExitStack() as cleanup:
        new = Site(tmp_path / "new", nodes, cleanup)
        new.shell(RESTORE, tmp_path)
        new.daemon.start()
        new.stop_a_loop("after")
        assert new.daemon.metric("problems_total", problem="snapshot_ignored") == 0
        # A snapshot that was being replaced during the backup may be incomplete, and is then rebuilt from the log.
        assert new.daemon.metric("problems_total", problem="snapshot_rebuilt") < 8
        assert [one.status for one in new.do(find_runs, "before")] == ["cancelled"]
        assert len(new.do(read_status).silences) == 1
        restored = new.do(read_records)
        assert len(records) > 3
        assert restored[: len(records)] == records
        assert all(restored.count(record) == 1 for record in restored)
