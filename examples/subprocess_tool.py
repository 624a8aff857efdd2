"""A deadline ends a hung subprocess, and the run goes on: python examples/subprocess_tool.py"""

import subprocess
import sys

import halfhalt

halfhalt.local()

with halfhalt.execution("builder") as run:
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    try:
        with run.tool_call("shell", {"command": command}, deadline=1) as call, subprocess.Popen(command) as process:
            call.on_cancel(process.kill)  # sync work cannot be interrupted from outside, so say how to unblock it
            call.record(process.wait())
    except halfhalt.ToolInterrupted as interrupted:
        print("interrupted:", interrupted)
