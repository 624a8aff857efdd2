import contextlib
import os
from pathlib import Path

import pytest

from tests.chaos import witness
from tests.chaos.rig import SEED, Rig, time_left
from tests.support.broker import NATS_SERVER


@pytest.fixture
def rig(tmp_path, monkeypatch):
    assert NATS_SERVER, "needs the nats-server binary: run `make nats-server`"
    assert time_left() > 0, "the tests before this one used up the suite's time"
    witness.install(tmp_path / "plugins")
    path = [str(tmp_path / "plugins"), str(Path(__file__).parents[2])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(path), prepend=os.pathsep)
    print(f"\nCHAOS_SEED={SEED}; the logs are in {tmp_path}")
    with contextlib.ExitStack() as cleanup:
        yield Rig(tmp_path, cleanup)
