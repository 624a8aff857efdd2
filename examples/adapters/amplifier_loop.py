"""An Amplifier session repeats a search until halfhalt nudges it. No API key is needed.

pip install 'halfhalt[amplifier]'
python examples/adapters/amplifier_loop.py

The entry under "hooks" in `PLAN` is all that a real session needs. The rest stands in for your own modules.
"""

import asyncio
import time

from amplifier_core import AmplifierSession, ChatResponse, ModuleLoader, TextBlock, ToolCall, ToolResult

PLAN = {
    "session": {"orchestrator": "orchestrator", "context": "context"},
    "hooks": [{"module": "hooks-halfhalt", "config": {"name": "forecaster", "local": True}}],
}


class Forecast:
    async def execute(self, input):
        return ToolResult(output=f"No station matches {input['city']!r}.")


class Stubborn:
    """A provider that makes the same call again and again, until it is told something new."""

    async def complete(self, messages):
        if len(messages) > 1 and messages[-1]["role"] == "user":
            print("the model is told:", messages[-1]["content"])
            return ChatResponse(content=[TextBlock(text="There is no forecast for Atlantis.")])
        call = ToolCall(id=f"call-{len(messages)}", name="forecast", arguments={"city": "Atlantis"})
        return ChatResponse(content=[], tool_calls=[call])


class Loop:
    """The least that an orchestrator does."""

    async def execute(self, prompt, context, providers, tools, hooks, coordinator):
        messages = [{"role": "user", "content": prompt}]
        while (verdict := await hooks.emit("provider:request", {"provider": "stubborn"})).action != "deny":
            added = [{"role": "user", "content": verdict.context_injection}] if verdict.context_injection else []
            reply = await providers["stubborn"].complete(messages + added)
            if not reply.tool_calls:
                return reply.content[0].text
            for call in reply.tool_calls:
                verdict = await hooks.emit("tool:pre", {"tool_name": call.name, "tool_input": call.arguments})
                result = verdict.reason if verdict.action == "deny" else await tools[call.name].execute(call.arguments)
                print(f"{call.id}: {result}")
                messages.append({"role": "tool", "content": str(result)})
        return verdict.reason


class Loader(ModuleLoader):
    async def load(self, module_id, *args, **kwargs):
        if module := {"orchestrator": Loop(), "context": object()}.get(module_id):
            return lambda coordinator: coordinator.mount(module_id, module)
        return await super().load(module_id, *args, **kwargs)


async def main():
    session = AmplifierSession(PLAN)
    session.coordinator.loader = Loader()
    async with session:
        await session.coordinator.mount("providers", Stubborn(), name="stubborn")
        await session.coordinator.mount("tools", Forecast(), name="forecast")
        print("answer:", await session.execute("Will it rain in Atlantis?"))


asyncio.run(main())
time.sleep(0.3)  # amplifier-core's own thread can crash a Python that exits at once
