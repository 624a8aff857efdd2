"""No broker, no daemon, an unknown id, a closed pipe and Ctrl-C."""

import os
import signal
import subprocess
import sys

import halfhalt
from halfhalt_processor.cli import operator
from tests.processor.cli.rig import Cli, repeats, search
from tests.support.broker import free_port, wait_until

BY_ID = [["show", "x"], ["tail", "x"], ["findings", "x"], ["export", "x"], ["nudge", "x", "-t", "Hello.", "-f"]]
BY_ID += [[action, "x", "-f"] for action in ("cancel", "throttle", "pause", "resume", "release", "silence")]
ALL = [*BY_ID, ["ps"], ["status"], ["commands"], ["info"]]


def test_no_broker():
    cli = Cli(f"nats://127.0.0.1:{free_port()}")
    for arguments in ALL:
        line = cli.error(*arguments)
        assert "cannot reach NATS" in line and "halfhalt dev" not in line, arguments


def test_a_broker_that_halfhalt_has_not_used_and_a_frozen_one(broker):
    cli = Cli(broker.url)
    for arguments in ALL:
        assert "halfhalt has not run on this NATS" in cli.error(*arguments), arguments
    broker.freeze()
    assert "did not answer in time; check whether it is frozen" in cli.error("ps", "--timeout", "200ms")


def test_an_unknown_id(cli, monkeypatch):
    monkeypatch.setattr(operator, "_SUMMARISED_WITHIN", 0.01)
    for arguments in BY_ID:
        line = cli.error(*arguments)
        assert " x" in line and cli.namespace in line and "list" in line, arguments


def test_with_no_daemon_history_can_be_read_and_an_order_only_queued(daemon):
    cli = Cli(daemon.url)
    halfhalt.connect(daemon.url, linger=0)
    with halfhalt.execution("agent", id="x") as run:
        search(run)
        cli.sees("x")
        daemon.stop()
        for arguments in ALL[4:-1]:
            assert "no processor is running" in cli.error(*arguments), arguments
        assert cli.json("ps", exit=1)[0]["status"] == "unknown"
        for arguments in ALL[0:1] + ALL[2:4]:
            assert "warning: no processor is running" in cli(*arguments).stderr
        assert "search" in cli("show", "x").stdout
        assert cli("nudge", "x", "-t", "Hi.", "-f", "--queue", "--wait", "100ms").stdout.endswith("queued\n")
        daemon.start()
        cli.until("commands", "--since", "1h", has="accepted")


def test_the_live_feed_ends_quietly_on_a_closed_pipe_and_on_ctrl_c(cli):
    command = [sys.executable, "-m", "halfhalt_processor", "tail", "--events"]
    environment = os.environ | cli.environment | {"PYTHONIOENCODING": "ascii"}
    piped, interrupted = tails = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    try:
        for tail in tails:
            assert tail.stderr.readline().startswith("Following")
        repeats("été", "run", 1)
        for tail in tails:
            assert tail.stdout.readline().split()[1:] == ["run", "?t?", "start"]
        piped.stdout.close()
        interrupted.send_signal(signal.SIGINT)
        wait_until(lambda: repeats("more", None, 0) or piped.poll() is not None)
        assert [(tail.wait(30), tail.stderr.read()) for tail in tails] == [(141, ""), (130, "")]
    finally:
        for tail in tails:
            with tail:
                tail.kill()
