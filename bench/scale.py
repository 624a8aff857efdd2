"""Whether an event costs the processor more among more executions, or later in a run."""

from bench.backlog import Backlog
from bench.fleet import Fleet
from bench.table import Effort, Row, main, micros

_BAR = 1.3


def compare(effort: Effort, name: str, large: Fleet, small_name: str, small: Fleet) -> Row:
    (ours, _), (before, _) = effort.interleave(3, Backlog(large).drain, Backlog(small).drain)
    ratio, beside = ours / before, f"{small_name}: {micros(before)}"
    return Row(f"Processor's CPU per event, {name}", micros(ours), beside, ratio, f"{_BAR} or less", ratio <= _BAR)


def measure(effort: Effort) -> list[Row]:
    live, steps = effort.size(5000, 5), effort.size(100, 2)
    many, few = Fleet(10 * live, steps=2), Fleet(live, steps=2)
    long, short = Fleet(20, 10 * steps), Fleet(20, steps, generations=10)
    return [
        compare(effort, f"{many.live:,} live executions", many, f"{few.live:,}", few),
        compare(effort, f"runs of {long.steps:,} calls", long, f"of {short.steps:,}", short),
    ]


if __name__ == "__main__":
    main(measure)
