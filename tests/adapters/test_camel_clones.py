"""What a clone of a CAMEL agent keeps, and what it has of its own."""

import inspect
import threading

import pytest
from camel.agents import ChatAgent
from camel.messages import BaseMessage
from camel.societies.workforce.single_agent_worker import AgentPool
from camel.terminators import ResponseWordsTerminator

import halfhalt
from halfhalt import (
    ExecutionEnded,
    ExecutionStarted,
    ToolCompleted,
    ToolStarted,
)
from halfhalt.adapters.camel import attach, clone
from halfhalt.testing.conformance import MODES, Call, Model
from tests.adapters.harnesses.camel import Notebook, Scripted, harness, make_agent
from tests.adapters.rig import only, rig_in

rig = rig_in(harness, *MODES)


async def test_a_clone_stays_attached_with_its_own_toolkit_and_cancel_state(rig):
    notebook, ends = Notebook(), []
    agent = make_agent(Model(Call("write", "c1"), "done"), notebook.get_tools(), stop_event=threading.Event())
    attachment = attach(agent, name="scout", labels={"team": "a"}, kinds={"write": "write"}, session_id="chat-1")
    attachment.on(ExecutionEnded, ends.append)
    twin = agent.clone().clone()
    agent.stop_event.set()
    halfhalt.on(ToolStarted, lambda event: attachment.cancel())

    assert await rig.run(twin) == "done"
    rig.one(ToolCompleted, agent="scout", labels={"team": "a"}, kind="write", tool_call_id="c1", session_id=None)
    assert [end.status for end in ends] == ["completed"]
    assert (len(notebook.lines), len(twin.tool_dict["write"].func.__self__.lines)) == (0, 1)


@only("async")
async def test_a_workforces_pool_hands_out_attached_agents(rig):
    agent = make_agent(Model("done"))
    attach(agent, name="worker")
    await rig.run(await AgentPool(agent).get_agent())

    rig.one(ExecutionEnded, agent="worker", response="done")


@only("sync")
async def test_a_clone_can_keep_the_context(rig):
    agent = make_agent(Model("one", "two"))
    attach(agent, session_id="chat-1", correlation_id="req-1")
    with halfhalt.execution("outer") as outer:
        kept, fresh = clone(agent, keep_context=True), agent.clone()
    await rig.run(kept, "kept")
    await rig.run(fresh, "fresh")

    rig.one(ExecutionStarted, prompt="kept", parent_execution_id=outer.id, session_id="chat-1", correlation_id="req-1")
    rig.one(ExecutionStarted, prompt="fresh", parent_execution_id=None, session_id=None, correlation_id=None)


@pytest.mark.parametrize("with_memory", [False, True])
def test_a_clone_keeps_the_whole_configuration(with_memory):
    plain = {
        "summarize_threshold": 70,
        "token_limit": 5000,
        "output_language": "French",
        "max_iteration": 9,
        "tool_execution_timeout": 12.0,
        "mask_tool_output": True,
        "pause_event": threading.Event(),
        "prune_tool_calls_from_memory": True,
        "enable_snapshot_clean": True,
        "retry_attempts": 7,
        "retry_delay": 0.25,
        "step_timeout": 33.0,
        "on_request_usage": print,
        "stream_accumulate": True,
        "summary_window_ratio": 0.3,
    }
    other = {
        "system_message": BaseMessage.make_assistant_message("Scout", "Be brief."),
        "model": Scripted(Model()),
        "message_window_size": 4,
        "response_terminators": [ResponseWordsTerminator({"bye": 1})],
        "stop_event": threading.Event(),
    }
    camels_own = {"self", "agent_id", "memory", "tools", "external_tools", "toolkits_to_register_agent"}
    assert {*plain, *other, *camels_own, "scheduling_strategy"} == set(inspect.signature(ChatAgent.__init__).parameters)
    agent = ChatAgent(**plain, **other)

    def last(manager):
        return manager.models[-1]

    agent.add_model_scheduling_strategy("last", last)
    attach(agent)
    twin = agent.clone(with_memory)

    assert {name: getattr(twin, name if hasattr(twin, name) else f"_{name}") for name in plain} == plain
    assert (twin.role_name, attach(twin).agent, twin.memory._window_size) == ("Scout", "Scout", 4)
    assert twin.system_message.content.startswith("Be brief.")
    assert twin.model_backend.scheduling_strategy.__func__ is last
    assert twin.stop_event not in (None, agent.stop_event)
    assert twin.response_terminators[0] is not agent.response_terminators[0]
