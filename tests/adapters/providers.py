"""Cases for a framework's real model classes, against a scripted provider on loopback."""

import asyncio
import itertools

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from pydantic import BaseModel

import halfhalt
from halfhalt import ExecutionEnded, ExecutionStarted, ReplyRepeating, StepCompleted, StepFailed, ToolCompleted
from halfhalt.testing import send
from halfhalt.testing.conformance import until
from tests.support.gateway import rigged
from tests.support.model import Call, Model, Reply

MODELS = {"chat": "gpt-4o", "responses": "gpt-5", "messages": "claude-sonnet-4-5"}
REFRAIN = "I will now look at the file once more, to be quite sure of it. "
KINDS = ("input", "output", "cached", "cache_write", "reasoning")


class Report(BaseModel):
    done: str


def search(query: str) -> str:
    """Look something up.

    Args:
        query (str): What to look for.
    """
    return f"found {query}"


def looking(query="owls", **more):
    return Reply(calls=[Call("search", {"query": query})], **more)


def usage_for(api):
    """What each API can say, as `Step.record` counts it."""
    apart = {"cache_write_tokens": 200} if api == "messages" else {"reasoning_tokens": 30}
    return {"input_tokens": 1000, "output_tokens": 50, "cached_tokens": 700} | apart


def tokens_in(step):
    return {f"{kind}_tokens": count for kind in KINDS if (count := getattr(step, f"{kind}_tokens"))}


def of(events, kind):
    return [event for event in events if isinstance(event, kind)]


def wrap_up_after_a_call():
    halfhalt.on(ToolCompleted, lambda event: event.tool_name == "search" and send(event.execution_id, "wrap_up"))


def cut_what_repeats():
    halfhalt.on(ReplyRepeating, lambda event: send(event.execution_id, "interrupt", text="it went round"))


@pytest.fixture
async def serve():
    """Starts a provider with this script. Its `url` is for the client."""
    servers = []

    async def start(script):
        model = Model(script)
        servers.append(server := Server(model.app))
        await server.start_server()
        model.url = str(server.make_url("")).rstrip("/")
        return model

    yield start
    for server in servers:
        await server.close()


class Providers:
    """A subclass has `apis`, `modes`, and `run(api, url, mode, forced=False, output=None)`, which gives the answer."""

    unseen = (("responses", "reasoning"),)
    """What does not reach the framework as a stream."""

    def pytest_generate_tests(self, metafunc):
        streams = [mode for mode in self.modes if "stream" in mode]
        for name, values in {"api": self.apis, "mode": self.modes, "streamed": streams}.items():
            if name in metafunc.fixturenames:
                metafunc.parametrize(name, values)

    async def test_words_and_tokens_are_the_providers_own(self, serve, events, api, mode):
        words = "Once more.\nINTENDED: it is flaky"
        thinking = "INTENDED: or is it?"
        provider = await serve([looking(text=words, thinking=thinking, **usage_for(api)), Reply("done")])

        assert await self.run(api, provider.url, mode) == "done"
        first, second = of(events, StepCompleted)
        assert (first.response, first.model, tokens_in(first)) == (words, MODELS[api], usage_for(api))
        assert (second.response, tokens_in(second)) == ("done", {"input_tokens": 100, "output_tokens": 10})

    async def test_a_budget_in_dollars_wraps_the_run_up(self, serve, events, api):
        halfhalt.local("[budget]\ncost = 25.0")
        queries = map(str, itertools.count())

        def script(request):  # 6 dollars a step, or 9 at Anthropic
            dear = {"output_tokens": 600_000}
            return looking(next(queries), **dear) if request.may_call else Reply("half is done", **dear)

        provider = await serve(script)

        assert await self.run(api, provider.url, self.modes[-1]) == "half is done"
        assert of(events, ExecutionEnded)[0].wrapped_up == "budget"
        assert 3 <= len(provider.requests) <= 6

    async def test_the_final_request_keeps_its_tools_and_turns_a_forced_choice_off(self, serve, api, mode):
        wrap_up_after_a_call()
        provider = await serve([looking(), Reply("half is done")])

        assert await self.run(api, provider.url, mode, forced=True) == "half is done"
        first, final = provider.requests
        assert first.may_call and not final.may_call
        assert final.json["tools"] == first.json["tools"]
        assert "has to end now" in str(final.items[-1])

    async def test_a_wrap_up_gives_a_structured_answer(self, serve, api, mode):
        wrap_up_after_a_call()

        def script(request):
            names = [tool.get("function", tool)["name"] for tool in request.json.get("tools", ())]
            if len(provider.requests) == 1:
                return looking()
            if not request.may_call:
                return Reply('{"done": "half"}')
            choice = request.json.get("tool_choice")
            (name,) = [choice.get("function", choice)["name"]] if "name" in str(choice) else names
            return Reply(calls=[Call(name, {"done": "half"})])

        provider = await serve(script)

        assert await self.run(api, provider.url, mode, output=Report) == Report(done="half")

    @pytest.mark.parametrize("part", ["words", "reasoning"])
    async def test_a_cut_hangs_up_on_the_provider_and_asks_again(self, serve, events, api, streamed, part):
        if (api, part) in self.unseen:
            pytest.skip("it is not streamed")
        cut_what_repeats()
        endless = Reply(itertools.repeat(REFRAIN * 5), pace=0.001)
        if part == "reasoning":
            endless = Reply(map(str, itertools.count()), thinking=REFRAIN * 100, pace=0.001)

        async def second():
            await until(provider.requests[0].closed.is_set)
            return looking()

        replies = iter([lambda: endless, second, lambda: Reply("done")])
        provider = await serve(lambda request: next(replies)())

        assert await self.run(api, provider.url, streamed) == "done"
        assert "it went round" in str(provider.requests[1].items[-1])
        assert REFRAIN not in str(provider.requests[2].items)
        assert [step.refused for step in of(events, StepFailed)] == ["interrupted"]

    @pytest.mark.parametrize("reports", [True, False])
    async def test_behind_a_gateway_it_is_still_one_run(self, api, reports):
        if reports:
            halfhalt.local()
        async with rigged() as rig:
            await rig.start(lambda request: looking() if len(rig.model.requests) < 3 else Reply("done"))
            assert await self.run(api, rig.url, self.modes[-1]) == "done"

        # An adapter with no `connect` or `local` reports to nobody, so the gateway keeps the run.
        by_gateway = [start for start in rig.seen(ExecutionStarted) if (start.labels or {}).get("via") == "gateway"]
        assert len(by_gateway) == (not reports)
        assert not any("Halfhalt-Watched" in request.headers for request in rig.model.requests)

    async def test_a_server_that_refuses_to_be_asked_for_usage_still_serves(self, serve, streamed):
        def script(request):
            if "stream_options" in request.json:
                return web.json_response({"error": {"message": "extra inputs are not permitted"}}, status=422)
            return Reply("done")

        provider = await serve(script)

        assert [await self.run("chat", provider.url, streamed) for _ in range(2)] == ["done", "done"]
        assert len(provider.requests) == 3


async def in_mode(mode, sync, run):
    return await (run() if mode.startswith("a") else asyncio.to_thread(sync))
