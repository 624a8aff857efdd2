from llama_index.core.agent.workflow import FunctionAgent

import halfhalt


async def ask(model, tools, prompt):
    agent = FunctionAgent(llm=model, tools=[halfhalt.guard(fn) for fn in tools])
    async with halfhalt.execution("helper", prompt=prompt):
        return str(await agent.run(prompt))
