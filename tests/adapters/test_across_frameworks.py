"""An agent of one framework in a tool of another's, and `instrument` with all of them."""

import subprocess
import sys

import pytest

import halfhalt
from halfhalt.adapters import openai_agents
from tests.adapters.environment import ROOT

NAMES = ["amplifier", "langchain", "openai_agents", "pydantic_ai"]

# In a process of its own, where no seams are in place yet. Each agent's tool runs the next; only the first is attached.
CHAIN = f"""
import asyncio, importlib, halfhalt, halfhalt.testing
from halfhalt.testing.conformance import Call, Model, Rig

async def main(events):
    tool = Rig(None, "async", events).tool("delegate")
    for name in {NAMES}:
        rig = Rig(importlib.import_module(f"tests.adapters.harnesses.{{name}}").harness, "async", events)
        tool = rig.delegate(agent := await rig.unattached(Model(Call("delegate", "c1"), "done"), tool))
    rig.harness.attach(agent)
    await rig.run(agent)
    rig.check_pairs()
    print([event.depth for event in rig.of(halfhalt.ExecutionStarted)], len(rig.of(halfhalt.StepCompleted)))

with halfhalt.testing.isolated(), halfhalt.testing.capture() as events:
    asyncio.run(main(events))
"""


def test_unattached_agents_of_other_frameworks_are_children():
    done = subprocess.run([sys.executable, "-c", CHAIN], capture_output=True, text=True, cwd=ROOT)

    assert done.stdout == "[0, 1, 2, 3] 8\n", done.stderr


def test_instrument_leaves_out_a_framework_that_lacks_a_seam(monkeypatch, swallowed):
    assert halfhalt.instrument(strict=True) == NAMES
    monkeypatch.setitem(openai_agents.SEAMS, "agents.run.renamed_since", print)

    with pytest.raises(halfhalt.CannotAttach, match="renamed_since"):
        halfhalt.instrument(strict=True)
    assert halfhalt.instrument() == [name for name in NAMES if name != "openai_agents"]
    assert "renamed_since" in str(swallowed.pop())
