from agent_framework import Agent

import halfhalt


async def ask(model, tools, prompt):
    agent = Agent(client=model, tools=[halfhalt.guard(fn) for fn in tools])
    async with halfhalt.execution("helper", prompt=prompt):
        return (await agent.run(prompt)).text
