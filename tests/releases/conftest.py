"""The first release beside today's code, each in its own Python. `make test-releases` installs the release."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.broker import wait_until
from tests.support.daemon import DaemonProcess

RELEASED = Path(__file__).parents[2] / ".venv-released"


class Version:
    def __init__(self, python, url, folder):
        self.python, self.url, self.folder = python, url, folder
        self.env = {**os.environ, "NATS_URL": url, "PYTHONHASHSEED": "0"}  # some lists in the JSON are sets
        self.processes, self.daemons = [], []

    def serve(self, policy=None):
        folder = self.folder / f"daemon-{len(self.daemons)}"
        self.daemons.append(DaemonProcess(self.url, folder, policy=policy, python=self.python))
        return self.daemons[-1].start()

    def start_agent(self, kind, id):
        command = [self.python, Path(__file__).with_name("agent.py"), kind, id]
        self.processes.append(Agent(command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return self.processes[-1]

    def cli(self, *arguments):
        command = [self.python, "-m", "halfhalt_processor", *map(str, arguments)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def json(self, *arguments):
        return [json.loads(line) for line in self.cli(*arguments, "--json").splitlines()]

    def wait_for(self, id, status):
        def found():
            return [
                run for run in self.json("ps", "--since", "1h") if (run["execution_id"], run["status"]) == (id, status)
            ]

        return wait_until(found, what=f"{id} to be {status}")[0]

    def close(self):
        for process in [*self.processes, *self.daemons]:
            process.kill()


class Agent(subprocess.Popen):
    def outcome(self):
        output, errors = self.communicate(timeout=60)
        assert self.returncode == 0 and "Traceback" not in errors, errors
        return json.loads(output)


@pytest.fixture
def old(nats_url, tmp_path):
    assert RELEASED.exists(), "run `make test-releases`, which installs the release"
    version = Version(RELEASED / "bin/python", nats_url, tmp_path / "old")
    yield version
    version.close()


@pytest.fixture
def new(nats_url, tmp_path):
    version = Version(sys.executable, nats_url, tmp_path / "new")
    yield version
    version.close()


@pytest.fixture
def released_source():
    return RELEASED / "source"
