"""How many good runs would the usual length nudge, and how much memory does it take?

    python bench/usual_length.py CORPUS [--orders 200]

CORPUS is a folder of recorded runs, or one with such a folder named `runs`. Each file is taken for one agent. Its runs
arrive in a random order, again and again; each is judged by the baseline of those before it, which then learns from it.
"""

import argparse
import random
import tracemalloc
from collections import Counter
from pathlib import Path

from msgspec import Struct

from halfhalt_detectors.engine.embedded import Embedded
from halfhalt_detectors.fleetwide.settings import UsualLengthSettings
from halfhalt_detectors.fleetwide.usual_length import Baseline, judge
from halfhalt_detectors.limits import MAX_AGENTS
from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.events import sealed_events
from halfhalt_processor.replay.files import Files
from halfhalt_processor.replay.run import Run
from halfhalt_protocol.events import StepStarted, ToolStarted
from halfhalt_protocol.log import Amounts, Batch, Forwarded, Length, Lengths
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE

SETTINGS = UsualLengthSettings()
ALONE = Policy("".join(f"{name}.enabled = false\n" for name in ("loop", "stall", "retry_storm", "breaker")))


class Sample(Struct):
    good: bool
    at_limit: bool
    total: Amounts
    at_last_step: Amounts
    """A run is judged when a step begins."""


def sample_of(run: Run) -> Sample:
    engines, total, at_last_step = Embedded(ALONE), Amounts(), Amounts()
    for event in sealed_events(run):
        engines.apply(Batch(namespace=DEFAULT_NAMESPACE, emitter="bench", events=[event]), event.time)
        total = engines.engine.runs.trees[DEFAULT_NAMESPACE, event.root_execution_id].spent(event.time)
        if isinstance(event, StepStarted) or (isinstance(event, ToolStarted) and not event.step):
            at_last_step = total
    return Sample(run.outcome == "success" and not run.went_wrong, run.ended_by.endswith("_limit"), total, at_last_step)


def count(samples: list[Sample], teachers: str, orders: int) -> Counter[str]:
    counts, shuffler = Counter[str](), random.Random(0)
    for _ in range(orders):
        baseline = Baseline()
        for one in shuffler.sample(samples, len(samples)):
            if (usual := baseline.usual) and (kind := "good" if one.good else "limit" if one.at_limit else ""):
                counts[kind] += 1
                counts[f"{kind} nudged"] += judge(one.at_last_step, usual, SETTINGS) is not None
            if one.good or (teachers == "completed" and not one.at_limit):
                baseline.learn(one.total, SETTINGS)
    return counts


def row(name: str, good: int, strict: Counter[str], live: Counter[str]) -> str:
    def share(counts: Counter[str], kind: str, digits: int) -> str:
        return f"{counts[f'{kind} nudged'] / counts[kind]:.{digits}%}" if counts[kind] else "none judged"

    cells = share(live, "good", 3), share(strict, "good", 3), share(live, "limit", 0)
    return f"| {name} | {good:,} | {' | '.join(cells)} |"


def memory(agents: int, runs: int) -> tuple[int, int]:
    """The bytes that the fleet engine holds, and those of its snapshot."""
    fleet, rng = Embedded().fleet, random.Random(0)
    tracemalloc.start()
    for number in range(runs // 100):
        lengths = [
            Length(
                namespace=DEFAULT_NAMESPACE,
                agent=f"agent-{(100 * number + offset) % agents}",
                spent=Amounts(*(rng.uniform(10, 20) for _ in range(4))),
            )
            for offset in range(100)
        ]
        fleet.apply(Forwarded(origin="0", position=(number, 1), entry=Lengths(runs=lengths)), number + 1, 0.0)
        assert not fleet.take().errors
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held, len(fleet.snapshot())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--orders", type=int, default=200)
    options = parser.parse_args()
    folder = options.corpus / "runs" if (options.corpus / "runs").is_dir() else options.corpus
    sources: dict[str, list[Sample]] = {}
    with Files([str(folder)]) as files:
        for file, run in files.runs():
            sources.setdefault(Path(file).name.partition(".")[0], []).append(sample_of(run))

    print("| Source | Good runs | Nudged | Nudged, if only good runs teach | Runs at a limit nudged |")
    print("|---|--:|--:|--:|--:|")
    all_strict, all_live = Counter[str](), Counter[str]()
    for name, samples in sorted(sources.items()):
        strict, live = count(samples, "good", options.orders), count(samples, "completed", options.orders)
        print(row(name, sum(one.good for one in samples), strict, live), flush=True)
        all_strict, all_live = all_strict + strict, all_live + live
    print(row("All", sum(one.good for samples in sources.values() for one in samples), all_strict, all_live))

    print("\n| Agents | Runs | Memory | Snapshot |\n|--:|--:|--:|--:|")
    for agents, runs in ((MAX_AGENTS, 30_000), (MAX_AGENTS, 90_000), (30_000, 30_000), (90_000, 90_000)):
        held, saved = memory(agents, runs)
        print(f"| {agents:,} | {runs:,} | {held / 1000:.0f} kB | {saved / 1000:.0f} kB |")


if __name__ == "__main__":
    main()
