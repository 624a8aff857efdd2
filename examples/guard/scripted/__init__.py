"""Stand-ins for a model, one module for each recipe. Each has a `Model(script)` of its framework's own type."""

import asyncio
import importlib
import inspect
import json
from dataclasses import dataclass
from pathlib import Path

RECIPES = sorted(path.stem for path in Path(__file__).parents[1].glob("*.py") if path.stem != "demo")


def offline(home):
    """The environment in which no framework reports, downloads or keeps anything. Set it before they are imported."""
    return {
        "HOME": home,
        "XDG_CACHE_HOME": f"{home}/cache",
        "XDG_CONFIG_HOME": f"{home}/config",
        "XDG_DATA_HOME": f"{home}/data",
        "AWS_EC2_METADATA_DISABLED": "true",
        "CREWAI_DISABLE_TELEMETRY": "true",
        "CREWAI_DISABLE_TRACKING": "true",
        "CREWAI_DISABLE_VERSION_CHECK": "true",
        "CREWAI_TRACING_ENABLED": "false",
        "DO_NOT_TRACK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "NO_GCE_CHECK": "true",
        "OTEL_SDK_DISABLED": "true",
    }


@dataclass
class Request:
    results: list[str]
    """Every tool result in it, as text."""
    tools: str
    """The tools' schemas."""


class Script:
    """Replies from `replies` in turn, and then "Done.". A reply is a list of calls, each a name and its arguments."""

    def __init__(self, replies):
        self._replies = iter(replies)
        self.requests = []

    def __deepcopy__(self, memo):
        return self

    def reply(self, results, tools):
        """The calls to make, each as an id, a name and its arguments. With none, the model answers."""
        self.requests.append(Request([_text(result) for result in results], _text(tools)))
        calls = next(self._replies, [])
        return [(f"call-{len(self.requests)}-{index}", *call) for index, call in enumerate(calls)]


def _text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def model_for(recipe, script):
    return importlib.import_module(f"scripted.{recipe}").Model(script)


def run(recipe, script, tools, prompt="Find the refund policy."):
    answer = importlib.import_module(recipe).ask(model_for(recipe, script), tools, prompt)
    return asyncio.run(answer) if inspect.iscoroutine(answer) else answer
