"""The OpenAI Agents SDK."""

import asyncio

from agents import Agent, Runner, SQLiteSession, Usage, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseTextDeltaEvent

from halfhalt.adapters.openai_agents import SEAMS, attach, wrapped_up
from halfhalt.testing.conformance import ABILITIES, Harness, Message
from tests.adapters.rig import GIVEN, MADE, READ, REASONED, WRITTEN, Page

MAX_TURNS = 250


class Scripted(ScriptedModel):
    model = "scripted"

    async def stream_response(self, *args, **options):
        async for event in super().stream_response(*args, **options):
            if event.type == "response.completed" and self.reply.pieces:
                part = event.response.output[0].content[0]
                for piece in self.reply.stream():
                    part.text += piece
                    yield ResponseTextDeltaEvent.model_construct(type="response.output_text.delta", delta=piece)
            yield event


def scripted(script):
    async def respond(call):
        model.enqueue(ModelStep.respond(respond))
        reply = await script.areply([_message(item) for item in call.input], call.model_settings.tool_choice != "none")
        model.reply = reply
        calls = [function_call(call.name, call.args, call_id=call.id) for call in reply.calls]
        return [assistant_message(reply.text), *calls] if reply.text or not calls else calls

    usage = Usage(requests=1, input_tokens=GIVEN, output_tokens=MADE)
    usage.input_tokens_details.cached_tokens, usage.input_tokens_details.cache_write_tokens = READ, WRITTEN
    usage.output_tokens_details.reasoning_tokens = REASONED
    model = Scripted([ModelStep.respond(respond)], default_usage=usage)
    return model


def _message(item):
    if item.get("type") == "function_call_output":
        return Message("tool", str(item["output"]))
    return Message(item.get("role", "assistant"), str(item.get("content", "")))


async def finish(agent, prompt="the question", stream=False, **options):
    if not stream:
        return await Runner.run(agent, prompt, max_turns=MAX_TURNS, **options)
    result = Runner.run_streamed(agent, prompt, max_turns=MAX_TURNS, **options)
    async for _ in result.stream_events():
        pass
    return result


class OpenAIAgents(Harness):
    modes = ("sync", "async", "astream")
    doc = "docs/adapters/openai-agents.md"
    seams, attach, can = SEAMS, staticmethod(attach), ABILITIES

    def build(self, model, tools, approve=(), remember=False):
        tools = [function_tool(tool, needs_approval=tool.__name__ in approve) for tool in tools]
        agent = Agent("assistant", model=scripted(model), tools=tools)
        agent.session = SQLiteSession("chat-1") if remember else None
        return agent

    def run(self, agent, prompt, stream):
        try:
            return _read(agent, Runner.run_sync(agent, prompt, max_turns=MAX_TURNS, session=_session_of(agent)))
        finally:
            asyncio.get_event_loop().close()

    async def arun(self, agent, prompt, stream):
        return _read(agent, await finish(agent, prompt, stream, session=_session_of(agent)))

    async def arun_approved(self, agent, prompt, stream, ask):
        while (result := await finish(agent, prompt, stream, session=_session_of(agent))).interruptions:
            await ask()
            prompt = result.to_state()
            for request in result.interruptions:
                prompt.approve(request)
        return result.final_output

    async def stored(self, agent):
        items = await agent.session.get_items()
        kinds = ("function_call", "function_call_output")
        return tuple([item["call_id"] for item in items if item.get("type") == kind] for kind in kinds)

    def with_extras(self, text, unseen):
        return Page(text, unseen)

    def wrapped_up(self, agent):
        return wrapped_up(agent.result)

    async def arun_from(self, agent, messages, prompt):
        return await self.arun(agent, [*messages, {"role": "user", "content": prompt}], False)


def _read(agent, result):
    agent.result = result
    return result.final_output


def _session_of(agent):
    return getattr(agent, "session", None)


harness = OpenAIAgents()
