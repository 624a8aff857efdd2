from strands import Agent, tool

import halfhalt


def ask(model, tools, prompt):
    agent = Agent(model=model, tools=[tool(halfhalt.guard(fn)) for fn in tools], callback_handler=None)
    with halfhalt.execution("helper", prompt=prompt):
        return str(agent(prompt))
