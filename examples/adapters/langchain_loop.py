"""A LangChain agent repeats a search until halfhalt nudges it. The model is scripted, so no API key is needed.

pip install 'halfhalt[langchain]'
python examples/adapters/langchain_loop.py
"""

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

import halfhalt
from halfhalt.adapters.langchain import attach


def forecast(city: str) -> str:
    """Look up the weather."""
    return f"No station matches {city!r}."


class Stubborn(BaseChatModel):
    """Makes the same call again and again, until it is told something new."""

    @property
    def _llm_type(self):
        return "stubborn"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if len(messages) > 1 and messages[-1].type == "human":
            print("the model is told:", messages[-1].text)
            reply = AIMessage("There is no forecast for Atlantis.")
        else:
            call = {"name": "forecast", "args": {"city": "Atlantis"}, "id": f"call-{len(messages)}"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


halfhalt.local()  # or halfhalt.connect(), with a daemon

agent = create_agent(Stubborn(), [forecast])
attachment = attach(agent, name="forecaster")
attachment.on(halfhalt.ToolCompleted, lambda event: print(f"{event.tool_call_id}: {event.result}"))

print("answer:", agent.invoke({"messages": "Will it rain in Atlantis?"})["messages"][-1].text)
