"""What is particular to each framework: its context, its own result types, and its other ways to start a run."""

import asyncio
import itertools
import re
import threading

import agent_framework
import crewai
import crewai.tools
import google.adk.agents
import google.adk.runners
import google.adk.tools
import pytest
import scripted
import smolagents
import strands
from google.genai import types
from llama_index.core import Document
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from scripted import Script, model_for

import halfhalt
from halfhalt.testing import send

NUDGE = "Try something else"


def looping():
    halfhalt.local()
    return Script(itertools.repeat([("search", {"query": "refunds"})], 25))


def search(query: str) -> str:
    """Search the handbook.

    Args:
        query: What to look for.
    """
    return "Nothing."


def crew(script, task=None, **options):
    tools = [crewai.tools.tool(halfhalt.guard(search))]
    agent = crewai.Agent(role="a", goal="b", backstory="c", llm=model_for("crew_ai", script), tools=tools)
    tasks = [crewai.Task(description="d", expected_output="e", agent=agent, **task or {})]
    return crewai.Crew(agents=[agent], tasks=tasks, **options)


def adk_agent(script, fn=search, **options):
    model = model_for("google_adk", script)
    return google.adk.agents.Agent(name="a", model=model, tools=[halfhalt.guard(fn)], **options)


def strands_agent(script, fn=search, **options):
    tools = [strands.tool(**options)(halfhalt.guard(fn))]
    return strands.Agent(model=model_for("strands_agents", script), tools=tools, callback_handler=None)


def llama_agent(script, fn=search):
    return FunctionAgent(llm=model_for("llamaindex", script), tools=[halfhalt.guard(fn)])


def microsoft_agent(script):
    return agent_framework.Agent(client=model_for("microsoft_agent_framework", script), tools=[halfhalt.guard(search)])


def adk_run(script):
    runner = google.adk.runners.InMemoryRunner(adk_agent(script), app_name="a")
    session = asyncio.run(runner.session_service.create_session(app_name="a", user_id="u"))
    list(runner.run(user_id="u", session_id=session.id, new_message=types.UserContent("Go.")))


def in_a_loop(start):
    async def main(script):
        await start(script)

    return lambda script: asyncio.run(main(script))


SYNC_STARTS = {
    "adk run": adk_run,
    "adk async": in_a_loop(lambda script: google.adk.runners.InMemoryRunner(adk_agent(script)).run_debug("Go.")),
    "crew": lambda script: crew(script).kickoff(),
    "crew agent": lambda script: crew(script).agents[0].kickoff("Go."),
    "crew async task": in_a_loop(lambda script: crew(script, {"async_execution": True}).akickoff()),
    "llamaindex": in_a_loop(lambda script: llama_agent(script).run("Go.")),
    "microsoft": in_a_loop(lambda script: microsoft_agent(script).run("Go.")),
    "strands async": in_a_loop(lambda script: strands_agent(script).invoke_async("Go.")),
}


@pytest.mark.parametrize("start", SYNC_STARTS.values(), ids=SYNC_STARTS)
def test_a_cancel_reaches_a_sync_block(start):
    halfhalt.local()
    # Two calls in turn, since CrewAI ends an exact repeat by itself.
    script = Script([[("search", {"query": query})] for query in ("refunds", "returns") * 15])
    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("a"):
        start(script)
    assert len(script.requests) < 24


async def test_a_cancel_ends_a_llamaindex_stream():
    script = looping()
    with pytest.raises(halfhalt.ExecutionCancelled):
        async with halfhalt.execution("a"):
            handler = llama_agent(script).run("Go.")
            try:
                async for _ in handler.stream_events():
                    pass
            finally:
                await handler.cancel_run()
    assert len(script.requests) == 16 and handler.is_done()


def in_adk(query: str, tool_context: "google.adk.tools.ToolContext") -> str:
    """Search."""
    return tool_context.function_call_id and "Nothing."


def in_adk_by_type(query: str, context: google.adk.tools.ToolContext) -> str:
    """Search."""
    return context.function_call_id and "Nothing."


async def in_llamaindex(ctx: Context, query: str) -> str:
    """Search."""
    await ctx.store.set("calls", await ctx.store.get("calls", 0) + 1)
    return "Nothing."


def in_microsoft(query: str, ctx: "agent_framework.FunctionInvocationContext") -> str:
    """Search."""
    return ctx.function.name and "Nothing."


def in_strands(query: str, agent: strands.Agent, context: strands.ToolContext) -> str:
    """Search."""
    return context.tool_use["toolUseId"] and agent.name and "Nothing."


@pytest.mark.parametrize(
    ("recipe", "fn"),
    [
        ("google_adk", in_adk),
        ("google_adk", in_adk_by_type),
        ("llamaindex", in_llamaindex),
        ("microsoft_agent_framework", in_microsoft),
        ("strands_agents", in_strands),
    ],
)
def test_a_context_is_injected_and_does_not_hide_a_loop(recipe, fn, events, monkeypatch):
    monkeypatch.setattr("strands_agents.tool", strands.tool(context="context"))
    halfhalt.local()
    script = Script(itertools.repeat([(fn.__name__, {"query": "refunds"})], 25))
    with pytest.raises(halfhalt.ExecutionCancelled):
        scripted.run(recipe, script, [fn])
    assert [event.args for event in events if isinstance(event, halfhalt.ToolCompleted)] == [{"query": "refunds"}] * 11


@pytest.mark.parametrize("recipe", ["strands_agents", "google_adk"])
def test_a_streaming_tool_is_nudged_blocked_and_cancelled(recipe):
    async def search(query: str):
        """Search."""
        yield "Nothing."

    script = looping()
    with pytest.raises(halfhalt.ExecutionCancelled):
        scripted.run(recipe, script, [search])
    read = script.requests[-1].results
    assert "called 5 times" in read[5] and "called 11 times" in read[11]


def test_adk_with_an_error_callback_gets_the_nudge_of_a_failing_tool():
    def search(query: str) -> str:
        """Search."""
        raise KeyError(query)

    script = looping()
    agent = adk_agent(script, search, on_tool_error_callback=lambda **given: {"error": "It failed."})
    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("a"):
        asyncio.run(google.adk.runners.InMemoryRunner(agent).run_debug("Go.", quiet=True))
    assert sum("failed with KeyError" in result for result in script.requests[-1].results) == 1


def test_strands_asks_for_each_approval_though_a_nudge_waits():
    def pay(to: str, tool_context: strands.ToolContext) -> str:
        """Pay."""
        return tool_context.interrupt("approval", reason=to)

    script = Script([[("pay", {"to": to}) for to in "abc"]])
    agent = strands_agent(script, pay, context=True)
    with halfhalt.execution("a") as run:
        send(run, "nudge", text=NUDGE)
        asked = agent("Go.").interrupts
        agent([{"interruptResponse": {"interruptId": one.id, "response": "paid"}} for one in asked])
    assert sorted(script.requests[-1].results) == ["paid", "paid", f"paid\n\n{NUDGE}"]


async def test_llamaindex_asks_for_each_approval_though_a_nudge_waits():
    async def pay(ctx: Context) -> str:
        """Pay."""
        for approver in "ab":
            await ctx.wait_for_event(HumanResponseEvent, waiter_id=approver, waiter_event=InputRequiredEvent())
        return "paid"

    script = Script([[("pay", {})]])
    async with halfhalt.execution("a") as run:
        send(run, "nudge", text=NUDGE)
        handler = llama_agent(script, pay).run("Go.")
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                handler.ctx.send_event(HumanResponseEvent())
        await handler
    assert script.requests[-1].results == [f"paid\n\n{NUDGE}"]


def test_llamaindexs_documents_are_left_alone_and_the_nudge_comes_with_the_next_result():
    def fetch() -> list:
        """Fetch."""
        send(halfhalt.current(), "nudge", text=NUDGE)
        return [Document(text="The whole policy.")]

    script = Script([[("fetch", {})], [("search", {"query": "refunds"})]])
    scripted.run("llamaindex", script, [fetch, search])
    assert script.requests[-1].results == ["The whole policy.", f"Nothing.\n\n{NUDGE}"]


def test_crewais_own_limit_ends_an_exact_repeat_after_our_nudge():
    script = looping()
    with halfhalt.execution("a"):
        crew(script).kickoff()
    assert "called 5 times" in script.requests[-1].results[4]
    assert len(script.requests) == 11


def test_crewais_cache_hides_repeats_and_its_own_limit_ends_them(events):
    script = looping()
    with halfhalt.execution("a"):
        crew(script, cache=True).kickoff()
    assert sum(isinstance(event, halfhalt.ToolStarted) for event in events) == 1
    assert len(script.requests) == 6


def test_a_code_agents_thread_has_no_context_and_the_guard_says_so(events, caplog):
    threads = []
    halfhalt.on(halfhalt.ToolStarted, lambda event: threads.append(threading.current_thread()))

    def run(fn):
        model = model_for("smolagents_code", Script([[("search", {"query": "refunds"})]]))
        smolagents.CodeAgent(model=model, tools=[smolagents.tool(fn)], verbosity_level=-1).run("Go.")

    with halfhalt.execution("a"):
        run(halfhalt.guard(search))
        assert not threads and "halfhalt.bind" in caplog.text
        run(halfhalt.bind(halfhalt.guard(search)))
    assert len(threads) == 1 and threads[0] is not threading.current_thread()


@pytest.mark.parametrize("decorator", [agent_framework.tool, crewai.tools.tool, smolagents.tool, strands.tool])
def test_a_guard_above_the_frameworks_decorator_is_refused(decorator):
    with pytest.raises(TypeError, match="put it below the framework's decorator"):
        halfhalt.guard(decorator(search))


def test_crewai_without_function_calling_is_nudged_blocked_and_cancelled(monkeypatch, events):
    read = []

    def call(self, messages, *args, **options):
        read.append("|".join(message["content"] for message in messages))
        query = ("refunds", "returns")[len(read) % 2]  # in this mode it refuses an immediate repeat by itself
        return f'Thought: Again.\nAction: search\nAction Input: {{"query": "{query}"}}'

    monkeypatch.setattr("scripted.crew_ai.Model.supports_function_calling", lambda self: False)
    monkeypatch.setattr("scripted.crew_ai.Model.call", call)
    with pytest.raises(halfhalt.ExecutionCancelled):
        scripted.run("crew_ai", looping(), [search])
    refusal = next(event.error for event in events if isinstance(event, halfhalt.ToolFailed))
    assert len(re.findall(r"Nothing\.\n\n.*`search`", read[-1])) == 1 and str(refusal) in read[-1]
