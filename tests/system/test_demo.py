import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from halfhalt_processor.demo.notes import Applied, Ended, Found
from halfhalt_processor.demo.story import Story
from halfhalt_protocol.findings import LoopDetected
from tests.support.broker import NATS_SERVER

# Hides the binary also where the system has one in /usr/sbin.
WITHOUT_BROKER = "import shutil; shutil.which = lambda *a, **k: None; import halfhalt_processor.__main__"


@pytest.mark.parametrize("has_broker", [True, False])
def test_the_demo_shows_each_verdict(has_broker):
    if has_broker and not NATS_SERVER:
        pytest.skip("needs the nats-server binary: run `make nats-server`")
    start = ["-m", "halfhalt_processor"] if has_broker else ["-c", WITHOUT_BROKER]
    environment = os.environ | {"PATH": str(Path(NATS_SERVER or "").parent), "HALFHALT_DISABLED": "1"}
    done = subprocess.run([sys.executable, *start, "demo", "--json"], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert ("apt install nats-server" in done.stderr) != has_broker

    notes = [json.loads(line) for line in done.stdout.splitlines()]
    verdicts = {
        end["agent"]: (
            {
                note["finding"]["detector"]
                for note in notes
                if note["type"] == "finding" and note["agent"] == end["agent"]
            },
            [note["action"] for note in notes if note["type"] == "command" and note["agent"] == end["agent"]],
            end["status"],
        )
        for end in notes
        if end["type"] == "end"
    }
    assert verdicts == {
        "researcher": ({"loop"}, ["nudge"], "completed"),
        "coder": ({"loop"}, ["nudge", "block", "wrap_up", "cancel"], "cancelled"),
        "analyst": ({"loop"}, ["nudge", "block", "wrap_up"], "completed"),
        "auditor": ({"loop"}, ["nudge"], "completed"),
        "crawler": ({"stall"}, ["interrupt"], "completed"),
        "billing": ({"retry_storm"}, ["throttle"], "completed"),
        "poller": (set(), [], "completed"),
    }
    outcomes = {note["agent"]: note["outcome"] for note in notes if note["type"] == "end"}
    assert "Sales in America came to 2.3M. Left to do: Asia." in outcomes["analyst"]
    assert outcomes["auditor"] == "checked all 40 hosts"
    assert [note["agent"] for note in notes if note["type"] == "answer"] == ["auditor"]


def test_the_story_gives_the_evidence_and_a_summary(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    story = Story()
    story.begin("here")
    story.tell(
        Found("coder", LoopDetected(detector="loop", kind="repeat", message="[b]4 times", score=3, threshold=2.5))
    )
    story.tell(Applied("coder", "cancel"))
    story.tell(Ended("coder", "cancelled", 4, "stopped"))
    story.end()
    shown = " ".join(capsys.readouterr().out.split())
    assert "[b]4 times repeat: score 3, threshold 2.5" in shown
    assert "coder loop cancel cancelled" in shown
    assert "poller nothing left alone" in shown
