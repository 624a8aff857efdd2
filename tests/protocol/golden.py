"""The golden wire files, and the decoder for each."""

import json
from pathlib import Path

from halfhalt_protocol import codec, subjects

WIRE = Path(__file__).parents[1] / "golden/wire/v1"
FILES = sorted(WIRE.glob("*/*"))


def name(path):
    return f"{path.parent.name}/{path.name}"


def load(relative):
    return json.loads((WIRE / relative).read_bytes())


def decode(path, data=None):
    """Read `data`, by default the file's own, as the kind of message that the file holds."""
    data = path.read_bytes() if data is None else data
    match path.parent.name:
        case "events" | "raw":
            return codec.decode_entry(subjects.events("default", "run-1"), data)
        case "commands" | "findings":
            return codec.decode_delivery(data)
        case "control":
            return codec.decode_entry(subjects.control(path.stem), data).control
        case "log":
            return codec.decode_entry(subjects.internal("a"), data)
    return codec.decode_record(data)


def is_on_the_wire(path):
    return not (path.parent.name == "log" and path.suffix == ".json")


MESSAGES = [path for path in FILES if is_on_the_wire(path)]
