"""CAMEL's real backends, against a scripted provider."""

import pytest
from camel.agents import ChatAgent
from camel.models import AnthropicModel, OpenAIModel
from camel.models.stub_model import StubTokenCounter

from halfhalt.adapters.camel import attach
from halfhalt.testing.conformance import MODES
from tests.adapters.providers import MODELS, Providers, in_mode, search, serve  # noqa: F401


class TestCamel(Providers):
    apis, modes = tuple(MODELS), MODES
    unseen = (*Providers.unseen, ("messages", "reasoning"))

    async def run(self, api, url, mode, forced=False, output=None):
        streams = "stream" in mode
        if output and (streams or api == "messages"):
            pytest.skip("CAMEL has no structured output with tools here")
        config = {"stream": streams, "max_tokens": 100} | ({"tool_choice": "required"} if forced else {})
        options = {"api_key": "none", "url": url, "token_counter": StubTokenCounter()}
        if api == "messages":
            model = AnthropicModel(MODELS[api], config, **options)
        else:
            model = OpenAIModel(MODELS[api], config, api_mode="chat_completions" if api == "chat" else api, **options)
        agent = ChatAgent(model=model, tools=[search], stream_accumulate=True, summarize_threshold=None)
        attach(agent)

        async def in_async():
            response = await agent.astep("go", output)
            return (await response if streams else response).msg

        message = await in_mode(mode, lambda: agent.step("go", output).msg, in_async)
        return message.parsed if output else message.content
