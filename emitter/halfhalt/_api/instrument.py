"""`instrument`: attaches every agent of the process."""

import importlib
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from halfhalt import _log

FRAMEWORKS = {
    "amplifier": "amplifier_core",
    "camel": "camel.agents",
    "langchain": "langgraph.pregel",
    "openai_agents": "agents.run_internal",
    "pydantic_ai": "pydantic_ai",
}
"""By adapter: a package that shows its framework to be there."""

everywhere: dict[str, Any] = {}
"""The options of `instrument`; empty until that is called."""


def instrument(*, strict: bool = False, **options: Any) -> list[str]:
    """Attach every agent of every supported framework that is installed, also those made later or inside a tool.

    `options` are those of `attach`, and fill in what an agent's own leave open. Returns the names of the adapters that
    are in place. With `strict`, a framework that cannot be gated raises `CannotAttach`, and so does finding none.
    """
    adapters = importlib.import_module("halfhalt.adapters")  # by name, since adapters import the API
    adapters.Attachment("", **options)
    placed = [name for name, package in FRAMEWORKS.items() if _is_installed(package) and adapters.install(name, strict)]
    if not placed:
        trouble = "instrument() found no framework to attach to; for other frameworks, use halfhalt.guard"
        if strict:
            raise adapters.CannotAttach(trouble)
        _log.warn(trouble)
    everywhere.update(options, strict=strict)
    return placed


def _is_installed(package: str) -> bool:
    """Imports nothing: `agents` may be the user's own package."""
    top, _, inner = package.partition(".")
    spec = find_spec(top)
    folders = (spec and spec.submodule_search_locations) or []
    return any(Path(folder, inner).is_dir() for folder in folders)
