"""Follows one page as a reader would, block by block in one shell: python -m tests.docs.reader PAGE

test_commands.py starts this with a network and a process table of its own. So the examples can use their usual ports,
can reach nothing outside, and leave no process behind.
"""

import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.docs import plan
from tests.docs.pages import ROOT, blocks, commands, is_whole
from tests.support.broker import wait_until

BROKER = """
listen: 127.0.0.1:4222
jetstream { store_dir: nats, domain: hub }
authorization { users: [{ user: anyone, password: none }, { user: operator, password: $OPERATOR_PASSWORD }] }
no_auth_user: anyone
"""
PATIENCE = 100


class Shell:
    """One bash, which keeps its variables and folder from one command to the next."""

    def __init__(self):
        self.logs = Path.home() / "logs"
        self.logs.mkdir()
        self.numbers = itertools.count()
        self.bash = subprocess.Popen(["bash"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._ask("set -m -o pipefail; echo")

    def run(self, command, status=0):
        script, log = self._files(command)
        got = self._ask(f". {script} </dev/null >{log} 2>&1; echo $?")
        print(output := log.read_text(), flush=True)
        assert got == str(status), f"`{command}` exited with {got}, and not with {status}"
        return output

    def start(self, command, sign):
        """Returns its process group, once the URL `sign` answers or the text `sign` is printed."""
        script, log = self._files(command)
        group = int(self._ask(f". {script} </dev/null >{log} 2>&1 & echo $!"))

        def is_ready():
            assert _is_alive(group), f"`{command}` ended:\n{log.read_text()}"
            return _answers(sign) if sign.startswith("http") else sign in log.read_text()

        wait_until(is_ready, PATIENCE, f"`{command}` to be ready; see {log}")
        return group

    def _files(self, command):
        print("$", command, flush=True)
        script = self.logs / f"{next(self.numbers)}.sh"
        script.write_text(command + "\n")
        script.with_suffix(".log").touch()
        return script, script.with_suffix(".log")

    def _ask(self, line):
        print(line, file=self.bash.stdin, flush=True)
        return self.bash.stdout.readline().strip()


class Reader:
    """Starts a broker, a daemon and example runs when a command needs them and the page has not started its own."""

    def __init__(self):
        self.shell = Shell()
        self.running = {}
        self.output = ""

    def follow(self, page):
        for language, block in blocks(page):
            if language == "python" and is_whole(block):
                Path("example.py").write_text(block)
                if ".connect(" in block:
                    self._provide_fleet()
                self.shell.run("python example.py")
            elif language == "sh" and not plan.skips_block(block):
                for command in commands(block):
                    if plan.find(plan.RUN, command) and not plan.find(plan.NOT_RUN, command):
                        self._type(_on_loopback(command))
            elif language == "text" and page == "docs/tutorial.md":
                missing = [line for line in block.splitlines() if line not in self.output]
                assert not missing, f"the page shows output that no command before it has printed: {missing}"

    def _type(self, command):
        if server := plan.find(plan.SERVERS, command):
            self._serve(command, plan.SERVERS[server])
            return
        if not plan.find([plan.NEEDS_NO_BROKER], command):
            self._provide_fleet()
        if plan.find([plan.NEEDS_AN_OUTAGE], command):
            self.shell.start(f"python {ROOT}/tests/docs/outage.py", "open")
        self.output += self.shell.run(command, plan.STATUSES.get(plan.find(plan.STATUSES, command), 0))

    def _serve(self, command, sign):
        if plan.find([r"halfhalt dev\b"], command):
            self._stop("agents", "daemon", "broker", "dev")
            self.running["dev"] = self.shell.start(command, sign)
        elif plan.find([r"halfhalt serve\b"], command):
            self._stop("daemon", "dev")
            self._provide_broker()
            self.running["daemon"] = self.shell.start(command, sign)
        else:
            self._provide_fleet()
            self._stop(sign)  # an earlier server on the same port
            self.running[sign] = self.shell.start(command, sign)

    def _provide_broker(self):
        if "broker" not in self.running:
            Path("broker.conf").write_text(BROKER)
            self.running["broker"] = self.shell.start("nats-server -c broker.conf", "Server is ready")

    def _provide_fleet(self):
        if "dev" in self.running:
            return
        if "daemon" not in self.running:
            self._serve("halfhalt serve", plan.SERVERS[plan.find(plan.SERVERS, "halfhalt serve")])
        if "agents" not in self.running:
            self.running["agents"] = self.shell.start(f"python {ROOT}/tests/docs/agents.py", "ready")

    def _stop(self, *names):
        for group in filter(None, [self.running.pop(name, None) for name in names]):
            assert _is_alive(group), "a server that an earlier command started has ended by itself"
            os.killpg(group, signal.SIGTERM)
            wait_until(lambda group=group: not _is_alive(group), PATIENCE, "a server to stop")


def _on_loopback(command):
    """The scripted model stands in for every provider, and this machine for the examples' made-up hosts."""
    command = re.sub(r"https://api\.\w+\.com", os.environ["ANTHROPIC_BASE_URL"], command)
    return re.sub(r"\b\w+\.(internal|example\.com)\b", "127.0.0.1", command)


def _answers(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


def _is_alive(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


if __name__ == "__main__":
    os.environ["ANTHROPIC_BASE_URL"] = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
    Reader().follow(sys.argv[1])
