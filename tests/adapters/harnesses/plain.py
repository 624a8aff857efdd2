"""The reference: a tiny framework, an adapter for it made of public names alone, and its harness."""

import asyncio
import inspect
from contextlib import contextmanager

from halfhalt.adapters import CANCELLED_TEXT, AgentRun, attach_to, attachment_of, nudge_text
from halfhalt.driver import TOLD_TO_THE_MODEL, refusal_text, swallowing
from halfhalt.testing.conformance import INPUT_TOKENS, OUTPUT_TOKENS, Harness, Message


class Agent:
    """The framework, which knows nothing of halfhalt."""

    def __init__(self, model, tools, approve):
        self.model, self.tools, self.approve = model, {tool.__name__: tool for tool in tools}, approve
        self.person = lambda: asyncio.sleep(0)
        self.calls, self.results = [], {}

    async def run(self, prompt):
        history = [Message("user", prompt)]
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

    async def ask_model(self, history):
        return await self.model.areply(history)

    async def ask_person(self, call):
        await self.person()

    async def call_tool(self, call):
        tool = self.tools[call.name]
        return await (tool(**call.args) if inspect.iscoroutinefunction(tool) else asyncio.to_thread(tool, **call.args))


class Run(AgentRun):
    """A class of its own, so that `here` finds only this adapter's runs."""


async def _run(original, agent, prompt):
    if (attachment := attachment_of(agent, "plain")) is None:
        return await original(prompt)
    run = attachment.execution(Run, prompt=prompt)
    with _tidying(run, agent):
        async with run:
            answer = await original(prompt)
            with swallowing("reading the answer"):
                run.record(answer)
            return answer


@contextmanager
def _tidying(run, agent):
    try:
        yield
    finally:
        for id in agent.calls if run.cancelled else ():
            agent.results.setdefault(id, CANCELLED_TEXT)


async def _ask_model(original, agent, history):
    if (run := Run.here()) is None:
        return await original(history)
    async with run.step("scripted") as step:
        reply = await original([*history, Message("user", nudge_text(step))] if step.nudges else history)
        with swallowing("reading a reply"):
            step.record(reply.text, input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
        return reply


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
    f"{__name__}.Agent.ask_person": _ask_person,
    f"{__name__}.Agent.call_tool": _call_tool,
}


def attach(agent, **options):
    return attach_to(agent, "plain", options, SEAMS)


class Plain(Harness):
    modes = ("async",)
    seams, attach = SEAMS, staticmethod(attach)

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


harness = Plain()
