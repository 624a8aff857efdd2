"""An OpenAI Agents SDK agent repeats a search until halfhalt nudges it. The model is scripted: no API key is needed.

pip install 'halfhalt[openai-agents]'
python examples/adapters/openai_agents_loop.py
"""

import asyncio

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

import halfhalt
from halfhalt.adapters.openai_agents import attach


@function_tool
def forecast(city: str) -> str:
    """Look up the weather."""
    return f"No station matches {city!r}."


def stubborn(request):
    """Makes the same call again and again, until it is told something new."""
    if len(request.input) > 1 and request.input[-1].get("role") == "user":
        print("the model is told:", request.input[-1]["content"])
        return [assistant_message("There is no forecast for Atlantis.")]
    return [function_call("forecast", {"city": "Atlantis"}, call_id=f"call-{len(request.input)}")]


set_tracing_disabled(True)
halfhalt.local()  # or halfhalt.connect(), with a daemon

agent = Agent("forecaster", model=ScriptedModel([ModelStep.respond(stubborn)] * 30), tools=[forecast])
attachment = attach(agent)
attachment.on(halfhalt.ToolCompleted, lambda event: print(f"{event.tool_call_id}: {event.result}"))

print("answer:", asyncio.run(Runner.run(agent, "Will it rain in Atlantis?", max_turns=30)).final_output)
