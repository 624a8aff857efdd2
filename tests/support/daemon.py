"""`halfhalt serve` as a subprocess that a test can kill, freeze and restart."""

import json
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.broker import freeze, wait_until

# A restart after kill -9 waits for the lease. Later arguments override these.
QUICK = ("--lease", "2s", "--tick", "200ms")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class DaemonProcess:
    def __init__(self, url, folder, *arguments, policy=None, python=sys.executable):
        """`policy` is the text of a policy file."""
        self.python = python
        self.url = url
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.policy_path = self.folder / "policy.toml"
        self.policy_path.write_text(policy or "")
        self.log_path = self.folder / "daemon.log"
        self.arguments = arguments
        self.process = None
        self.http = None

    def start(self, ready=True):
        """Start, or start again. The log is kept across starts."""
        command = [self.python, "-m", "halfhalt_processor", "serve", "-s", self.url, "--http", "127.0.0.1:0"]
        with self.log_path.open("ab") as log:
            earlier = len(self.logs("listening"))
            self.process = subprocess.Popen(
                [*command, "--policy", self.policy_path, *QUICK, *self.arguments], stderr=log
            )
        self.http = self._wait(lambda: self.logs("listening")[earlier:], "the daemon to listen")[0]["url"]
        return self.wait_ready() if ready else self

    def wait_ready(self):
        self._wait(lambda: self.get("/-/ready")[0] == 200, "the daemon to be ready")
        return self

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        """kill -9, then start and wait until it is ready."""
        self.kill()
        return self.start()

    def freeze(self):
        freeze(self.process)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def reload(self, policy):
        """Write the policy file and send SIGHUP."""
        self.policy_path.write_text(policy)
        self.process.send_signal(signal.SIGHUP)

    def get(self, path):
        """The status and the text."""
        try:
            with _DIRECT.open(self.http + path, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples of `halfhalt_<name>` that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"halfhalt_{name}" and labels.items() <= sample.labels.items()
        )

    def logs(self, event=None):
        """The JSON lines of the log so far, or only those of one event."""
        complete = self.log_path.read_text().split("\n")[:-1]
        lines = [json.loads(line) for line in complete if line.startswith("{")]
        return [line for line in lines if event in (None, line["event"])]

    def _wait(self, check, what):
        def checked():
            assert self.process.poll() is None, f"the daemon exited:\n{self.log_path.read_text()}"
            return check()

        return wait_until(checked, what=what)
