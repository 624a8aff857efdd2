"""What the emitter's thread does to its host: the CPU that it takes when idle, and how long it keeps others waiting."""

import time
from functools import partial

from bench.calls import Call, calls
from bench.table import Effort, Row, main, millis, number
from bench.watchers import Bare, watchers

_NAP = 0.001


def idle(watcher: Bare, seconds: float) -> float:
    """The share of a core, with one run open: heartbeats and pings."""
    with watcher.runs(1):
        before = time.process_time()
        time.sleep(seconds)
        return (time.process_time() - before) / seconds


def delay(watcher: Bare, burst: list[Call], seconds: float) -> tuple[float]:
    """The longest that a thread oversleeps while a burst of calls is sent. It needs the interpreter's lock to wake."""
    with watcher.runs(len(burst) // 5) as make:
        for call in burst:
            make(call)
        longest, until = 0.0, time.monotonic() + seconds
        while (before := time.monotonic()) < until:
            time.sleep(_NAP)
            longest = max(longest, time.monotonic() - before - _NAP)
        return (longest,)


def measure(effort: Effort) -> list[Row]:
    burst, seconds = calls(effort.size(1000, 10)), effort.size(500, 100) / 1000
    with watchers() as both:
        (ours,), (span,), (bare,) = effort.interleave(
            7, *(partial(delay, one, burst, seconds) for one in (*both, Bare()))
        )
        share = idle(both[0], effort.size(10_100, 100) / 1000)
    return [
        Row("Idle emitter, one run open", f"{number(100 * share)}% of a core"),
        Row(
            f"Longest delay to a host thread, after a burst of {len(burst):,} calls",
            millis(ours),
            f"spans: {millis(span)}; neither: {millis(bare)}",
            ours / span,
        ),
    ]


if __name__ == "__main__":
    main(measure)
