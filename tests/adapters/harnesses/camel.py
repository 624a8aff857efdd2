"""A real `ChatAgent` on a scripted model backend."""

import contextvars
import json

from camel.agents import ChatAgent
from camel.models import StubModel
from camel.toolkits import BaseToolkit, FunctionTool
from camel.types import ModelType
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import halfhalt
from halfhalt.adapters.camel import SEAMS, attach, wrapped_up
from halfhalt.testing.conformance import ABILITIES, Harness, Message
from tests.adapters.rig import GIVEN, MADE, READ, REASONED, WRITTEN, Page

_USAGE = {
    "prompt_tokens": GIVEN,
    "completion_tokens": MADE,
    "total_tokens": GIVEN + MADE,
    "prompt_tokens_details": {"cached_tokens": READ, "cache_write_tokens": WRITTEN},
    "completion_tokens_details": {"reasoning_tokens": REASONED},
}
_HEAD = {"id": "reply", "model": "stub", "created": 0}

tenant = contextvars.ContextVar("tenant", default=None)


class Scripted(StubModel):
    def __init__(self, model):
        super().__init__(ModelType.STUB)
        self.model = model

    def _run(self, messages, response_format=None, tools=None):
        reply = self.model.reply(_read(messages), bool(tools))
        return chunks(reply) if self.model_config_dict.get("stream") else _completion(reply)

    async def _arun(self, messages, response_format=None, tools=None):
        reply = await self.model.areply(_read(messages), bool(tools))
        return _achunks(reply) if self.model_config_dict.get("stream") else _completion(reply)


def _read(messages):
    asked = {call["id"] for message in messages for call in message.get("tool_calls") or ()}
    answered = {message["tool_call_id"] for message in messages if message["role"] == "tool"}
    assert asked == answered, "a provider would refuse this history"
    return [Message(message["role"], str(message.get("content") or "")) for message in messages]


def _calls(reply):
    return [
        {"index": n, "id": c.id, "type": "function", "function": {"name": c.name, "arguments": json.dumps(c.args)}}
        for n, c in enumerate(reply.calls)
    ]


def _completion(reply):
    message = {"role": "assistant", "content": reply.text, "tool_calls": _calls(reply) or None}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
    return ChatCompletion(**_HEAD, object="chat.completion", choices=[choice], usage=_USAGE)


def chunk(delta=None, finish_reason=None, usage=None):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return ChatCompletionChunk(**_HEAD, object="chat.completion.chunk", choices=choices, usage=usage)


def chunks(reply):
    for text in reply.stream():
        yield chunk({"content": text})
    for call in _calls(reply):
        yield chunk({"tool_calls": [call]})
    yield chunk({}, "tool_calls" if reply.calls else "stop")
    yield chunk(usage=_USAGE)


async def _achunks(reply):
    for one in chunks(reply):
        yield one


def make_agent(model, tools=(), **settings):
    return ChatAgent("Be brief.", model=Scripted(model), tools=list(tools), **{"stream_accumulate": True} | settings)


def attached(model, *tools, **settings):
    agent = make_agent(model, tools, **settings)
    attach(agent)
    return agent


class Notebook(BaseToolkit):
    def __init__(self, timeout=None):
        super().__init__(timeout)
        self.lines = []

    def write(self, query: str) -> str:
        """Write a line.

        Args:
            query (str): The line.
        """
        self.lines.append((query, tenant.get(), halfhalt.current()))
        return str(len(self.lines))

    def get_tools(self):
        return [FunctionTool(self.write)]

    def clone_for_new_session(self, session_id):
        return Notebook(self.timeout)


def _text(agent, response):
    agent.result = response
    return response.msgs[0].content if response.msgs else ""


class Camel(Harness):
    model_name = "stub"
    doc = "docs/adapters/camel.md"
    cannot = {
        f"test_asking_a_person_is_waiting_and_no_failure[{mode}]": "When streaming, CAMEL drops calls to external tools"
        for mode in ("stream", "astream")
    } | dict.fromkeys(
        ("test_automatic_approval_hides_no_loop", "test_a_person_may_approve_one_call_many_times"),
        "CAMEL cannot resume a run after a call to an external tool",
    )

    seams, attach, can = SEAMS, staticmethod(attach), ABILITIES

    def build(self, model, tools, approve=(), remember=False):
        external = [tool for tool in tools if tool.__name__ in approve]
        return make_agent(model, [tool for tool in tools if tool not in external], external_tools=external)

    def run(self, agent, prompt, stream=False):
        agent.model_backend.model_config_dict["stream"] = stream
        return _text(agent, agent.step(prompt))

    async def arun(self, agent, prompt, stream=False):
        agent.model_backend.model_config_dict["stream"] = stream
        response = await agent.astep(prompt)
        return _text(agent, await response if stream else response)

    async def stored(self, agent):
        messages = [record.memory_record.to_openai_message() for record in agent.memory.retrieve()]
        calls = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
        return calls, [message["tool_call_id"] for message in messages if message["role"] == "tool"]

    def with_extras(self, text, unseen):
        return Page(text, unseen)

    def wrapped_up(self, agent):
        return wrapped_up(agent.result)

    async def arun_from(self, agent, messages, prompt):
        agent.memory.clear()
        agent.memory.write_records(messages)
        return await self.arun(agent, prompt)


harness = Camel()
