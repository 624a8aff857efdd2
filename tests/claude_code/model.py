"""A scripted model on loopback, which streams Anthropic's Messages events to the real Claude Code."""

import asyncio
import inspect
import itertools
import json
from dataclasses import dataclass

from aiohttp import web

SUB_AGENT = "SUB-TASK"
"""Begin a sub-agent's prompt with this, so that the model can tell who is asking."""
WINDOW, FULL = 100_000, 195_000
"""The tokens that Claude Code is told to keep to, and a count that makes it compact the conversation."""


@dataclass
class Reply:
    text: str = ""
    tool: str | None = None
    input: dict | None = None
    tokens: int = 100


def bash(command, **more):
    return Reply(tool="Bash", input={"command": command}, **more)


def delegate(task, **input):
    return Reply(tool="Agent", input={"description": "Look into it", "prompt": f"{SUB_AGENT} {task}", **input})


class Model:
    def __init__(self, main, sub_agent=lambda messages: Reply("It is in cart.py.")):
        """`main` yields the main agent's replies. `sub_agent` makes one from its messages. A reply may be awaitable."""
        self._main, self._sub_agent = iter(main), sub_agent
        self._ids = itertools.count(1)
        self.requests = []
        """The main agent's, each as the JSON text of its messages."""
        self.compactions = 0
        self.app = web.Application(client_max_size=1 << 26)
        self.app.router.add_post("/v1/messages", self._answer)

    def read(self, text):
        return any(text in request for request in self.requests)

    def _choose(self, request):
        messages = request["messages"]
        last = json.dumps([message for message in messages if message["role"] == "user"][-1])
        if "create a detailed summary of the conversation" in last:
            self.compactions += 1
            return Reply("<summary>The work goes on.</summary>")
        if not request.get("tools"):
            return Reply("OK")
        if SUB_AGENT in json.dumps(messages[0]):
            return self._sub_agent(messages)
        self.requests.append(json.dumps(messages))
        return next(self._main, Reply("Done."))

    async def _answer(self, http):
        request = await http.json()
        await asyncio.sleep(0.1)  # lets the daemon keep up, as any real model does
        reply, id = self._choose(request), next(self._ids)
        reply = await reply if inspect.isawaitable(reply) else reply
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
        if reply.tool:
            block = {"type": "tool_use", "id": f"toolu_{id:024}", "name": reply.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.input)}
        usage = {"input_tokens": reply.tokens, "output_tokens": 10}
        message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": request["model"], "content": []}
        events = {
            "message_start": {"message": message | {"usage": usage}},
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": "tool_use" if reply.tool else "end_turn"}, "usage": usage},
            "message_stop": {},
        }
        body = "".join(f"event: {type}\ndata: {json.dumps({'type': type} | data)}\n\n" for type, data in events.items())
        return web.Response(text=body, content_type="text/event-stream")
