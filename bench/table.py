"""Runs measures, and prints their rows as a Markdown table."""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

import psutil

from bench.rig import apart
from tests.support.broker import NATS_SERVER

_LIBRARIES = ("nats-py", "msgspec", "opentelemetry-sdk", "faststream")


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    beside: str = ""
    ratio: float | None = None
    bar: str = ""
    holds: bool | None = None
    """None for a figure that is only reported."""


@dataclass(frozen=True)
class Effort:
    smoke: bool

    def size(self, full: int, smoke: int) -> int:
        return smoke if self.smoke else full

    def interleave(self, rounds: int, *sides: Callable[[], Sequence[float]]) -> list[list[float]]:
        """Run the sides in turn, so that a slow spell hits them all. For each side, the median of each figure."""
        results = [[side() for side in sides] for _ in range(self.size(rounds, 1))]
        return [[median(figure) for figure in zip(*side, strict=True)] for side in zip(*results, strict=True)]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def micros(seconds: float) -> str:
    return f"{number(seconds * 1e6)} µs"


def millis(seconds: float) -> str:
    return f"{number(seconds * 1e3)} ms"


def main(*measures: Callable[[Effort], list[Row]]) -> None:
    parser = argparse.ArgumentParser(description="Measure what halfhalt costs. Exits 1 if a bar is missed.")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes and no verdicts: only shows that it runs")
    effort = Effort(parser.parse_args().smoke)
    began, load, missed = time.monotonic(), os.getloadavg()[0], False
    print("| Measure | halfhalt | Beside | Ratio | Bar | Verdict |\n|---|--:|---|--:|---|---|", flush=True)
    for measure in measures:
        for row in apart(measure, effort):
            verdict = "" if effort.smoke or row.holds is None else "holds" if row.holds else "**missed**"
            missed |= "missed" in verdict
            ratio = "" if row.ratio is None else f"{row.ratio:.2f}"
            print(f"| {row.measure} | {row.ours} | {row.beside} | {ratio} | {row.bar} | {verdict} |", flush=True)
    print(f"\n{_machine()}\nThe run took {time.monotonic() - began:.0f} s; the load average before it was {load:.1f}.")
    if effort.smoke:
        print("This was a smoke run, and its figures mean nothing.")
    sys.exit(missed)


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    server = subprocess.check_output([NATS_SERVER, "--version"], text=True).split()[-1].removeprefix("v")
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, Python {platform.python_version()}.\n"
        f"nats-server {server}, {', '.join(f'{name} {version(name)}' for name in _LIBRARIES)}."
    )
