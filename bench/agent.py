"""The CPU that one tool call costs the agent: on the caller's thread, and in the whole process."""

import time
from functools import partial
from statistics import median

from bench.calls import Call, calls, structured_calls
from bench.table import Effort, Row, main, micros
from bench.watchers import Bare, Fingerprints, Previews, watchers

_CALLER_AIM = 0.33
_BURST = 1000  # calls; OpenTelemetry's queue holds 2,048 spans
_RUNS, _RATE = 200, 500  # so one run's calls are further apart than the linger, and each is a message


def hot(watcher: Bare, some: list[Call]) -> tuple[float, float]:
    """The caller's and the process's CPU for each call of one run that does nothing else."""
    with watcher.runs(1) as make:
        process, thread = time.process_time(), time.thread_time()
        for call in some:
            make(call)
        thread = time.thread_time() - thread
        watcher.flush()
        return thread / len(some), (time.process_time() - process) / len(some)


def paced(watcher: Bare, some: list[Call], runs: int, rate: float) -> tuple[float, float]:
    """The same with sleeps between, which leave the caches cold. The sleeping itself is not counted."""
    with watcher.runs(runs) as make:
        costs = []
        process, thread, began = time.process_time(), time.thread_time(), time.monotonic()
        for n, call in enumerate(some):
            time.sleep(max(0, began + n / rate - time.monotonic()))
            before = time.thread_time()
            make(call)
            costs.append(time.thread_time() - before)
        watcher.flush()
        elsewhere = (time.process_time() - process) - (time.thread_time() - thread)
        return median(costs), (sum(costs) + elsewhere) / len(some)


def measure(effort: Effort) -> list[Row]:
    burst = effort.size(_BURST, 10)
    texts, structures = calls(burst), structured_calls(burst)
    with watchers() as both:
        for watcher in both:
            hot(watcher, texts)
        with_parts = *both, Fingerprints(), Previews()
        text = effort.interleave(21, *(partial(hot, one, texts) for one in with_parts))
        structure = effort.interleave(7, *(partial(hot, one, structures) for one in both))
        busy = effort.interleave(5, *(partial(paced, one, texts, _RUNS, _RATE) for one in both))
        slow = effort.interleave(3, *(partial(paced, one, texts[: effort.size(30, 2)], 1, 10) for one in with_parts))

    def caller(name: str, sides: list[list[float]], most: float | None = None) -> Row:
        (ours, _), (span, _), *_ = sides
        bar, holds = (f"{most} or less; aim: {_CALLER_AIM}", ours / span <= most) if most else ("", None)
        return Row(f"Caller's CPU per call, {name}", micros(ours), f"a span: {micros(span)}", ours / span, bar, holds)

    def process(name: str, sides: list[list[float]], aim: float | None = None) -> Row:
        (_, ours), (_, span), *_ = sides
        beside = f"a span, exported: {micros(span)}"
        return Row(f"Process's CPU per call, {name}", micros(ours), beside, ours / span, f"aim: {aim}" if aim else "")

    def parts(sides: list[list[float]]) -> list[Row]:
        (callers, ours), (_, span), (_, fingerprints), (_, previews) = sides
        rest = ours - callers - fingerprints - previews
        named = {"fingerprints": fingerprints, "previews": previews, "queueing, encoding and sending": rest}
        return [Row(f"Of that: {name}", micros(cpu), ratio=cpu / span) for name, cpu in named.items()]

    return [
        caller("hot loop", text, 0.5),
        caller("hot loop, result as dicts", structure),
        caller("10 calls/s", slow),
        process("hot loop", text, 1.2),
        *parts(text),
        process(f"{_RATE} calls/s in {_RUNS} runs, a message per call", busy),
        process("10 calls/s, a message per call", slow, 2.5),
        *parts(slow),
    ]


if __name__ == "__main__":
    main(measure)
