"""The OpenAI Agents SDK."""

import asyncio

from agents import Agent, Runner, Usage, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from halfhalt.adapters.openai_agents import attach
from tests.adapters.harness import INPUT_TOKENS, OUTPUT_TOKENS, Harness, Message

MAX_TURNS = 60


def scripted(script):
    async def respond(call):
        model.enqueue(ModelStep.respond(respond))
        reply = await script.areply([_message(item) for item in call.input])
        calls = [function_call(call.name, call.args, call_id=call.id) for call in reply.calls]
        return calls or [assistant_message(reply.text)]

    usage = Usage(requests=1, input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
    model = ScriptedModel([ModelStep.respond(respond)], default_usage=usage)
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

    def build(self, model, tools, approve=(), **options):
        tools = [function_tool(tool, needs_approval=tool.__name__ in approve) for tool in tools]
        agent = Agent("assistant", model=scripted(model), tools=tools)
        attach(agent, **options)
        return agent

    def run(self, agent, prompt, stream):
        try:
            return Runner.run_sync(agent, prompt, max_turns=MAX_TURNS).final_output
        finally:
            asyncio.get_event_loop().close()

    async def arun(self, agent, prompt, stream):
        return (await finish(agent, prompt, stream)).final_output


harness = OpenAIAgents()
