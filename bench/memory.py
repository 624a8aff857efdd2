"""What the engine holds, and what a snapshot saves, for each live execution after a long run."""

import gc
import time
import tracemalloc
from timeit import repeat

from bench.fleet import Fleet, Message
from bench.table import Effort, Row, main, micros, number
from halfhalt_detectors.engine import Engine
from halfhalt_protocol import codec
from halfhalt_protocol.log import PolicyChanged

_BAR = 32_000


def engine_after(messages: list[Message], policy: str = "") -> Engine:
    engine = Engine("0")
    engine.apply(PolicyChanged(text=policy), 0, time.time())
    for sequence, message in enumerate(messages, 1):
        engine.apply(codec.decode_entry(message.subject, message.data), sequence, time.time())
        assert not engine.take().errors
    return engine


def measure(effort: Effort) -> list[Row]:
    fleet = Fleet(live=effort.size(10, 2), steps=effort.size(1000, 10), partition="0")
    messages = list(fleet.messages())
    engine_after(messages[:1000])  # fills the caches that all executions share
    gc.collect()
    tracemalloc.start()
    engine = engine_after(messages)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0] / fleet.live
    tracemalloc.stop()
    assert len(engine.runs.trees) == fleet.live
    saved = len(engine.snapshot()) / fleet.live
    saving = min(repeat(engine.snapshot, number=1, repeat=20)) / fleet.live
    name = f"Processor's memory per live execution, after {fleet.steps:,} calls"
    return [
        Row(name, f"{number(held / 1000)} KB", bar="32 KB or less", holds=held <= _BAR),
        Row("Its part of a snapshot, and the CPU to encode that", f"{number(saved / 1000)} KB, {micros(saving)}"),
    ]


if __name__ == "__main__":
    main(measure)
