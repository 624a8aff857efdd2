"""Gemini through LangChain and Pydantic AI, against a scripted server. Its client needs this environment's tenacity."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from langchain.agents import create_agent
from langchain_google_genai import ChatGoogleGenerativeAI
from pydantic_ai import Agent
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from halfhalt import StepCompleted, testing
from halfhalt.adapters import langchain, pydantic_ai
from tests.adapters.providers import REFRAIN, cut_what_repeats, of, search, tokens_in, wrap_up_after_a_call

MODEL = "gemini-2.5-pro"
# Gemini's input has the cached tokens, and its output leaves out the thoughts.
USAGE = {"promptTokenCount": 1000, "cachedContentTokenCount": 700, "candidatesTokenCount": 20, "thoughtsTokenCount": 30}
LOOKING = [
    {"text": "INTENDED: or is it?", "thought": True},
    {"text": "Once "},
    {"text": "more."},
    {"functionCall": {"name": "search", "args": {"query": "owls"}}},
]


def reply(parts, is_last):
    candidate = {"content": {"role": "model", "parts": parts}} | ({"finishReason": "STOP"} if is_last else {})
    usage = {"usageMetadata": USAGE | {"totalTokenCount": 1050}} if is_last else {}
    return {"candidates": [candidate], "modelVersion": MODEL} | usage


class Gemini:
    def __init__(self):
        self.script, self.requests, self.hung_up = [], [], asyncio.Event()

    async def answer(self, request):
        self.requests.append(await request.json())
        parts = self.script.pop(0)
        if "stream" not in request.path:
            return web.json_response(reply(parts, True))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            for part in parts:
                is_last = isinstance(parts, list) and part is parts[-1]
                await response.write(f"data: {json.dumps(reply([part], is_last))}\n\n".encode())
                await asyncio.sleep(0.001)
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up.set()
            raise
        return response


@pytest.fixture
async def gemini():
    app, gemini = web.Application(), Gemini()
    app.router.add_post("/{path:.*}", gemini.answer)
    async with Server(app) as server:
        gemini.url = str(server.make_url(""))
        with testing.isolated(), testing.capture() as gemini.events:
            yield gemini


async def in_langchain(url, stream):
    agent = create_agent(ChatGoogleGenerativeAI(model=MODEL, base_url=url, api_key="none", streaming=stream), [search])
    langchain.attach(agent)
    return (await agent.ainvoke({"messages": "go"}))["messages"][-1].text


async def in_sync_langchain(url, stream):
    agent = create_agent(ChatGoogleGenerativeAI(model=MODEL, base_url=url, api_key="none", streaming=stream), [search])
    langchain.attach(agent)
    return (await asyncio.to_thread(agent.invoke, {"messages": "go"}))["messages"][-1].text


async def in_pydantic_ai(url, stream):
    agent = Agent(GoogleModel(MODEL, provider=GoogleProvider(base_url=url, api_key="none")), tools=[search])
    pydantic_ai.attach(agent)
    if not stream:
        return (await agent.run("go")).output
    async with agent.run_stream_events("go") as events:
        return [event async for event in events][-1].result.output


each_framework = pytest.mark.parametrize("run", [in_langchain, in_sync_langchain, in_pydantic_ai])


@each_framework
@pytest.mark.parametrize("stream", [False, True])
async def test_words_tokens_and_a_wrap_up(gemini, run, stream):
    wrap_up_after_a_call()
    gemini.script = [LOOKING if stream else [LOOKING[0], {"text": "Once more."}, LOOKING[3]], [{"text": "half"}]]

    assert await run(gemini.url, stream) == "half"
    step = of(gemini.events, StepCompleted)[0]
    assert (step.response, step.model) == ("Once more.", MODEL)
    assert tokens_in(step) == {"input_tokens": 1000, "cached_tokens": 700, "output_tokens": 50, "reasoning_tokens": 30}
    assert gemini.requests[1]["tools"] == gemini.requests[0]["tools"]
    assert gemini.requests[1]["toolConfig"]["functionCallingConfig"]["mode"] == "NONE"


@each_framework
@pytest.mark.parametrize("thought", [False, True])
async def test_a_cut_hangs_up_and_asks_again(gemini, run, thought):
    cut_what_repeats()
    gemini.script = [itertools.repeat({"text": REFRAIN * 5, "thought": thought}), [{"text": "done"}]]

    assert await run(gemini.url, True) == "done"
    await asyncio.wait_for(gemini.hung_up.wait(), 30)
