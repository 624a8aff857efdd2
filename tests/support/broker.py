"""A real nats-server on loopback that a test can kill, freeze and restart."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

_SEARCH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", str(Path(__file__).parents[2] / ".tools/bin")])
NATS_SERVER = shutil.which("nats-server", path=_SEARCH)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(check, timeout=30, what="the condition"):
    """Poll until `check()` is true, and return its value. The limit is generous: it is no measure of speed."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def freeze(process):
    """On a busy machine, a process goes on answering for a moment after the signal."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


class Broker:
    def __init__(self, folder, *arguments, config=None, jetstream=True):
        """`config` is the text of a configuration file."""
        self.folder = Path(folder)
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.arguments = arguments
        self.config = config
        self.jetstream = jetstream
        self.process = None

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [NATS_SERVER, "-a", "127.0.0.1", "-p", str(self.port), *self.arguments]
        if self.jetstream:
            command += ["-js", "-sd", self.folder]
        if self.config:
            (self.folder / "nats.conf").write_text(self.config + "\n")
            command += ["-c", self.folder / "nats.conf"]
        self.process = subprocess.Popen([*command, "-l", self.folder / "nats.log"])
        wait_until(self._answers, what="nats-server")
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        freeze(self.process)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def _answers(self):
        assert self.process.poll() is None, f"nats-server exited; see {self.folder / 'nats.log'}"
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
                return connection.recv(4) == b"INFO"
        except OSError:
            return False
