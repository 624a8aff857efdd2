"""Scores the check for a reply that repeats itself: `python -m bench.repetition SPECIMENS [RUNS...]`.

SPECIMENS is a file from `bench/specimens.py`. RUNS are files in the format of `halfhalt replay`, plain or gzipped,
whose `text` is taken to be healthy. Each one that is cut is printed, so that it can be checked.
"""

import argparse
import json
import re
import sysconfig
import time
from pathlib import Path
from statistics import median

from bench.calls import recorded_calls
from halfhalt_protocol.content.repetition import Repetition
from tests.support.replies import cases

_TOKEN = 4  # characters in a chunk
_LONGEST = 100_000


def cut_at(text: str) -> int | None:
    """The characters that have passed when the check trips."""
    check = Repetition()
    return next(
        (end for end in range(_TOKEN, len(text) + _TOKEN, _TOKEN) if check.feed(text[end - _TOKEN : end])), None
    )


def continued(text: str) -> tuple[str, int] | None:
    """A reply that ends in two equal stretches, numbers aside, as it would go on; and where its loop began."""
    pieces = re.findall(r"[0-9]+|.", text, re.DOTALL)[:-2]  # the end may be half of a character or a number
    masked = "".join("0" if piece.isdigit() else piece for piece in pieces)
    began, period = len(masked), 0
    for length in range(1, len(masked) // 2):
        start = len(masked) - length
        while start and masked[start - 1] == masked[start - 1 + length]:
            start -= 1
        if len(masked) - start >= max(2 * length, 200) and start < began:
            began, period = start, length
    if not period:
        return None
    while len(pieces) < _LONGEST:
        last, before = pieces[-period], pieces[-2 * period]
        pieces.append(str(2 * int(last) - int(before)) if last.isdigit() and last != before else last)
    return "".join(pieces), len("".join(pieces[:began]))


def report_healthy(name: str, texts: list[str]) -> None:
    cut = [check.unit for text in texts if (check := Repetition()).feed(text)]
    print(f"{name}: {len(cut)} of {len(texts):,} cut, in {sum(map(len, texts)):,} characters")
    for unit in cut:
        print(f"    {unit!r:.200}")


def main(specimens: Path, runs: list[Path]) -> None:
    replies = [json.loads(line) for line in specimens.read_text(encoding="utf-8").splitlines()]
    unended = [reply["text"] for reply in replies if not reply["ended"]]
    loops = [(text, *loop) for text in unended if (loop := continued(text))]
    print(f"Of {len(replies)} specimens, {len(unended)} ran to the limit, and {len(loops)} of those end in a loop.")
    cuts = [(at - began, at <= len(text)) for text, longer, began in loops if (at := cut_at(longer))]
    passed = sorted(chars for chars, _ in cuts)
    print(f"Cut within the text that was generated: {sum(within for _, within in cuts)}")
    for limit in (2000, 4000, 20_000, _LONGEST):
        print(f"Cut within {limit:,} characters of the loop, if it goes on alike: {sum(n <= limit for n in passed)}")
    print(f"Characters of the loop that pass before a cut: median {median(passed):,.0f}, least {passed[0]:,}")

    report_healthy("Specimens that ended by themselves", [reply["text"] for reply in replies if reply["ended"]])
    report_healthy("Look-alikes", [case["text"] for case in cases() if case["cut"] is None])
    report_healthy("Replies of real agents", [call["text"] for call in recorded_calls(runs) if call.get("text")])
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = [source.read_text(encoding="utf-8") for source in sources]
    report_healthy("Modules of the standard library", code)

    text = "".join(code)[:2_000_000]
    began = time.process_time()
    cut_at(text)
    print(f"CPU for a chunk of {_TOKEN} characters: {(time.process_time() - began) / len(text) * _TOKEN * 1e6:.2f} µs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Score the check for a reply that repeats itself.")
    parser.add_argument("specimens", type=Path)
    parser.add_argument("runs", type=Path, nargs="*")
    options = parser.parse_args()
    main(options.specimens, options.runs)
