"""What runs share outlasts every fault: budgets, usual lengths and the report's counts."""

import asyncio
import json
import random
import subprocess
import sys
import time

import pytest

import halfhalt
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import FindingRecord
from tests.chaos.agent import prose
from tests.chaos.rig import PATIENCE, POLICY, TIME_LIMIT, eventually
from tests.chaos.verdict import judge

pytestmark = pytest.mark.timeout(TIME_LIMIT)
DAY = 86_400
PLENTY = 10**12


def policy(a_day):
    """The probe shares the spenders' session, and has no budget to spend in it."""
    return f"""{POLICY}
usual_length.at_least = 9  # one more than a spender takes
[[rule]]
agent = "spender"
budget = {{ tokens = {PLENTY}, cost = 1.0, per = "session" }}
[[rule]]
agent = "spender"
budget = {{ tokens = {a_day}, per = "day" }}
[[rule]]
agent = "probe"
budget = {{ tokens = 1, per = "session" }}
"""


def why_refused(agent):
    """The second time. The first run may be refused on an older total, and makes its partition ask for the latest."""

    async def refusal():
        with pytest.raises(halfhalt.ExecutionCancelled) as stop:
            async with asyncio.timeout(PATIENCE), halfhalt.execution(agent, id=agent, session_id="shared"):
                await asyncio.Future()
        return str(stop.value)

    asyncio.run(refusal())
    return asyncio.run(refusal())


def first_nudge():
    """Of a spender that goes on and on, and spends nothing."""
    rng = random.Random(0)
    with halfhalt.execution("spender", session_id="other") as run:

        def go_on():
            with run.step(model="model") as step:
                nudges = step.nudges
                step.record(prose(rng), cost=1e-6)
            run.call("read", lambda path: prose(rng), {"path": prose(rng, 2)})
            return nudges

        return eventually(go_on, "a nudge")[0]


def reported(rig):
    command = [sys.executable, "-m", "halfhalt_processor", "report", "-s", rig.url, "--agent", "spender", "--json"]
    total = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["total"]
    return total["runs"], total["steps"], total["tokens"]


def test_no_fault_loses_or_doubles_what_was_spent_or_learned(rig):
    day = time.time() // DAY
    rig.start_brokers(1)
    (broker,) = rig.brokers.values()
    rig.start_processors(2, policy=policy(PLENTY))
    agents = rig.start_agents("steady", ["spender"] * 4 + ["looper"] * 2)
    rig.wait_working(agents)
    for fault in rig.random.sample([rig.killed, rig.frozen], 2):
        (keeper,) = [one for one in rig.processors if subjects.FLEET in one.logs("partitions")[-1]["owned"]]
        with fault(keeper):
            rig.wait_shared([one for one in rig.processors if one is not keeper])
            rig.wait_working(agents)
        rig.wait_shared(rig.processors)
    with rig.killed(broker):
        rig.pause(1, 2)
    rig.wait_working(agents)
    rig.finish(agents)
    verdict = judge(rig)
    runs = [run for run in verdict.runs.values() if run["kind"] == "spender"]
    assert len(runs) > 30 and len({subjects.partition_of(run["id"]) for run in runs}) > 8
    steps, tokens = (sum(run[name] for run in runs) for name in ("steps", "tokens"))
    assert sum(one.finding.kind == "no_price" for one in verdict.records(FindingRecord)) == 1

    # With no more runs to learn from, all that follows comes from what was stored.
    with rig.killed(rig.processors[0]), rig.killed(rig.processors[1]):
        pass
    rig.wait_shared(rig.processors)
    eventually(lambda: reported(rig) == (len(runs), steps, tokens), f"a report of {len(runs), steps, tokens}")
    halfhalt.connect(rig.url)
    rig.cleanup.callback(halfhalt.disconnect)
    assert f"session is over its tokens budget: {tokens:,} against 1." in why_refused("probe")
    assert f"usual runs took {max(run['steps'] for run in runs)} steps." in first_nudge()
    for processor in rig.processors:
        processor.reload(policy(a_day=1))
    if time.time() // DAY == day:
        assert f"budget for today: {tokens:,} against 1." in why_refused("spender")
