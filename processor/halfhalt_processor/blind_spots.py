"""What halfhalt cannot see of a live run, so that a guard that looks on and is not says so.

Each partition stores what it has lately seen of each agent. That is JSON, and fields are only added.
"""

from collections.abc import Iterable

from msgspec import Struct

from halfhalt_detectors.runs.state import Execution
from halfhalt_detectors.spend.blind import FIX_FOR_TOKENS, fix_for_price

SIGHTINGS_VERSION = 1
LISTED_FOR = 86400.0

_FEW = 3
"""So many steps or calls hide no loop, and may be a run's preparations."""
_TEXTS = {
    "no_steps": (
        "No steps are reported, so tokens, cost and the model's replies are not seen.",
        "Use an adapter, `halfhalt.instrument()` or `halfhalt run`, or put each model call in `with run.step(model)`.",
    ),
    "no_tokens": ("Steps report no tokens, so no budget of tokens or cost can count them.", FIX_FOR_TOKENS),
    "missing_results": (
        "Results are never recorded, so a call that brings nothing new cannot be told from one that does.",
        "Call `call.record(result)` in each `tool_call`, or use `run.call`. For traces, capture the content.",
    ),
    "only_observed": (
        "The run is known only from its traces, so no command reaches it and no stall is reported.",
        "To guard it, use `halfhalt run`, the gateway or an adapter.",
    ),
    "unread_nudges": (
        "Nudges are never read, so the model is not warned before a call is blocked or its run is stopped.",
        "Add `step.nudges` to the model's input, or where there are no steps, `run.take_nudges()`.",
    ),
}


class BlindSpot(Struct, kw_only=True):
    name: str
    """no_steps, no_tokens, no_price, missing_results, only_observed or unread_nudges."""
    message: str
    fix: str


class Sighting(Struct, kw_only=True):
    """The latest run of an agent that had a blind spot."""

    execution_id: str
    time: float
    model: str = ""


class AgentSightings(Struct, kw_only=True, omit_defaults=True):
    namespace: str
    agent: str
    blind: dict[str, Sighting] = {}
    sound: dict[str, float] = {}
    """By a blind spot's name, the start of the latest run that has shown itself free of it."""


class Sightings(Struct, kw_only=True):
    v: int
    agents: list[AgentSightings]


class AgentBlindSpot(BlindSpot, kw_only=True):
    namespace: str
    agent: str
    execution_id: str
    seen_at: float


def sightings_key(partition: str = "*") -> str:
    return f"sightings.{partition}"


def examine(run: Execution) -> dict[str, bool]:
    """For each blind spot about which the run has shown enough, whether it has it."""
    found = {"only_observed": run.observed}
    if run.step or run.call_count > _FEW:
        found["no_steps"] = not run.step
    if 2 * run.uncounted_steps > run.turns:
        if run.ended or run.uncounted_steps > _FEW:
            found["no_tokens"] = True
    elif run.tokens or run.cost:
        found["no_tokens"] = False
    if run.tokens:
        found["no_price"] = run.unpriced_model is not None
    if run.call_count > _FEW:
        found["missing_results"] = run.missing_results > _FEW - 1 and 2 * run.missing_results > run.call_count
    # One step may have been under way when the nudge came, and one may be of a kind that takes none.
    if run.turns_past_nudge >= _FEW:
        found["unread_nudges"] = True
    elif run.last_action == "nudge":
        found["unread_nudges"] = False
    return found


def blind_spots_of(run: Execution) -> dict[str, str]:
    """Their names, each with the model that it is about, if any."""
    return {name: model_of(name, run) for name, blind in examine(run).items() if blind}


def describe_all(spots: dict[str, str]) -> list[BlindSpot]:
    return [describe(name, model) for name, model in spots.items()]


def model_of(name: str, run: Execution) -> str:
    return (run.unpriced_model or "") if name == "no_price" else ""


def describe(name: str, model: str = "") -> BlindSpot:
    if name == "no_price":
        what = f"The model {model} has no price" if model else "Steps name no model and have no price"
        return BlindSpot(name=name, message=f"{what}, so no budget of cost can count it.", fix=fix_for_price(model))
    message, fix = _TEXTS.get(name, (f"A later release has found the blind spot {name}.", "Upgrade to read about it."))
    return BlindSpot(name=name, message=message, fix=fix)


def still_blind(seen: Iterable[AgentSightings], now: float) -> list[AgentBlindSpot]:
    """From all partitions' sightings, the blind spots that no later run has shown to be mended."""
    blind: dict[tuple[str, str, str], Sighting] = {}
    sound: dict[tuple[str, str, str], float] = {}
    for one in seen:
        for name, started_at in one.sound.items():
            key = one.namespace, one.agent, name
            sound[key] = max(started_at, sound.get(key, 0.0))
        for name, sighting in one.blind.items():
            key = one.namespace, one.agent, name
            blind[key] = max(sighting, blind.get(key, sighting), key=lambda either: either.time)
    found = []
    for (namespace, agent, name), last in sorted(blind.items(), key=lambda item: item[0]):
        if last.time >= max(now - LISTED_FOR, sound.get((namespace, agent, name), 0.0)):
            spot = describe(name, last.model)
            found.append(
                AgentBlindSpot(
                    name=name,
                    message=spot.message,
                    fix=spot.fix,
                    namespace=namespace,
                    agent=agent,
                    execution_id=last.execution_id,
                    seen_at=last.time,
                )
            )
    return found
