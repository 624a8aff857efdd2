"""A pytest plugin for `make test-lowest`. It bridges what the tests use of newer libraries, and halfhalt does not."""

import importlib.util
import inspect
import sys
from functools import partialmethod

from click.testing import CliRunner, Result

# Before 8.2, click's test runner either mixes the two streams or keeps them apart.
if "mix_stderr" in inspect.signature(CliRunner).parameters:
    CliRunner.__init__ = partialmethod(CliRunner.__init__, mix_stderr=False)
    Result.output = property(lambda result: result.stdout + result.stderr)

# Older openai and anthropic clients are built on httpx.
if importlib.util.find_spec("httpx") and not importlib.util.find_spec("httpx2"):
    sys.modules["httpx2"] = importlib.import_module("httpx")
