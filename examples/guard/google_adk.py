from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner

import halfhalt


async def ask(model, tools, prompt):
    agent = Agent(name="helper", model=model, tools=[halfhalt.guard(fn) for fn in tools])
    async with halfhalt.execution("helper", prompt=prompt):
        events = await InMemoryRunner(agent).run_debug(prompt, quiet=True)
    return events[-1].content.parts[0].text
