"""The openai and anthropic clients by themselves, against a scripted provider."""

import itertools

import anthropic
import openai
import pytest

import halfhalt
from halfhalt import StepCompleted, StepFailed
from halfhalt.adapters import anthropic as anthropic_adapter
from halfhalt.adapters import openai as openai_adapter
from halfhalt.testing import send
from halfhalt.testing.conformance import MODES, until
from tests.adapters.providers import (
    MODELS,
    REFRAIN,
    cut_what_repeats,
    in_mode,
    looking,
    of,
    serve,  # noqa: F401
    tokens_in,
    usage_for,
)
from tests.support.model import Reply

TOOLS = [{"type": "function", "name": "search"}]


def ask(api, url, mode, attached=True, **options):
    """A request of a client by itself. Gives what the client does."""
    is_async, hello = mode.startswith("a"), [{"role": "user", "content": "hello"}]
    package, adapter = (anthropic, anthropic_adapter) if api == "messages" else (openai, openai_adapter)
    name = ("Async" if is_async else "") + ("Anthropic" if api == "messages" else "OpenAI")
    client = getattr(package, name)(base_url=url, api_key="none")
    client = adapter.attach(client).with_options(timeout=60) if attached else client
    options |= {"model": MODELS[api], "stream": "stream" in mode}
    if api == "responses":
        return client.responses.create(input=hello, **options)
    if api == "messages":
        return client.messages.create(messages=hello, max_tokens=100, **options)
    return client.chat.completions.create(messages=hello, **options)


async def asked_in_a_step(run, api, url, mode, **options):
    def sync():
        with run.step():
            reply = ask(api, url, mode, **options)
            return list(reply) if "stream" in mode else reply

    async def in_async():
        async with run.step():
            reply = await ask(api, url, mode, **options)
            return [event async for event in reply] if "stream" in mode else reply

    return await in_mode(mode, sync, in_async)


@pytest.mark.parametrize("api", MODELS)
class TestClients:
    @pytest.mark.parametrize("mode", MODES)
    async def test_an_attached_client_fills_in_the_step(self, serve, events, api, mode):  # noqa: F811
        provider = await serve([looking(text=["Once ", "more."], thinking="Hm.", **usage_for(api))])
        async with halfhalt.execution("agent") as run:
            reply = await asked_in_a_step(run, api, provider.url, mode)

        (step,) = of(events, StepCompleted)
        assert (step.response, step.model, tokens_in(step)) == ("Once more.", MODELS[api], usage_for(api))
        if api == "chat" and "stream" in mode:
            assert all(chunk.choices for chunk in reply)

    async def test_another_client_is_left_alone(self, serve, events, api):  # noqa: F811
        provider = await serve([])
        async with halfhalt.execution("agent") as run:
            for attached in (True, False):
                await asked_in_a_step(run, api, provider.url, "astream", attached=attached)

        assert [step.input_tokens for step in of(events, StepCompleted)] == [100, 0]
        assert "stream_options" not in provider.requests[1].json

    @pytest.mark.parametrize(("options", "may_call"), [({}, False), ({"tool_choice": "required"}, True)])
    async def test_a_final_step_has_tool_use_off_unless_a_call_is_forced(self, serve, api, options, may_call):  # noqa: F811
        provider = await serve([])
        async with halfhalt.execution("agent") as run:
            send(run, "wrap_up")
            await asked_in_a_step(run, api, provider.url, "async", tools=TOOLS, **options)

        assert provider.requests[0].may_call == may_call

    @pytest.mark.parametrize("mode", ["stream", "astream"])
    async def test_a_cut_raises_from_the_stream_and_hangs_up(self, serve, events, api, mode):  # noqa: F811
        cut_what_repeats()
        provider = await serve([Reply(itertools.repeat(REFRAIN * 5), pace=0.001)])
        async with halfhalt.execution("agent") as run:
            with pytest.raises(halfhalt.ReplyInterrupted):
                await asked_in_a_step(run, api, provider.url, mode)

        await until(provider.requests[0].closed.is_set)
        assert [step.refused for step in of(events, StepFailed)] == ["interrupted"]
