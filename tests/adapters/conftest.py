"""Where CAMEL is installed, only the files with "camel" in their names are used; elsewhere, all the others.

Nothing is skipped for want of a package: its import fails.
"""

import importlib
import os
from pathlib import Path

import pytest

import halfhalt.testing
from tests.adapters.environment import belongs_here
from tests.support.emitter import swallowed  # noqa: F401

pytest.register_assert_rewrite("tests.adapters.providers")

os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGFUSE_ENABLED="false",
    TRACEROOT_ENABLED="false",
    FASTMCP_CHECK_FOR_UPDATES="off",
)

HERE = Path(__file__).parent

collect_ignore = [
    path.name
    for path in HERE.glob("test_*.py")
    if not belongs_here(path.stem) and not path.name.startswith("test_conformance")
]


def pytest_addoption(parser):
    parser.addoption("--adapter", action="append", help="use this harness only, in the tests that are for each")


def pytest_generate_tests(metafunc):
    if "each_harness" in metafunc.fixturenames:
        found = sorted(path.stem for path in (HERE / "harnesses").glob("[!_]*.py") if belongs_here(path.stem))
        names = metafunc.config.getoption("--adapter", None) or found
        harnesses = [importlib.import_module(f"tests.adapters.harnesses.{name}").harness for name in names]
        metafunc.parametrize("each_harness", harnesses, ids=names)


@pytest.fixture
def events():
    with halfhalt.testing.capture() as captured:
        yield captured
