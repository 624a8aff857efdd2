"""The room that an event takes in the log. `python -m bench.storage RUNS...` takes the calls from recorded runs."""

import sys
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random

from bench.calls import Call, recorded_calls
from bench.fleet import Fleet, store
from bench.rig import ask, running_broker, stream_state
from bench.table import Effort, Row, main, number
from halfhalt_processor.stream_names import EVENTS
from tests.support.broker import wait_until

_RUNS = 1500
_BLOCK = 8 * 2**20  # the server fills a file of this size, and then compresses it
_BAR = 280


def stored(effort: Effort, name: str, content: Sequence[tuple[str, Call]] = ()) -> list[Row]:
    fleet = Fleet(live=effort.size(_RUNS, 10), steps=100, content=content)
    messages = list(islice(fleet.messages(), effort.size(40_000, 100)))
    with running_broker() as broker:
        store(broker.url, messages)
        total = stream_state(broker.url).bytes
        files = sorted(broker.folder.rglob(f"{EVENTS}/msgs/*.blk"), key=lambda file: int(file.stem))
        full = files[:-1]
        if compresses(broker.url):
            wait_until(lambda: all(file.stat().st_size < 0.9 * _BLOCK for file in full), what="compression")
        share = sum(file.stat().st_size for file in full) / (total - files[-1].stat().st_size) if full else 1.0
    counted = total / sum(message.events for message in messages)
    on_disk, beside = share * counted, f"before compression: {number(counted)} B"
    return [
        Row(f"On disk per event, {name}", f"{number(on_disk)} B", beside, share, f"{_BAR} B or less", on_disk <= _BAR)
    ]


def compresses(url: str) -> bool:
    return ask(url, lambda js: js.stream_info(EVENTS)).config.compression == "s2"


def measure(effort: Effort) -> list[Row]:
    return stored(effort, "with previews")


def measure_recorded(files: list[Path], effort: Effort) -> list[Row]:
    """Calls are drawn at random, so they have less in common than those of one fleet."""
    calls = [call for call in recorded_calls(files) if call.get("tool")]
    drawn = Random(0).sample(calls, min(_RUNS, len(calls)))
    content = [(one.get("text") or "", Call(one["tool"], one.get("args"), one.get("result"))) for one in drawn]
    return stored(effort, f"with previews of {len(content):,} recorded calls", content)


if __name__ == "__main__":
    runs = [Path(argument) for argument in sys.argv[1:] if not argument.startswith("-")]
    sys.argv[1:] = [argument for argument in sys.argv[1:] if argument.startswith("-")]
    main(partial(measure_recorded, runs) if runs else measure)
