"""Makes golden snapshots: `python -m tests.support.golden_state FOLDER`. See tests/golden/state/README.md."""

import sys
from pathlib import Path

from halfhalt_protocol import events as e
from tests.support.script import World


def busy_world():
    """Every kind of state that an engine keeps is in use."""
    world = World("max_cancels_per_minute = 1\nstall.report_after = 20")
    lead = world.start("lead", prompt="Plan the trip.", correlation_id="request", session_id="chat", labels={"a": "b"})
    middle = world.start("middle", parent=lead, prompt="Book it.", trace_id="trace")
    world.start("leaf", parent=middle, emitter="p2").begin_call("fetch", {"page": 1}, kind="read", deadline=900)
    middle.end(response="Handed on.")
    world.start("lost", emitter="p3", namespace="team").alive = False
    world.start("hung").begin_call("download")
    world.wait(70)

    for id, action in (("cancelled", "cancel"), ("blocked", "block")):
        looper = world.start(id, agent="looper")
        before = world.actions().count(action)
        while world.actions().count(action) == before:
            looper.turn("search", {"query": "acme"}, "No results.")
    lead.step("Let me see.", input_tokens=90, output_tokens=10, cost=0.5)
    lead.emit(e.Retry, dependency="model", layer="sdk", error="Overloaded", status_code=529)
    lead.emit(e.Waiting, on="person")
    world.order("silence", agent="crawler-*", duration=600, reason="known")
    world.order("throttle", dependency="search", rate=2, duration=600)
    callers = [world.start(f"caller-{n}") for n in range(4)]
    for caller in callers * 6:
        caller.call("api", took=0.02, error="Service Unavailable", status_code=503, time=world.now)
    world.wait(1)
    world.answers["p2"] = None
    world.order("pause", execution_id="middle")
    return world


if __name__ == "__main__":
    engines = busy_world().engines
    for name in ("engine", "fleet"):
        with Path(sys.argv[1], f"{name}.msgpack").open("xb") as file:
            file.write(getattr(engines, name).snapshot())
