import re
from pathlib import Path

import pytest

import halfhalt
import halfhalt.adapters
import halfhalt.driver
import halfhalt.testing

PAGE = "".join((Path(__file__).parents[2] / f"docs/{name}.md").read_text() for name in ("python-api", "driver"))
EXAMPLES = [block for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "halfhalt.execution(" in block]


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_examples_run_to_their_end(example):
    names = {}
    exec(example, names)
    assert names["run"].ended
    assert not names["run"].cancelled


def test_every_public_name_is_documented():
    public = [*halfhalt.__all__, *halfhalt.testing.__all__, *halfhalt.driver.__all__, *halfhalt.adapters.__all__]
    assert [name for name in public if not re.search(rf"[`.]{name}\b", PAGE)] == []
