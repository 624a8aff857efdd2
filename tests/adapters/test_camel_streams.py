"""CAMEL's streams, some from its real OpenAI backend."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from camel.agents import ChatAgent
from camel.models import OpenAIModel
from camel.models.stub_model import StubTokenCounter
from pydantic import BaseModel

import halfhalt
from halfhalt import (
    ExecutionCancelled,
    ExecutionEnded,
    StepCompleted,
    StepFailed,
    ToolCompleted,
)
from halfhalt.adapters.camel import attach
from halfhalt.testing.conformance import MODES, Call, Model, Reply, until
from tests.adapters.harnesses.camel import attached, chunk, chunks, harness
from tests.adapters.rig import only, rig_in

rig = rig_in(harness, *MODES)


@only("stream")
@pytest.mark.parametrize(("parts", "status"), [(1, "cancelled"), (3, "completed")])
def test_a_stream_that_the_caller_leaves(rig, parts, status):
    agent = attached(Model("the answer"))
    agent.model_backend.model_config_dict["stream"] = True
    stream = iter(agent.step("go"))
    for _ in range(parts):
        next(stream)
        assert halfhalt.current() is None
    stream.close()

    rig.one(ExecutionEnded, status=status)


@only("stream")
def test_a_stream_that_breaks_off_fails_its_step(rig):
    def broken(*request):
        yield chunk({"content": "the"})
        raise ConnectionError("reset")

    agent = attached(Model())
    agent.model_backend.models[0]._run = broken

    with pytest.raises(ConnectionError):
        harness.run(agent, "go", stream=True)
    rig.one(StepFailed, error_type="ConnectionError")
    rig.one(ExecutionEnded, status="error")


@contextlib.asynccontextmanager
async def openai_model(*replies, hang=False):
    """CAMEL's real OpenAI backend, on a loopback server that streams these replies."""
    script, requests, leave = iter(replies), [], asyncio.Event()

    async def complete(request):
        requests.append(await request.json())
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for one in (chunk({"role": "assistant"}), *chunks(next(script))):
            await response.write(f"data: {one.model_dump_json(exclude_none=True)}\n\n".encode())
            if hang:
                await leave.wait()
                return response
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    async with Server(app) as server:
        model = OpenAIModel(
            "gpt-4o", {"stream": True}, api_key="none", url=str(server.make_url("")), token_counter=StubTokenCounter()
        )
        yield model, requests
        leave.set()


@only("stream", "astream")
async def test_a_real_client_streams_and_sends_the_nudge_last(rig):
    replies = [Reply(calls=[Call("search", id)]) for id in ("c1", "c2")]
    halfhalt.on(ToolCompleted, lambda event: rig.send("nudge", text=f"after {event.tool_call_id}"))
    async with openai_model(*replies, Reply("done")) as (model, requests):
        agent = ChatAgent(model=model, tools=[rig.tool()], stream_accumulate=False)
        attach(agent)
        await rig.run(agent)

    assert requests[2]["messages"][-1] == {"role": "user", "content": "after c2"}
    assert len(rig.of(StepCompleted, model="gpt-4o", input_tokens=11)) == 3
    rig.one(ExecutionEnded, response="done")


@only("astream")
async def test_a_cancel_breaks_into_a_silent_stream(rig):
    async with openai_model(Reply("never"), hang=True) as (model, requests):
        agent = ChatAgent(model=model, stream_accumulate=False)
        attachment, task = attach(agent), asyncio.create_task(rig.run(agent))
        await until(lambda: requests)
        attachment.cancel()

        with pytest.raises(ExecutionCancelled):
            await task
    rig.one(StepFailed, refused="cancelled")


@only("stream", "astream")
async def test_a_structured_stream_is_one_step(rig):
    class Answer(BaseModel):
        birds: int

    text = json.dumps({"birds": 2})
    async with openai_model(Reply(text)) as (model, _):
        agent = ChatAgent(model=model, stream_accumulate=True)
        attach(agent)
        if rig.is_async:
            message = (await (await agent.astep("count", Answer))).msg
        else:
            message = await asyncio.to_thread(lambda: agent.step("count", Answer).msg)

    assert message.parsed == Answer(birds=2)
    rig.one(StepCompleted, response=text, output_tokens=7)
    rig.one(ExecutionEnded, status="completed", response=text)
