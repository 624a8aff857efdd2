"""Every module, class and function of a release can still be imported under its name."""

import importlib
from pathlib import Path

import pytest

RELEASED = [line.split() for line in (Path(__file__).parents[1] / "golden/names-v1.txt").read_text().splitlines()]
# The inner steps of the first loop detector, which the table of rules replaced. CHANGELOG.md names them.
REMOVED = {
    "halfhalt_protocol.arguments": ["without_prose"],
    "halfhalt_detectors.loop.judge": ["Judgement", "Judge"],
    "halfhalt_detectors.loop.tools": ["Traits", "traits_of"],
}


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line[0])
def test_it_is_there(line):
    module = importlib.import_module(line[0])
    assert [name for name in line[1:] if not hasattr(module, name)] == REMOVED.get(line[0], [])


def test_a_moved_module_is_the_same_module():
    from halfhalt_detectors.builtin.loop import score
    from halfhalt_protocol.content.copy import Copy

    assert importlib.import_module("halfhalt_detectors.loop.score") is score
    assert importlib.import_module("halfhalt_protocol.snapshot").Snapshot is Copy
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("halfhalt_detectors.loop.nothing")


def test_json_is_still_mended():
    mend_json = importlib.import_module("halfhalt_protocol.mending").mend_json
    assert mend_json(b'{"a": NaN, "b": "NaN \\ud83d"}').decode() == '{"a":null,"b":"NaN \ufffd"}'
