"""Runs the conformance suite on each harness, in each of its modes.

Where CAMEL is installed, only the files with "camel" in their names are used; elsewhere, all the others. Nothing is
skipped for want of a package: its import fails.
"""

import importlib
import os
from pathlib import Path

import pytest

import halfhalt.testing
from tests.adapters.environment import belongs_here
from tests.adapters.harness import MODES
from tests.adapters.rig import Rig
from tests.support.emitter import swallowed  # noqa: F401

os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGFUSE_ENABLED="false",
    TRACEROOT_ENABLED="false",
)

HERE = Path(__file__).parent

collect_ignore = [
    path.name
    for path in HERE.glob("test_*.py")
    if not belongs_here(path.stem) and not path.name.startswith("test_conformance")
]


def pytest_addoption(parser):
    parser.addoption("--adapter", action="append", help="run the conformance suite on this harness only")


def pytest_configure(config):
    config.addinivalue_line("markers", "modes(*names): the modes in which a conformance case makes sense")
    config.addinivalue_line("markers", "one_mode: a slow conformance case, run in the first mode that fits")


def _harnesses(config):
    found = sorted(path.stem for path in (HERE / "harnesses").glob("[!_]*.py") if belongs_here(path.stem))
    names = config.getoption("--adapter", None) or found
    return {name: importlib.import_module(f"tests.adapters.harnesses.{name}").harness for name in names}


def pytest_generate_tests(metafunc):
    if "each_harness" in metafunc.fixturenames:
        harnesses = _harnesses(metafunc.config)
        metafunc.parametrize("each_harness", harnesses.values(), ids=list(harnesses))
    if "setting" not in metafunc.fixturenames:
        return
    case, marker = metafunc.definition.originalname, metafunc.definition.get_closest_marker
    wanted = marker("modes").args if marker("modes") else MODES
    settings = []
    for name, harness in _harnesses(metafunc.config).items():
        modes = [mode for mode in wanted if mode in harness.modes]
        for mode in modes[:1] if marker("one_mode") else modes:
            reason = harness.cannot.get(case) or harness.cannot.get(f"{case}[{mode}]")
            marks = [pytest.mark.skip(reason=reason)] if reason else []
            settings.append(pytest.param((harness, mode), id=f"{name}-{mode}", marks=marks))
    metafunc.parametrize("setting", settings)


@pytest.fixture
def events():
    with halfhalt.testing.capture() as captured:
        yield captured


@pytest.fixture
def rig(setting, events):
    """One harness in one mode. After the test, every start must have had exactly one end."""
    rig = Rig(*setting, events)
    yield rig
    rig.check_pairs()
