"""Pydantic AI."""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager

from pydantic_ai import Agent, DeferredToolRequests, Tool, ToolReturn, _run_context, capture_run_messages, models
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from halfhalt.adapters.pydantic_ai import SEAMS, attach
from halfhalt.testing.conformance import INPUT_TOKENS, OUTPUT_TOKENS, Harness, Message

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


@contextmanager
def _history(agent):
    """As an application keeps it, whatever becomes of the run."""
    history = getattr(agent, "history", None)
    with capture_run_messages() as messages:
        try:
            yield {"message_history": history}
        finally:
            agent.history = None if history is None else list(messages)


class PydanticAI(Harness):
    doc = "docs/adapters/pydantic-ai.md"
    seams, attach = SEAMS, staticmethod(attach)

    def build(self, model, tools, approve=(), remember=False):
        tools = [Tool(tool, requires_approval=tool.__name__ in approve) for tool in tools]
        agent = Agent(Scripted(model), tools=tools, output_type=[str, DeferredToolRequests])
        agent.history = [] if remember else None
        return agent

    def run(self, agent, prompt, stream):
        if _run_context.get_current_run_context():  # the framework refuses its sync methods inside a tool
            return asyncio.run(self.arun(agent, prompt, stream))
        with _history(agent) as options:
            if not stream:
                return agent.run_sync(prompt, **options).output
            with agent.run_stream_sync(prompt, **options) as result:
                return result.get_output()

    async def arun(self, agent, prompt, stream):
        with _history(agent) as options:
            return (await _finish(agent, prompt, stream, **options))[0]

    async def arun_approved(self, agent, prompt, stream, ask):
        output, messages = await _finish(agent, prompt, stream)
        while isinstance(output, DeferredToolRequests):
            await ask()
            answers = output.build_results(approve_all=True)
            output, messages = await _finish(
                agent, None, stream, message_history=messages, deferred_tool_results=answers
            )
        return output

    async def stored(self, agent):
        parts = [part for message in agent.history for part in message.parts]
        kinds = ("tool-call", "tool-return")
        return tuple([part.tool_call_id for part in parts if part.part_kind == kind] for kind in kinds)

    def with_extras(self, text, unseen):
        return ToolReturn(text, metadata={"id": unseen})


async def _finish(agent, prompt, stream, **options):
    if not stream:
        result = await agent.run(prompt, **options)
        return result.output, result.all_messages()
    async with agent.run_stream(prompt, **options) as result:
        return await result.get_output(), result.all_messages()


harness = PydanticAI()
