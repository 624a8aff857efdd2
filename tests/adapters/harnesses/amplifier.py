"""A real Amplifier session, which mounts halfhalt by its entry point. The orchestrator is ours."""

import asyncio
import inspect

from amplifier_core import (
    AmplifierSession,
    ChatResponse,
    HookResult,
    MockContextManager,
    ModuleLoader,
    TextBlock,
    ToolCall,
    ToolResult,
    Usage,
)

from halfhalt.adapters.amplifier import SEAMS, attach, wrapped_up
from halfhalt.testing.conformance import ABILITIES, Harness, Message
from tests.adapters.amplifier_loop import SHAPES, Loop
from tests.adapters.rig import GIVEN, MADE, READ, REASONED, WRITTEN, Page


class Provider:
    default_model = "scripted-1"

    def __init__(self, model, hooks=None):
        self.model, self.hooks = model, hooks

    async def complete(self, request):
        reply = await self.model.areply(
            [Message(message.role, message.content) for message in request.messages], request.tool_choice != "none"
        )
        text = reply.text
        for piece in reply.stream() if reply.pieces else ():
            text += piece
            await self.hooks.emit("llm:stream_block_delta", {"block_type": "text", "text": piece})
        counts = {"cache_read_tokens": READ, "cache_write_tokens": WRITTEN, "reasoning_tokens": REASONED}
        return ChatResponse(
            content=[TextBlock(text=text)] if text else [],
            tool_calls=[ToolCall(id=call.id, name=call.name, arguments=call.args) for call in reply.calls],
            usage=Usage(input_tokens=GIVEN - WRITTEN, output_tokens=MADE, total_tokens=18, **counts),
        )


class Tool:
    description, input_schema = "", {"type": "object"}

    def __init__(self, fn):
        self.name, self.fn = fn.__name__, fn

    async def execute(self, input):
        is_async = inspect.iscoroutinefunction(self.fn)
        result = await (self.fn(**input) if is_async else asyncio.to_thread(self.fn, **input))
        return result if isinstance(result, ToolResult) else ToolResult(output=result)


class Person:
    answer = "Allow"

    async def think(self):
        pass

    async def request_approval(self, prompt, options, timeout, default):
        await self.think()
        return self.answer


class Loader(ModuleLoader):
    """Has the orchestrator and the context manager at hand, and finds other modules as Amplifier does."""

    def __init__(self, **modules):
        super().__init__()
        self.modules = modules

    async def load(self, module_id, *args, **kwargs):
        if module_id not in self.modules:
            return await super().load(module_id, *args, **kwargs)
        return lambda coordinator: coordinator.mount(module_id, self.modules[module_id])


async def make_session(loop, model, tools=(), config=None, **keywords):
    """With `config`, the hook module is mounted. It connects to nothing unless `config` says so."""
    hooks = [] if config is None else [{"module": "hooks-halfhalt", "config": {"connect": False} | config}]
    plan = {"session": {"orchestrator": "orchestrator", "context": "context"}, "hooks": hooks}
    session = AmplifierSession(plan, approval_system=Person(), **keywords)
    session.coordinator.loader = Loader(orchestrator=loop, context=MockContextManager())
    await session.initialize()
    await session.coordinator.mount("providers", Provider(model, session.coordinator.hooks), name="scripted")
    for tool in tools:
        tool = Tool(tool) if callable(tool) else tool
        await session.coordinator.mount("tools", tool, name=tool.name)
    return session


def answer(session, event, when=lambda data: True, **result):
    """Add another hook, which answers `event` with `result`."""

    async def hook(event, data):
        return HookResult(**result) if when(data) else HookResult()

    session.coordinator.hooks.register(event, hook)


class Amplifier(Harness):
    modes = ("async",)
    model_name = Provider.default_model
    doc = "docs/adapters/amplifier.md"
    cannot = {"test_a_decorated_tool_keeps_its_kind": "An Amplifier tool is an object, so give its kind in `kinds`"}  # noqa: RUF012

    seams, attach, can = SEAMS, staticmethod(attach), ABILITIES

    def __init__(self, shape):
        self.shape = SHAPES[shape]

    def make_loop(self):
        return Loop(self.shape)

    async def build(self, model, tools, approve=(), remember=False):
        session = await make_session(self.make_loop(), model, tools)
        answer(session, "tool:pre", lambda data: data["tool_name"] in approve, action="ask_user")
        return session

    async def arun(self, agent, prompt, stream):
        return await (agent.coordinator.get_capability("halfhalt") or agent).execute(prompt)

    async def arun_approved(self, agent, prompt, stream, ask):
        agent.coordinator.approval_system.think = ask
        return await self.arun(agent, prompt, stream)

    async def stored(self, agent):
        messages = agent.coordinator.get("context").messages
        calls = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        return calls, [message["tool_call_id"] for message in messages if message["role"] == "tool"]

    def with_extras(self, text, unseen):
        return Page(text, unseen)

    def wrapped_up(self, agent):
        return wrapped_up(agent)

    async def arun_from(self, agent, messages, prompt):
        agent.coordinator.get("context").messages += messages
        return await self.arun(agent, prompt, False)


harness = Amplifier("lifecycle")
