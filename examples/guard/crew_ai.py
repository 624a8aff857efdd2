from crewai import Agent, Crew, Task
from crewai.tools import tool

import halfhalt


async def ask(model, tools, prompt):
    guarded = [tool(halfhalt.guard(fn)) for fn in tools]
    agent = Agent(role="helper", goal="Answer.", backstory="You look things up.", llm=model, tools=guarded)
    crew = Crew(agents=[agent], tasks=[Task(description=prompt, expected_output="An answer.", agent=agent)])
    async with halfhalt.execution("helper", prompt=prompt):
        return (await crew.akickoff()).raw
