"""A Pydantic AI agent repeats a search until halfhalt nudges it. The model is scripted, so no API key is needed.

pip install 'halfhalt[pydantic-ai]'
python examples/adapters/pydantic_ai_loop.py
"""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel

import halfhalt
from halfhalt.adapters.pydantic_ai import attach


def forecast(city: str) -> str:
    """Look up the weather."""
    return f"No station matches {city!r}."


def stubborn(messages, info):
    """Makes the same call again and again, until it is told something new."""
    last = messages[-1].parts[-1]
    if len(messages) > 1 and isinstance(last, UserPromptPart):
        print("the model is told:", last.content)
        return ModelResponse([TextPart("There is no forecast for Atlantis.")])
    return ModelResponse([ToolCallPart("forecast", {"city": "Atlantis"}, f"call-{len(messages)}")])


halfhalt.local()  # or halfhalt.connect(), with a daemon

agent = Agent(FunctionModel(stubborn), tools=[forecast], name="forecaster")
attachment = attach(agent)
attachment.on(halfhalt.ToolCompleted, lambda event: print(f"{event.tool_call_id}: {event.result}"))

print("answer:", asyncio.run(agent.run("Will it rain in Atlantis?")).output)
