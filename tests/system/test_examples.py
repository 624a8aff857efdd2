import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def last_line(name, *arguments, **environment):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1], done.stdout


def test_the_agent_recovers_or_is_cancelled(daemon):
    last, said = last_line("agent.py", NATS_URL=daemon.url)
    assert last.startswith("answer:")
    assert "nudge: `search`" in said
    assert last_line("agent.py", "--stubborn", NATS_URL=daemon.url)[0].startswith("cancelled:")


def test_local():
    last, said = last_line("local.py")
    assert last.startswith("cancelled:")
    assert "found: `read_file`" in said


def test_subprocess_tool():
    assert last_line("subprocess_tool.py")[0].startswith("interrupted: `shell` has not answered")
