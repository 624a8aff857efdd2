"""The frameworks' real model classes, against a scripted provider."""

import itertools

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.models import anthropic as pydantic_anthropic
from pydantic_ai.models import openai as pydantic_openai
from pydantic_ai.models import override_allow_model_requests
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from halfhalt import StepCompleted
from halfhalt.testing.conformance import MODES, until
from tests.adapters.harnesses import langchain, openai_agents
from tests.adapters.harnesses import pydantic_ai as pydantic_harness
from tests.adapters.providers import (
    MODELS,
    REFRAIN,
    Providers,
    Report,
    cut_what_repeats,
    in_mode,
    looking,
    of,
    search,
    serve,  # noqa: F401
    wrap_up_after_a_call,
)
from tests.support.model import Reply


def chat_model(api, url):
    if api == "messages":
        return ChatAnthropic(model=MODELS[api], base_url=url, api_key="none", max_tokens=100)
    return ChatOpenAI(model=MODELS[api], base_url=url, api_key="none", use_responses_api=api == "responses")


class TestLangChain(Providers):
    apis, modes = tuple(MODELS), MODES
    unseen = (*Providers.unseen, ("chat", "reasoning"))

    async def run(self, api, url, mode, forced=False, output=None, strategy=ToolStrategy):
        model = chat_model(api, url)

        @wrap_model_call
        def force(request, handler):
            return handler(request.override(tool_choice="search"))

        @wrap_model_call
        async def aforce(request, handler):
            return await handler(request.override(tool_choice="search"))

        middleware = [aforce if mode.startswith("a") else force] if forced else []
        agent = create_agent(model, [search], middleware=middleware, response_format=output and strategy(output))
        langchain.attach(agent)
        harness, streams = langchain.harness, "stream" in mode
        text = await in_mode(
            mode, lambda: harness.run(agent, "go", streams), lambda: harness.arun(agent, "go", streams)
        )
        return agent.result["structured_response"] if output else text

    async def test_a_wrap_up_keeps_the_providers_own_structured_output(self, serve):  # noqa: F811
        wrap_up_after_a_call()
        provider = await serve([looking(), Reply('{"done": "half"}')])

        assert await self.run("chat", provider.url, "async", output=Report, strategy=ProviderStrategy)
        assert "response_format" in provider.requests[1].json and not provider.requests[1].may_call

    async def test_a_deployment_is_priced_as_the_model_behind_it(self, serve, events):  # noqa: F811
        def script(request):
            request.json["model"] = "gpt-4o-2024-08-06"
            return Reply("done")

        provider = await serve(script)
        agent = create_agent(ChatOpenAI(model="prod-east", base_url=provider.url, api_key="none"))
        langchain.attach(agent)
        await agent.ainvoke(langchain.question())

        (step,) = of(events, StepCompleted)
        assert (step.model, step.dependency) == ("gpt-4o-2024-08-06", "prod-east")

    async def test_a_node_that_streams_gets_the_call_of_the_second_reply(self, serve, events, api):  # noqa: F811
        cut_what_repeats()
        provider = await serve([Reply(itertools.repeat(REFRAIN * 5), pace=0.001), looking(), Reply("done")])
        model = chat_model(api, provider.url).bind_tools([search])

        async def think(state):
            first, *rest = [chunk async for chunk in model.astream(state["messages"])]
            return {"messages": [first + rest]}

        graph = StateGraph(MessagesState).add_node(think).add_node(ToolNode([search]))
        graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
        langchain.attach(agent := graph.compile())

        *_, result, answer = (await agent.ainvoke(langchain.question()))["messages"]
        assert (result.text, answer.text) == ("found owls", "done")
        await until(provider.requests[0].closed.is_set)


class TestOpenAIAgents(Providers):
    apis, modes = ("chat", "responses"), ("async", "astream")

    async def run(self, api, url, mode, forced=False, output=None):
        kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
        agent = agents.Agent(
            "assistant",
            model=kind(MODELS[api], openai.AsyncOpenAI(base_url=url, api_key="none")),
            tools=[agents.function_tool(search)],
            model_settings=agents.ModelSettings(tool_choice="required" if forced else None),
            reset_tool_choice=False,
            output_type=output,
        )
        openai_agents.attach(agent)
        answer = await openai_agents.harness.arun(agent, "go", "stream" in mode)
        assert agent.model_settings.tool_choice != "none"
        return answer


class TestPydanticAI(Providers):
    apis, modes = tuple(MODELS), ("async", "astream")
    test_a_server_that_refuses_to_be_asked_for_usage_still_serves = None  # the framework itself asks

    async def run(self, api, url, mode, forced=False, output=None):
        if api == "messages":
            model = pydantic_anthropic.AnthropicModel(
                MODELS[api], provider=AnthropicProvider(base_url=url, api_key="x")
            )
        else:
            kind = pydantic_openai.OpenAIChatModel if api == "chat" else pydantic_openai.OpenAIResponsesModel
            model = kind(MODELS[api], provider=OpenAIProvider(base_url=url, api_key="none"))
        settings = (lambda ctx: {"tool_choice": "required"}) if forced else None
        agent = pydantic_ai.Agent(model, tools=[search], output_type=output or str, model_settings=settings, retries=0)
        pydantic_harness.attach(agent)
        with override_allow_model_requests(True):
            if mode == "async":
                return (await agent.run("go")).output
            async with agent.run_stream_events("go") as events:
                return [event async for event in events][-1].result.output
