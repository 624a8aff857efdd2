"""`halfhalt gateway` as a subprocess that a test can kill and restart."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.broker import wait_until


class GatewayProcess:
    def __init__(self, upstream, folder, *arguments):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_path = self.folder / "gateway.log"
        self.arguments = "--upstream", upstream, "--listen", "127.0.0.1:0", *arguments
        self.process = self.url = None

    def start(self):
        with self.log_path.open("ab") as log:
            earlier = len(self.logs("listening"))
            command = sys.executable, "-m", "halfhalt_processor", "gateway", *self.arguments
            self.process = subprocess.Popen(command, stderr=log)

        def listening():
            assert self.process.poll() is None, f"the gateway exited:\n{self.log_path.read_text()}"
            return self.logs("listening")[earlier:]

        self.url = wait_until(listening, 60, "the gateway to listen")[0]["url"]
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def logs(self, event=None):
        """The JSON lines of the log so far, or only those of one event."""
        lines = map(json.loads, self.log_path.read_text().split("\n")[:-1])
        return [line for line in lines if event in (None, line["event"])]
