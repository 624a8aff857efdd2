"""What a demo agent's process tells the demo, as one JSON line each."""

import msgspec
from msgspec import Struct

from halfhalt_protocol.findings import AnyFinding


class Found(Struct, tag="finding"):
    agent: str
    finding: AnyFinding


class Applied(Struct, tag="command"):
    """The agent has felt a command's effect."""

    agent: str
    action: str


class Answered(Struct, tag="answer"):
    """The model has replied to a nudge."""

    agent: str
    reply: str


class Ended(Struct, tag="end"):
    agent: str
    status: str
    calls: int
    outcome: str


Note = Found | Applied | Answered | Ended


def tell(note: Note) -> None:
    print(msgspec.json.encode(note).decode(), flush=True)
