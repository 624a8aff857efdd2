"""A CAMEL agent repeats a search until halfhalt nudges it. The model is scripted, so no API key is needed.

pip install 'halfhalt[camel]'
python examples/adapters/camel_loop.py
"""

from camel.agents import ChatAgent
from camel.models import StubModel
from openai.types.chat import ChatCompletion

import halfhalt
from halfhalt.adapters.camel import attach


def forecast(city: str) -> str:
    """Look up the weather.

    Args:
        city (str): The city's name.
    """
    return f"No station matches {city!r}."


class Stubborn(StubModel):
    """Makes the same call again and again, until it is told something new."""

    def _run(self, messages, response_format=None, tools=None):
        if len(messages) > 2 and messages[-1]["role"] == "user":
            print("the model is told:", messages[-1]["content"])
            reply = {"content": "There is no forecast for Atlantis."}
        else:
            function = {"name": "forecast", "arguments": '{"city": "Atlantis"}'}
            reply = {"tool_calls": [{"id": f"call-{len(messages)}", "type": "function", "function": function}]}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **reply}}
        usage = {"prompt_tokens": 50, "completion_tokens": 10, "total_tokens": 60}
        return ChatCompletion(id="1", model="stub", created=0, object="chat.completion", choices=[choice], usage=usage)


halfhalt.local()  # or halfhalt.connect(), with a daemon

agent = ChatAgent("You report the weather.", model=Stubborn("stub"), tools=[forecast])
attachment = attach(agent, name="forecaster")
attachment.on(halfhalt.ToolCompleted, lambda event: print(f"{event.tool_call_id}: {event.result}"))

print("answer:", agent.step("Will it rain in Atlantis?").msg.content)
