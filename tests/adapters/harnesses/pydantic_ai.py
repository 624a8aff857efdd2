"""Pydantic AI."""

import asyncio
import json
from contextlib import asynccontextmanager

from pydantic_ai import Agent, DeferredToolRequests, Tool, _run_context, models
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from halfhalt.adapters.pydantic_ai import attach
from tests.adapters.harness import INPUT_TOKENS, OUTPUT_TOKENS, Harness, Message

models.ALLOW_MODEL_REQUESTS = False

ROLES = {"user-prompt": "user", "tool-return": "tool"}


class Scripted(FunctionModel):
    def __init__(self, script):
        super().__init__(self._reply, stream_function=self._stream, model_name="scripted")
        self.script = script
        self.streamed = 0

    async def _ask(self, messages):
        parts = [part for message in messages for part in message.parts]
        request = [Message(ROLES.get(part.part_kind, "assistant"), str(getattr(part, "content", ""))) for part in parts]
        return await self.script.areply(request)

    async def _reply(self, messages, info):
        reply = await self._ask(messages)
        calls = [ToolCallPart(call.name, call.args, call.id) for call in reply.calls]
        return ModelResponse(calls or [TextPart(reply.text)], usage=_usage())

    async def _stream(self, messages, info):
        self.streamed += 1
        reply = await self._ask(messages)
        for index, call in enumerate(reply.calls):
            yield {index: DeltaToolCall(call.name, json.dumps(call.args), tool_call_id=call.id)}
        for letter in reply.text:
            yield letter

    @asynccontextmanager
    async def request_stream(self, *args, **options):
        async with super().request_stream(*args, **options) as response:
            events = response._get_event_iterator

            async def with_usage():
                async for event in events():
                    yield event
                response._usage = _usage()

            response._get_event_iterator = with_usage
            yield response


def _usage():
    return RequestUsage(input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)


class PydanticAI(Harness):
    doc = "docs/adapters/pydantic-ai.md"

    def build(self, model, tools, approve=(), **options):
        tools = [Tool(tool, requires_approval=tool.__name__ in approve) for tool in tools]
        agent = Agent(Scripted(model), tools=tools, output_type=[str, DeferredToolRequests])
        attach(agent, **options)
        return agent

    def run(self, agent, prompt, stream):
        if _run_context.get_current_run_context():  # the framework refuses its sync methods inside a tool
            return asyncio.run(self.arun(agent, prompt, stream))
        if not stream:
            return agent.run_sync(prompt).output
        with agent.run_stream_sync(prompt) as result:
            return result.get_output()

    async def arun(self, agent, prompt, stream):
        if not stream:
            return (await agent.run(prompt)).output
        async with agent.run_stream(prompt) as result:
            return await result.get_output()


harness = PydanticAI()
