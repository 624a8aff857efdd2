"""Runs a recipe with a scripted model that repeats one call for ever. It needs no API key, broker or network.

python examples/guard/demo.py google_adk
"""

import argparse
import itertools
import os
import tempfile

import scripted

import halfhalt


def search(query: str) -> str:
    """Search the handbook.

    Args:
        query: What to look for.
    """
    return "No results."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=scripted.RECIPES)
    recipe = parser.parse_args().recipe
    script = scripted.Script(itertools.repeat([("search", {"query": "refund policy"})]))
    halfhalt.local()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(scripted.offline(home))
        try:
            ending = f"The agent answered: {scripted.run(recipe, script, [search])}"
        except halfhalt.ExecutionCancelled as cancelled:
            ending = f"The run was cancelled: {cancelled.reason}"
    for number, result in enumerate(script.requests[-1].results, 1):
        print(f"After call {number} the model read: {result!r}")
    print(ending)
