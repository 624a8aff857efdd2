"""Healthy replies that repeat a lot, and loops. All are model-written and model-labelled.

Those that are named after a model are its own, from `bench/specimens.py`. The Go client is tested with the same file.
"""

import json
from pathlib import Path

_FILE = Path(__file__).parents[1] / "protocol" / "repetition.json"


def cases():
    """Each has a `name`, a `text` and `cut`: the byte at which it is cut, or None for a healthy one."""
    return [case | {"text": _text(case)} for case in json.loads(_FILE.read_text(encoding="utf-8"))]


def _text(case):
    copies = (case["unit"].replace("{n}", str(number + 1)) for number in range(case["times"]))
    return case.get("before", "") + "".join(copies)
