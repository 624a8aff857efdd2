"""Shows the demo as it happens, and sums it up."""

import time

from rich.table import Table
from rich.text import Text

from halfhalt_processor.demo.agents import AGENTS
from halfhalt_processor.demo.notes import Answered, Applied, Ended, Found, Note
from halfhalt_processor.demo.worker import SHORTENED
from halfhalt_processor.terminal import console, plain
from halfhalt_protocol.findings import Finding

_EFFECTS = {
    "nudge": "the model is told so in its next step",
    "block": "the repeated call is refused, and does not run",
    "throttle": "each retry now waits at the gate",
    "interrupt": "the call fails, and the run goes on",
    "wrap_up": "the model gets one last step, to say what is done and what is left",
    "cancel": "the run is ended",
}
_NAME_WIDTH = max(map(len, AGENTS))


class Story:
    def __init__(self) -> None:
        self._console = console()
        self._began = time.monotonic()
        self._notes: list[Note] = []

    def begin(self, setting: str) -> None:
        self._console.print(Text.assemble(("halfhalt demo", "bold"), f": {setting}\n"))
        cast = Table.grid(padding=(0, 2), pad_edge=True)
        for name, agent in AGENTS.items():
            cast.add_row(Text(name, "bold"), agent.about)
        self._console.print(cast)
        self._console.print(
            f"\nThe agents are scripted; the verdicts are the real detectors'. {SHORTENED}\n", style="dim"
        )
        self._began = time.monotonic()

    def tell(self, note: Note) -> None:
        self._notes.append(note)
        match note:
            case Found(finding=finding):
                label, text = Text(finding.detector.replace("_", " "), "yellow"), _explain(finding)
            case Applied(action=action):
                label = Text(f"> {action.replace('_', '-')}", "bold red" if action == "cancel" else "bold cyan")
                text = Text(_EFFECTS.get(action, ""))
            case Answered(reply=reply):
                label, text = Text("< answer", "bold green"), Text(reply)
            case Ended(status=status):
                label, text = _status(status), Text(note.outcome)
        line = Table.grid(padding=(0, 2, 0, 0))
        for width in (6, _NAME_WIDTH, 11):
            line.add_column(width=width, no_wrap=True)
        line.add_row(Text(f"{time.monotonic() - self._began:4.1f} s", "dim"), Text(note.agent, "bold"), label, text)
        self._console.print(line)

    def end(self) -> None:
        table = Table("agent", "found", "commands", "result", box=None, padding=(0, 2, 0, 0), header_style="dim")
        for name in AGENTS:
            own = [note for note in self._notes if note.agent == name]
            found = dict.fromkeys(note.finding.detector.replace("_", " ") for note in own if isinstance(note, Found))
            actions = [note.action.replace("_", "-") for note in own if isinstance(note, Applied)]
            actions += ["which it answered" for note in own if isinstance(note, Answered)][:1]
            ends = [_status(note.status) for note in own if isinstance(note, Ended)]
            table.add_row(Text(name, "bold"), ", ".join(found) or "nothing", ", ".join(actions) or "left alone", *ends)
        self._console.print()
        self._console.print(table)
        self._console.print("\nTo watch a larger fleet in your browser, run `halfhalt demo --dashboard`.")
        self._console.print("Next: run `halfhalt dev`, and call `halfhalt.connect()` in an agent of your own.")


def _status(status: str) -> Text:
    return Text(status, "green" if status == "completed" else "red")


def _explain(finding: Finding) -> Text:
    facts = f"{finding.kind}: score {finding.score:.3g}, threshold {finding.threshold:.3g}"
    calls = [f"{call.tool_name} {call.preview}" for call in finding.evidence if call.preview not in finding.message]
    return Text.assemble(plain(finding.message), *((f"\n{plain(line)}", "dim") for line in [*calls, facts]))
