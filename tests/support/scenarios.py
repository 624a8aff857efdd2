"""Invented runs, model-written and model-labelled, each after a public bug report or a pattern in real runs."""

import json
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.events import sealed_events
from halfhalt_processor.replay.files import Files
from halfhalt_processor.replay.player import Player
from halfhalt_protocol.commands import STOPS

FILES = sorted((Path(__file__).parents[1] / "detectors" / "data").glob("scenarios*.jsonl*"))
ACT_WITHIN, STOP_WITHIN = 20, 40
_POLICY = Policy("")


@dataclass
class Scenario:
    id: str
    expect: str
    onset: int | None
    forms: list
    """The events of the run as it was written, and with meaningless names for its tools and arguments."""

    def verdict(self, renamed=False):
        """The places of the first command and the first stop."""
        events, listed = self.forms[renamed]
        verdict = Player(_POLICY, "default", listed=listed).take_all(events)
        assert not verdict.faults
        return (
            next((at for at, _ in verdict.commands), None),
            next((at for at, command in verdict.commands if command.action in STOPS), None),
        )

    def holds(self, renamed=False):
        """Names may decide a nudge, and never a stop."""
        acted, stopped = self.verdict(renamed)
        if self.onset is None:
            return (acted if self.expect == "quiet" and not renamed else stopped) is None
        noticed = acted is not None and self.onset <= acted < self.onset + ACT_WITHIN
        if self.expect == "noticed":
            return noticed or renamed
        return noticed and stopped is not None and stopped < self.onset + STOP_WITHIN

    def is_right(self):
        return self.holds() and self.holds(renamed=True)


def load(files=FILES):
    written = [json.loads(line) for file in files for line in Path(file).read_text("utf-8").splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        blind = Path(folder, "runs.jsonl")
        forms = (calls for run in written for calls in (run["calls"], [_renamed(call) for call in run["calls"]]))
        blind.write_text("".join(json.dumps({"id": str(n), "calls": calls}) + "\n" for n, calls in enumerate(forms)))
        with Files([str(blind)]) as read:
            told = [
                (list(sealed_events(run)), {n for n, step in enumerate(run.steps, 1) if step.listed})
                for _, run in read.runs()
            ]
    return [
        Scenario(run["id"], run["expect"], run.get("onset"), told[2 * n : 2 * n + 2]) for n, run in enumerate(written)
    ]


def _renamed(call):
    args = call.get("args")
    args = {_meaningless(key): value for key, value in args.items()} if isinstance(args, dict) else args
    return call | {"tool": call["tool"] and _meaningless(call["tool"]), "args": args}


def _meaningless(name):
    return "x" + f"{zlib.crc32(name.encode()):08x}".translate(str.maketrans("0123456789", "ghjkmnpqvw"))
