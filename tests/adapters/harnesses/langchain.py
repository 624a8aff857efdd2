"""LangChain's `create_agent`."""

import asyncio
import json

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.content import create_text_block
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from halfhalt.adapters.langchain import SEAMS, attach, wrapped_up
from halfhalt.testing.conformance import ABILITIES, Harness, Message, Model
from tests.adapters.rig import GIVEN, MADE, READ, REASONED, WRITTEN

USAGE = {
    "input_tokens": GIVEN,
    "output_tokens": MADE,
    "total_tokens": GIVEN + MADE,
    "input_token_details": {"cache_read": READ, "cache_creation": WRITTEN},
    "output_token_details": {"reasoning": REASONED},
}
THREAD = {"configurable": {"thread_id": "thread-1"}}
APPROVAL = Command(resume={"decisions": [{"type": "approve"}]})


class ChatModel(BaseChatModel):
    script: Model

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[tool.name for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return _result(self.script.reply(_request(messages), "tools" in options))

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return _result(await self.script.areply(_request(messages), "tools" in options))

    def _stream(self, messages, stop=None, run_manager=None, **options):
        yield from _chunks(self.script.reply(_request(messages), "tools" in options))

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        for chunk in _chunks(await self.script.areply(_request(messages), "tools" in options)):
            yield chunk


def _request(messages):
    return [Message({"human": "user", "ai": "assistant"}.get(m.type, m.type), m.text) for m in messages]


def _result(reply):
    calls = [{"name": call.name, "id": call.id, "args": call.args} for call in reply.calls]
    return ChatResult(
        generations=[ChatGeneration(message=AIMessage(reply.text, tool_calls=calls, usage_metadata=USAGE))]
    )


def _chunks(reply):
    calls = [{"name": c.name, "id": c.id, "args": json.dumps(c.args), "index": i} for i, c in enumerate(reply.calls)]
    for text in reply.stream():
        yield ChatGenerationChunk(message=AIMessageChunk(text))
    yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=calls, usage_metadata=USAGE))


def question(text="the question"):
    return {"messages": [("user", text)]}


def agent_of(model, *tools, **options):
    agent = create_agent(ChatModel(script=model), tools, **options)
    attach(agent)
    return agent


async def invoke(rig, graph, input, config=None):
    return await (graph.ainvoke(input, config) if rig.is_async else asyncio.to_thread(graph.invoke, input, config))


class LangChain(Harness):
    doc = "docs/adapters/langchain.md"
    seams, attach, can = SEAMS, staticmethod(attach), ABILITIES

    def build(self, model, tools, approve=(), remember=False):
        middleware = [HumanInTheLoopMiddleware(dict.fromkeys(approve, True))] if approve else []
        saver = InMemorySaver() if approve or remember else None
        agent = create_agent(ChatModel(script=model), tools, middleware=middleware, checkpointer=saver)
        return agent.with_config(THREAD) if saver else agent

    def run(self, agent, prompt, stream):
        if not stream:
            return _read(agent, agent.invoke(question(prompt)))
        return _answer(agent, list(agent.stream(question(prompt), stream_mode=["messages", "values"])))

    async def arun(self, agent, prompt, stream):
        if not stream:
            return _read(agent, await agent.ainvoke(question(prompt)))
        return _answer(
            agent, [chunk async for chunk in agent.astream(question(prompt), stream_mode=["messages", "values"])]
        )

    async def arun_approved(self, agent, prompt, stream, ask):
        given = question(prompt)
        while True:
            if stream:
                state = [state async for state in agent.astream(given, stream_mode="values")][-1]
            else:
                state = await agent.ainvoke(given)
            if "__interrupt__" not in state:
                return state["messages"][-1].text
            await ask()
            given = APPROVAL

    async def stored(self, agent):
        return ids_in(agent.get_state(THREAD).values["messages"])

    def with_extras(self, text, unseen):
        return [create_text_block(text)]

    def wrapped_up(self, agent):
        return wrapped_up(agent.result)

    async def arun_from(self, agent, messages, prompt):
        return _read(agent, await agent.ainvoke({"messages": [*messages, ("user", prompt)]}))


def ids_in(messages):
    calls = [call["id"] for message in messages for call in getattr(message, "tool_calls", ())]
    return calls, [message.tool_call_id for message in messages if message.type == "tool"]


def _answer(agent, chunks):
    return _read(agent, [state for mode, state in chunks if mode == "values" and "messages" in state][-1])


def _read(agent, state):
    agent.result = state
    return state["messages"][-1].text


harness = LangChain()
