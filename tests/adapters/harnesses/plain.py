"""The reference: an agent loop written by hand on the Python API."""

import asyncio
from types import SimpleNamespace

from halfhalt.adapters import Attachment, nudge_text
from halfhalt.driver import Refused, refusal_text, swallowing
from tests.adapters.harness import INPUT_TOKENS, OUTPUT_TOKENS, Harness, Message


class Plain(Harness):
    modes = ("sync", "async")

    def build(self, model, tools, approve=(), **options):
        tools = {tool.__name__: tool for tool in tools}
        return SimpleNamespace(model=model, tools=tools, approve=approve, attachment=Attachment("plain", **options))

    def run(self, agent, prompt, stream):
        history = [Message("user", prompt)]
        with agent.attachment.execution(prompt=prompt) as run:
            while True:
                with run.step("scripted") as step:
                    reply = _note(step, agent.model.reply(_request(history, step)))
                if not reply.calls:
                    return _finish(run, reply)
                history.append(Message("assistant", reply.text))
                history += [Message("tool", str(_call(agent, run, call))) for call in reply.calls]

    async def arun(self, agent, prompt, stream):
        history = [Message("user", prompt)]
        async with agent.attachment.execution(prompt=prompt) as run:
            while True:
                async with run.step("scripted") as step:
                    reply = _note(step, await agent.model.areply(_request(history, step)))
                if not reply.calls:
                    return _finish(run, reply)
                history.append(Message("assistant", reply.text))
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(_acall(agent, run, call)) for call in reply.calls]
                history += [Message("tool", str(task.result())) for task in tasks]


def _request(history, step):
    return [*history, Message("user", nudge_text(step))] if step.nudges else history


def _note(step, reply):
    with swallowing("reading a reply"):
        step.record(reply.text, input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
    return reply


def _finish(run, reply):
    with swallowing("reading the answer"):
        run.record(reply.text)
    return reply.text


def _prepare(agent, run, asked):
    tool = agent.tools.get(asked.name)
    call = agent.attachment.tool_call(run, asked.name, asked.args, asked.id, tool)
    if tool is None:
        call.report("no such tool", error=True)
    elif asked.name in agent.approve:
        with run.waiting(asked.name):
            pass
    return tool, call


def _result(call, result):
    with swallowing("reading a result"):
        call.record(result)
    return result


def _call(agent, run, asked):
    tool, call = _prepare(agent, run, asked)
    if tool is None:
        return "no such tool"
    try:
        with call:
            return _result(call, tool(**asked.args))
    except Exception as error:
        return refusal_text(error) if isinstance(error, Refused) else repr(error)


async def _acall(agent, run, asked):
    tool, call = _prepare(agent, run, asked)
    if tool is None:
        return "no such tool"
    try:
        async with call:
            if asyncio.iscoroutinefunction(tool):
                return _result(call, await tool(**asked.args))
            return _result(call, await asyncio.to_thread(tool, **asked.args))
    except Exception as error:
        return refusal_text(error) if isinstance(error, Refused) else repr(error)


harness = Plain()
