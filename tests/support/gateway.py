"""A gateway in this process, between scripted agents and a scripted model."""

import contextlib
import itertools
import json
from dataclasses import dataclass, field

import aiohttp
from aiohttp.test_utils import TestServer

import halfhalt
import halfhalt.testing
from halfhalt_processor.ingress.gateway.server import Gateway, Settings
from halfhalt_processor.ingress.gateway.upstream import Upstream, Upstreams
from tests.support.model import PATHS, Call, Model, Reply

APIS = tuple(PATHS.values())
SEARCH = Call("search", {"query": "Q3 report"})
SENTENCE = "Let me think about this problem once more, from the start. "
_serials = itertools.count()


def stuck(request):
    return Reply(calls=[SEARCH]) if request.may_call else Reply("I found nothing.")


def stubborn(_):
    return Reply(calls=[SEARCH])


def ranting():
    return Reply(itertools.repeat(SENTENCE, 2000), pace=0.001)


@dataclass
class Heard:
    """A `Listener`."""

    findings: list = field(default_factory=list)
    acts: list = field(default_factory=list)
    stops: dict = field(default_factory=dict)
    blind_spots: list = field(default_factory=list)
    breaks: list = field(default_factory=list)

    def found(self, finding):
        self.findings.append(finding)

    def acted(self, run, what):
        self.acts.append(what)

    def stopped(self, run, reason):
        self.stops[run.id] = reason

    def revived(self, run):
        self.stops.pop(run.id, None)

    def blind(self, why):
        self.blind_spots.append(why)

    def broke(self, how):
        self.breaks.append(how)


class Rig:
    def __init__(self, stack):
        self._stack = stack
        self.heard = Heard()

    async def start(self, script, policy=None, routes=(), **settings):
        self.model = Model(script, routes=routes)
        self.events = self._stack.enter_context(halfhalt.testing.capture())
        self.server = await self._stack.enter_async_context(TestServer(self.model.app))
        self.upstream = str(self.server.make_url("")).rstrip("/")
        self.url = await self.add_gateway(policy, **settings)
        connector = aiohttp.TCPConnector(limit=0)
        self.http = await self._stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        return self

    async def add_gateway(self, policy=None, client=None, upstream=None, **settings):
        upstreams = Upstreams([("", Upstream(upstream or self.upstream))])
        client = client or halfhalt.Client().local(policy)
        self.gateway = Gateway(Settings(upstreams, **settings), client, self.heard)
        return await self._stack.enter_async_context(self.gateway.serving("127.0.0.1", 0))

    def agent(self, api="chat", **options):
        return Agent(self, api, **options)

    def seen(self, kind):
        return [event for event in self.events if type(event) is kind]

    @property
    def runs(self):
        return list(dict.fromkeys(event.execution_id for event in self.seen(halfhalt.ExecutionStarted)))


@contextlib.asynccontextmanager
async def rigged():
    async with contextlib.AsyncExitStack() as stack:
        yield Rig(stack)


class Agent:
    """It takes each reply from the model's own record, so that it shares no reading with the gateway."""

    def __init__(self, rig, api, prompt="Find the report.", stream=False, tool=lambda _: "No results.", **more):
        self.rig, self.api, self.stream, self.tool = rig, api, stream, tool
        self.urls = itertools.cycle(more.pop("urls", [rig.url]))
        self.headers = {"Authorization": "Bearer sk-made-up", **more.pop("headers", {})}
        self.fields = {"model": "gpt-5", "tools": [{"name": "search"}], "stream": stream} | more
        if stream and api == "chat":
            self.fields.setdefault("stream_options", {"include_usage": True})
        self.history = [{"role": "user", "content": prompt}]
        self.sent, self.got = [], []

    def say(self, text):
        last = self.history[-1]
        if self.api == "messages" and last["role"] == "user" and isinstance(last["content"], list):
            self.history[-1] = last | {"content": [*last["content"], {"type": "text", "text": text}]}
        else:
            self.history.append({"role": "user", "content": text})

    def post(self):
        path = next(path for path, api in PATHS.items() if api == self.api)
        body = self.fields | {"input" if self.api == "responses" else "messages": self.history}
        self.sent.append(json.dumps(body, indent=1, ensure_ascii=False).encode("utf-8", "backslashreplace"))
        self.serial = str(next(_serials))
        headers = self.headers | {"Serial": self.serial, "Content-Type": "application/json"}
        return self.rig.http.post(f"{next(self.urls)}/v1{path}", data=self.sent[-1], headers=headers)

    async def ask(self):
        """Send the history, and leave it as it is. Returns the status."""
        async with self.post() as self.response:
            self.got.append(await self.response.read())
        return self.response.status

    @property
    def request(self):
        """The latest, as the model got it."""
        return next(one for one in reversed(self.rig.model.requests) if one.headers["Serial"] == self.serial)

    async def step(self):
        """Returns "called", "answered" or an error's status."""
        if (status := await self.ask()) != 200:
            return status
        reply = self.request.reply
        said, results = getattr(self, f"_{self.api}")(reply)
        self.history += said + results
        return "called" if results else "answered"

    async def work(self, steps=40):
        """Returns how it ended."""
        for _ in range(steps):
            if (outcome := await self.step()) != "called":
                break
        return outcome

    def _chat(self, reply):
        message = reply["choices"][0]["message"]
        return [message], [
            {
                "role": "tool",
                "tool_call_id": call["id"],
                "content": self.tool(json.loads(call["function"]["arguments"])),
            }
            for call in message.get("tool_calls", ())
        ]

    def _responses(self, reply):
        return reply["output"], [
            {
                "type": "function_call_output",
                "call_id": item["call_id"],
                "output": self.tool(json.loads(item["arguments"])),
            }
            for item in reply["output"]
            if item["type"] == "function_call"
        ]

    def _messages(self, reply):
        results = [
            {"type": "tool_result", "tool_use_id": block["id"], "content": self.tool(block["input"])}
            for block in reply["content"]
            if block["type"] == "tool_use"
        ]
        return [{"role": "assistant", "content": reply["content"]}], [{"role": "user", "content": results}] * bool(
            results
        )

    @property
    def untouched(self):
        """Whether the model got every request as it was sent."""
        got = {request.body for request in self.rig.model.requests}
        return got.issuperset(self.sent)
