import json

import pytest
from click.testing import CliRunner

from halfhalt_processor.cli import main
from halfhalt_processor.replay import formats
from halfhalt_processor.replay.source import Source


@pytest.fixture
def write(tmp_path):
    """Saves bytes as they are, or JSON values one a line. Returns the path."""

    def write(*values, name="runs.jsonl"):
        raw = values and isinstance(values[0], bytes)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(values[0] if raw else "".join(json.dumps(value) + "\n" for value in values).encode())
        return str(path)

    return write


@pytest.fixture
def read(write):
    """The runs in some JSON values. A warning fails the test."""
    return lambda *values: list(formats.read(Source(write(*values), pytest.fail)))


@pytest.fixture
def halfhalt():
    return lambda *args, **options: CliRunner().invoke(main, args, catch_exceptions=False, **options)
