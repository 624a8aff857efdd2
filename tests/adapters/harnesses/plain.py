"""The reference: a tiny framework, an adapter for it made of public names alone, and its harness."""

import asyncio
import inspect
from contextlib import closing, contextmanager

from halfhalt import ReplyInterrupted
from halfhalt.adapters import CANCELLED_TEXT, AgentRun, AgentStep, Tokens, attach_to, attachment_of, nudge_text
from halfhalt.driver import TOLD_TO_THE_MODEL, current_scope, refusal_text, swallowing
from halfhalt.testing import conformance
from halfhalt.testing.conformance import ABILITIES, Harness, Message

USAGE = Tokens(
    input_tokens=conformance.INPUT_TOKENS,
    output_tokens=conformance.OUTPUT_TOKENS,
    cached_tokens=conformance.CACHED_TOKENS,
    cache_write_tokens=conformance.CACHE_WRITE_TOKENS,
    reasoning_tokens=conformance.REASONING_TOKENS,
)


class Agent:
    """The framework, which knows nothing of halfhalt."""

    def __init__(self, model, tools, approve):
        self.model, self.tools, self.approve = model, {tool.__name__: tool for tool in tools}, approve
        self.person = lambda: asyncio.sleep(0)
        self.calls, self.results, self.history = [], {}, []

    async def run(self, prompt, earlier=()):
        history = self.history = [*earlier, Message("user", prompt)]
        while (reply := await self.ask_model(history)).calls:
            self.calls += [call.id for call in reply.calls]
            history.append(Message("assistant", reply.text))
            for call in reply.calls:
                if call.name in self.approve:
                    await self.ask_person(call)
                try:
                    self.results[call.id] = await self.call_tool(call)
                except Exception as error:
                    self.results[call.id] = repr(error)
                history.append(Message("tool", self.results[call.id]))
        return reply.text

    async def ask_model(self, history, may_call=True):
        reply = await self.model.areply(history, may_call)
        with closing(reply.stream()) as stream:
            reply.text = "".join([await self.show(piece) for piece in stream])
        return reply

    async def show(self, piece):
        return piece

    async def ask_person(self, call):
        await self.person()

    async def call_tool(self, call):
        tool = self.tools[call.name]
        return await (tool(**call.args) if inspect.iscoroutinefunction(tool) else asyncio.to_thread(tool, **call.args))


class Run(AgentRun):
    """A class of its own, so that `here` finds only this adapter's runs."""


async def _run(original, agent, prompt, earlier=()):
    if (attachment := attachment_of(agent, "plain")) is None:
        return await original(prompt, earlier)
    run = attachment.execution(Run, prompt=prompt)
    run.keep(lambda: agent.history + [Message("tool", CANCELLED_TEXT) for id in agent.calls if id not in agent.results])
    with _tidying(run, agent):
        async with run:
            answer = await original(prompt, earlier)
            with swallowing("reading the answer"):
                run.record(answer)
                agent.wrapped_up = run.wrapped_up
            return answer


@contextmanager
def _tidying(run, agent):
    try:
        yield
    finally:
        for id in agent.calls if run.cancelled else ():
            agent.results.setdefault(id, CANCELLED_TEXT)


async def _ask_model(original, agent, history, cuts=0):
    if (run := Run.here()) is None:
        return await original(history)
    try:
        async with AgentStep(run, "scripted", cuts=cuts) as step:
            request = [*history, Message("user", nudge_text(step))] if step.nudges else history
            reply = await original(request, may_call=not step.final)
            with swallowing("reading a reply"):
                step.read([reply.text], USAGE)
            return reply
    except ReplyInterrupted:
        if not step.may_ask_again:
            raise
    return await _ask_model(original, agent, history, cuts + 1)


async def _show(original, agent, piece):
    if isinstance(step := current_scope(), AgentStep):
        await step.achunk(piece)
    return await original(piece)


async def _ask_person(original, agent, asked):
    if (run := Run.here()) is None:
        return await original(asked)
    run.wait_for_person()
    try:
        return await original(asked)
    finally:
        run.go_on()


async def _call_tool(original, agent, asked):
    if (run := Run.here()) is None:
        return await original(asked)
    try:
        async with run.claim(asked.id, asked.name, asked.args, agent.tools.get(asked.name)) as call:
            result = await original(asked)
            with swallowing("reading a result"):
                call.record(result)
            return result
    except TOLD_TO_THE_MODEL as refusal:
        return refusal_text(refusal)


SEAMS = {
    f"{__name__}.Agent.run": _run,
    f"{__name__}.Agent.ask_model": _ask_model,
    f"{__name__}.Agent.show": _show,
    f"{__name__}.Agent.ask_person": _ask_person,
    f"{__name__}.Agent.call_tool": _call_tool,
}


def attach(agent, **options):
    return attach_to(agent, "plain", options, SEAMS)


class Plain(Harness):
    modes = ("async",)
    seams, attach, can = SEAMS, staticmethod(attach), ABILITIES

    def build(self, model, tools, approve=(), remember=False):
        return Agent(model, tools, approve)

    async def arun(self, agent, prompt, stream):
        return await agent.run(prompt)

    async def arun_approved(self, agent, prompt, stream, ask):
        agent.person = ask
        return await agent.run(prompt)

    async def stored(self, agent):
        return agent.calls, list(agent.results)

    def with_extras(self, text, unseen):
        return text

    def wrapped_up(self, agent):
        return agent.wrapped_up

    async def arun_from(self, agent, messages, prompt):
        return await agent.run(prompt, messages)


harness = Plain()
