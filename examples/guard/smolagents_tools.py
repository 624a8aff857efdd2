from smolagents import ToolCallingAgent, tool

import halfhalt


def ask(model, tools, prompt):
    agent = ToolCallingAgent(model=model, tools=[tool(halfhalt.guard(fn)) for fn in tools], verbosity_level=-1)
    with halfhalt.execution("helper", prompt=prompt):
        return agent.run(prompt)
