"""What is particular to Amplifier, with the events of each of its orchestrators."""

import asyncio
import contextvars

import pytest
from amplifier_core import AmplifierSession, ChatRequest, HookResult, MockContextManager, RateLimitError, ToolResult

import halfhalt
from halfhalt import (
    ExecutionEnded,
    ExecutionStarted,
    Retry,
    StepCompleted,
    StepFailed,
    ToolFailed,
    ToolStarted,
    Waiting,
)
from halfhalt.adapters.amplifier import attach, mount
from halfhalt.testing.conformance import Call, Conformance, Model, Rig, until
from tests.adapters.amplifier_loop import SHAPES, Loop
from tests.adapters.harnesses.amplifier import Amplifier, Loader, Provider, answer, make_session
from tests.support.emitter import registry


class TestConformance(Conformance):
    harness = Amplifier("lifecycle")


class TestConformanceOfLoopBasic(Conformance):
    harness = Amplifier("basic")


class TestConformanceOfLoopStreaming(Conformance):
    harness = Amplifier("streaming")


@pytest.fixture(params=SHAPES)
def rig(request, events):
    rig = Rig(Amplifier(request.param), "async", events)

    async def session(model, *tools, config=None, **keywords):
        return await make_session(rig.harness.make_loop(), model, tools, config or {}, **keywords)

    rig.session = session
    yield rig
    rig.check_pairs()


async def listen(session):
    """Subscribe as Amplifier's logging hook does: to the events that modules declare."""
    heard = []

    async def hook(event, data):
        heard.append((event.removeprefix("halfhalt:"), data))
        return HookResult()

    for names in await session.coordinator.collect_contributions("observability.events"):
        for name in names:
            session.coordinator.hooks.register(name, hook)
    return heard


async def test_the_mounted_module_alone_reports_a_run_on_amplifiers_bus(rig):
    session = await rig.session(Model(Call("search", "c1"), "the answer"), rig.tool(), config={"name": "scout"})
    heard = await listen(session)

    assert await session.execute("the question") == "the answer"
    assert [name for name, _ in heard] == ["execution_started", "tool_started", "tool_completed", "execution_ended"]
    start, pre, post, end = (data for _, data in heard)
    assert (start["prompt"], start["agent"]) == ("the question", "scout")
    assert pre["tool_call_id"] == post["tool_call_id"] == "c1"
    assert (end["response"], end["status"]) == ("the answer", "completed")
    assert rig.one(ExecutionStarted).session_id == session.session_id


async def test_both_kinds_of_tool_error_carry_the_models_id(rig):
    calls = [Call("nothing", "c1"), Call("search", "c2", {"query": "0"}), Call("search", "c3", {"query": "1"})]
    session = await rig.session(Model(calls, "done"), rig.tool(body=lambda query: str(1 / int(query))))
    heard = await listen(session)
    await session.execute("go")

    failed = {data["tool_call_id"]: data["error_type"] for name, data in heard if name == "tool_failed"}
    assert failed == {"c1": "RuntimeError", "c2": "ZeroDivisionError"}


async def test_a_failed_result_is_a_failed_call(rig):
    tool = rig.tool(body=lambda query: ToolResult(success=False, error={"message": "no such file"}))
    await rig.play(Model(Call("search", "c1"), "done"), tool)

    rig.one(ToolFailed, tool_call_id="c1", error="no such file")


async def test_a_tool_that_cannot_be_wrapped_is_reported_from_events(rig):
    class Sealed:
        __slots__ = ()
        name = "search"

        async def execute(self, input):
            return ToolResult(output=str(1 / int(input["query"])))

    model = Model(Call("search", "c1", {"query": "1"}), Call("search", "c2", {"query": "0"}), "done")
    await (await rig.session(model, Sealed())).execute("go")

    rig.one(halfhalt.ToolCompleted, tool_call_id="c1", result="1.0")
    assert "division by zero" in str(rig.one(ToolFailed, tool_call_id="c2").error)


@pytest.mark.parametrize("action", ["deny", "ask_user"])
async def test_a_denied_prompt_starts_nothing(rig, action):
    session = await rig.session(Model())
    session.coordinator.approval_system.answer = "Deny"
    answer(session, "prompt:submit", action=action, reason="no")

    assert (await session.execute("go")).startswith("Operation denied")
    assert rig.events == []


@pytest.mark.parametrize("action", ["deny", "ask_user"])
async def test_a_call_that_another_hook_denies_has_its_start_and_end(rig, action):
    session = await rig.session(Model([Call("search", "c1"), Call("read", "c2")], "done"), rig.tool(), rig.tool("read"))
    session.coordinator.approval_system.answer = "Deny"
    answer(session, "tool:pre", lambda data: data["tool_name"] == "search", action=action, reason="no")
    await session.execute("go")

    assert rig.ran == [("read", "q")]
    rig.one(ToolFailed, tool_call_id="c1", step=1)


async def test_an_approval_hook_makes_the_run_wait(rig):
    session = await rig.session(Model(Call("search", "c1"), "done"), rig.tool())

    async def approve(event, data):
        for name in ("approval:required", "approval:granted"):
            await session.coordinator.hooks.emit(name, {"tool_name": data["tool_name"]})
        return HookResult()

    session.coordinator.hooks.register("tool:pre", approve)
    await session.execute("go")

    assert [event.on for event in rig.of(Waiting)] == ["person", None]


@pytest.mark.parametrize(("when", "steps"), [("at loop start", 0), ("after the provider", 1), ("after tools", 1)])
async def test_amplifiers_own_cancel_ends_the_run_once(rig, when, steps):
    def cancel_if(now, result=None):
        if now == when:
            session.coordinator.cancellation.request_immediate()
        return result

    model = Model(lambda: cancel_if("after the provider", Call("search", "c1")))
    session = await rig.session(model, rig.tool(body=lambda query: cancel_if("after tools", "found")))
    cancel_if("at loop start")

    assert await session.execute("go") == ""
    rig.one(ExecutionStarted, prompt="go")
    rig.one(ExecutionEnded, status="cancelled", cancelled_by=None, response="")
    assert (len(rig.of(StepCompleted)), len(rig.of(ToolStarted))) == (steps, when == "after tools")
    assert session.coordinator.cancellation.is_cancelled, "the host's token is the host's to reset"


async def test_a_provider_exception_keeps_its_status(rig):
    session = await rig.session(Model(RateLimitError("slow down", status_code=429, retry_after=7)))

    with pytest.raises(RuntimeError, match="slow down"):
        await session.execute("go")
    rig.one(StepFailed, status_code=429, retry_after=7, error_type="RateLimitError")
    rig.one(ExecutionEnded, status="error", error_type="RateLimitError")


async def test_a_providers_retry_is_reported(rig):
    async def retried():
        await session.coordinator.hooks.emit("provider:retry", {"delay": 2.0, "error_type": "RateLimitError"})
        return "done"

    session = await rig.session(Model(retried))
    await session.execute("go")

    rig.one(Retry, attempt=2, delay=2.0, layer="amplifier", dependency="scripted", error_type="RateLimitError")
    rig.one(StepCompleted, attempt=2)


async def test_after_a_cancel_every_call_has_its_result_in_the_conversation(rig):
    session = await rig.session(Model(Call("search", "c1")), rig.tool(body=lambda query: asyncio.Event().wait()))
    task = asyncio.ensure_future(session.execute("go"))
    await until(lambda: rig.ran)
    attach(session).cancel("enough")

    with pytest.raises(RuntimeError, match="ExecutionCancelled: enough"):
        await task
    assert session.coordinator.get("context").messages[-1]["tool_call_id"] == "c1"


async def test_a_child_session_is_a_child_even_outside_its_parents_context(rig):
    async def delegate(query):
        child = await rig.session(Model("helped"), config={"name": "helper"}, parent_id=parent.session_id)
        return await asyncio.create_task(attach(child).execute(query), context=contextvars.Context())

    parent = await rig.session(Model(Call("delegate", "c1"), "done"), rig.tool("delegate", delegate))
    await parent.execute("go")

    lead = rig.one(ExecutionStarted, agent="amplifier").execution_id
    rig.one(ExecutionStarted, agent="helper", parent_execution_id=lead, session_id=parent.session_id)


async def test_a_session_in_a_tool_is_a_child_and_may_share_modules_with_its_parent(rig):
    async def delegate(query):
        child = await make_session(rig.harness.make_loop(), None)
        await child.coordinator.mount("providers", parent.coordinator.get("providers", "scripted"), name="scripted")
        return await child.execute(query)

    parent = await rig.session(Model(Call("delegate", "c1"), "helped", "done"), rig.tool("delegate", delegate))

    assert await parent.execute("go") == "done"
    steps = [(step.response, step.parent_execution_id is not None) for step in rig.of(StepCompleted)]
    assert steps == [("", False), ("helped", True), ("done", False)]


async def test_a_hooks_own_model_call_is_not_taken_for_the_step(rig):
    async def name_the_session(event, data):
        await session.coordinator.get("providers", "scripted").complete(ChatRequest(messages=[]))
        return HookResult()

    session = await rig.session(Model(Call("search", "c1"), "a title", "done", "a title"), rig.tool())
    session.coordinator.hooks.register("provider:response", name_the_session, priority=-(10**7))
    if rig.harness.shape.streaming:
        session.coordinator.hooks.register("tool:pre", name_the_session, priority=-(10**7))

    assert await session.execute("go") == "done"
    assert [step.response for step in rig.of(StepCompleted)] == ["", "done"]
    rig.one(ToolStarted, tool_call_id="c1")


async def test_attach_works_before_initialize(events):
    session = AmplifierSession({"session": {"orchestrator": "orchestrator", "context": "context"}})
    session.coordinator.loader = Loader(orchestrator=Loop(SHAPES["basic"]), context=MockContextManager())
    attach(session)
    await session.initialize()
    await session.coordinator.mount("providers", Provider(Model("done")), name="scripted")
    await session.execute("go")

    assert events[-1].response == "done"


async def test_the_module_connects_by_its_config_and_only_once(daemon):
    loop, calls = Loop(SHAPES["basic"]), (Call("search", f"c{number}") for number in range(5))
    config = {"connect": {"url": daemon.url}}
    rig = Rig(None, "async", [])
    session = await make_session(loop, Model(*calls, lambda: until(found), "done"), [rig.tool()], config)
    transport, heard = registry.transport, await listen(session)

    def found():
        return "done" if any(name == "finding" and data["detector"] == "loop" for name, data in heard) else None

    await make_session(loop, Model(), config=config)
    assert registry.transport is transport
    assert await session.execute("go") == "done"


@pytest.mark.parametrize(
    ("config", "message"),
    [({"nmae": "x"}, "no option 'nmae'"), ({"connect": "nats://127.0.0.1:1"}, "keywords of halfhalt.connect")],
)
async def test_a_bad_config_names_its_fault(config, message):
    session = await make_session(Loop(SHAPES["basic"]), Model())

    with pytest.raises(TypeError, match=message):
        await mount(session.coordinator, {"connect": False} | config)
    assert registry.transport is None
