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

# The tests give both clients an httpx2 client. An older anthropic takes only one of httpx, and openai takes either.
if importlib.util.find_spec("anthropic") and hasattr(importlib.import_module("anthropic._base_client"), "httpx"):
    importlib.import_module("openai")  # before the name changes its meaning
    sys.modules["httpx2"] = importlib.import_module("httpx")
