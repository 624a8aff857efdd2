import os
import subprocess
import sys
from pathlib import Path

import pytest

APPS = Path(__file__).parent / "apps"


@pytest.fixture
def launch(daemon, tmp_path):
    """Starts Python among the apps, with the daemon's broker. What it printed must hold no traceback."""
    started, printed = [], tmp_path / "printed.txt"

    def start(*arguments, **options):
        environment = os.environ | {"NATS_URL": daemon.url, "HOME": str(tmp_path), "PYTHONPATH": str(APPS)}
        with printed.open("a") as file:
            command = [sys.executable, *map(str, arguments)]
            started.append(subprocess.Popen(command, cwd=APPS, env=environment, stdout=file, stderr=file, **options))
        return started[-1]

    start.printed = printed.read_text
    yield start
    for process in started:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
    assert "Traceback" not in printed.read_text(), printed.read_text()
