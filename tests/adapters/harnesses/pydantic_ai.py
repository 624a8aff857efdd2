"""Pydantic AI."""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager

from pydantic_ai import Agent, DeferredToolRequests, Tool, ToolReturn, _run_context, capture_run_messages, models
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage, UsageLimits

from halfhalt.adapters.pydantic_ai import SEAMS, attach, wrapped_up
from halfhalt.testing.conformance import ABILITIES, Harness, Message
from tests.adapters.rig import GIVEN, MADE, READ, REASONED, WRITTEN

models.ALLOW_MODEL_REQUESTS = False

AFTER_WORDS = (
    "test_the_words_beside_a_call_are_the_reply",
    "test_a_thought_is_not_the_reply",
    "test_a_reply_that_repeats_itself_is_cut_and_the_run_goes_on",
    "test_the_detector_cuts_a_reply_although_no_text_is_captured",
    "test_20_reruns_complete_if_the_model_says_that_they_are_meant",
)
ROLES = {"user-prompt": "user", "tool-return": "tool"}


class Scripted(FunctionModel):
    def __init__(self, script):
        super().__init__(self._reply, stream_function=self._stream, model_name="scripted")
        self.script = script
        self.streamed = 0

    async def _ask(self, messages, info):
        parts = [part for message in messages for part in message.parts]
        request = [Message(ROLES.get(part.part_kind, "assistant"), str(getattr(part, "content", ""))) for part in parts]
        return await self.script.areply(request, (info.model_settings or {}).get("tool_choice") != "none")

    async def _reply(self, messages, info):
        reply = await self._ask(messages, info)
        calls = [ToolCallPart(call.name, call.args, call.id) for call in reply.calls]
        return ModelResponse([TextPart(reply.text), *calls] if reply.text or not calls else calls, usage=_usage())

    async def _stream(self, messages, info):
        self.streamed += 1
        reply = await self._ask(messages, info)
        for index, call in enumerate(reply.calls):
            yield {index: DeltaToolCall(call.name, json.dumps(call.args), tool_call_id=call.id)}
        for piece in reply.stream() if reply.pieces else reply.text:
            yield piece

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
    return RequestUsage(
        input_tokens=GIVEN,
        output_tokens=MADE,
        cache_read_tokens=READ,
        cache_write_tokens=WRITTEN,
        details={"reasoning_tokens": REASONED},
    )


@contextmanager
def history_of(agent):
    """As an application keeps it, whatever becomes of the run."""
    history = getattr(agent, "history", None)
    with capture_run_messages() as messages:
        try:
            yield {"message_history": history, "usage_limits": UsageLimits(request_limit=250)}
        finally:
            agent.history = None if history is None else list(messages)


class PydanticAI(Harness):
    doc = "docs/adapters/pydantic-ai.md"
    seams, attach, can = SEAMS, staticmethod(attach), ABILITIES
    cannot = dict.fromkeys(
        (f"{case}[{mode}]" for case in AFTER_WORDS for mode in ("stream", "astream")),
        "`run_stream` takes a reply's first words for the answer, and makes no other request",
    )

    def build(self, model, tools, approve=(), remember=False):
        tools = [Tool(tool, requires_approval=tool.__name__ in approve) for tool in tools]
        agent = Agent(Scripted(model), tools=tools, output_type=[str, DeferredToolRequests])
        agent.history = [] if remember else None
        return agent

    def run(self, agent, prompt, stream):
        if _run_context.get_current_run_context():  # the framework refuses its sync methods inside a tool
            return asyncio.run(self.arun(agent, prompt, stream))
        with history_of(agent) as options:
            if not stream:
                agent.result = agent.run_sync(prompt, **options)
                return agent.result.output
            with agent.run_stream_sync(prompt, **options) as agent.result:
                return agent.result.get_output()

    async def arun(self, agent, prompt, stream):
        with history_of(agent) as options:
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

    def wrapped_up(self, agent):
        return wrapped_up(agent.result)

    async def arun_from(self, agent, messages, prompt):
        return (await agent.run(prompt, message_history=messages)).output


async def _finish(agent, prompt, stream, **options):
    if not stream:
        result = agent.result = await agent.run(prompt, **options)
        return result.output, result.all_messages()
    async with agent.run_stream(prompt, **options) as result:
        agent.result = result
        return await result.get_output(), result.all_messages()


harness = PydanticAI()
