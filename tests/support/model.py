"""A scripted model on loopback, which speaks Chat Completions, Responses and Messages, streamed or not."""

import asyncio
import inspect
import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from aiohttp import web

PATHS = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}


@dataclass
class Call:
    name: str
    args: dict | str
    """A string is the input of a custom tool of the Responses API."""
    id: str | None = None
    namespace: str | None = None


@dataclass
class Reply:
    text: str | Iterable[str] = ""
    """If it is no string, these are the chunks, and there may be no end of them."""
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""
    input_tokens: int = 100
    """With those read from and written to the cache, as output includes reasoning."""
    output_tokens: int = 10
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    silent_after: int | None = None
    """The number of events after which a stream sends no more."""
    pace: float = 0.0
    """Seconds between events."""


@dataclass
class Request:
    api: str
    path: str
    headers: dict
    body: bytes
    json: dict
    sent: bytes = b""
    """The reply's bytes so far."""
    reply: dict = field(default_factory=dict)
    """The whole of it, streamed or not."""
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set if the client went away before the reply's end."""

    @property
    def items(self):
        items = self.json.get("messages") or self.json.get("input") or []
        return [{"role": "user", "content": items}] if isinstance(items, str) else items

    @property
    def may_call(self):
        offered = self.json.get("tools") or any(item.get("tools") for item in self.items)
        return bool(offered) and self.json.get("tool_choice") not in ("none", {"type": "none"})


class Model:
    def __init__(self, script, delay=0.0, routes=()):
        """`script` is an iterable of replies, or a function from a `Request` to one.

        A reply may be awaitable, or an aiohttp response. `delay` lets a daemon keep up, as any real model does.
        """
        if not callable(script):
            replies = iter(script)
            script = lambda _: next(replies, Reply("Done."))  # noqa: E731
        self._script, self._delay, self._ids = script, delay, itertools.count(1)
        self.requests = []
        self.app = web.Application(client_max_size=1 << 28)
        self.app.add_routes(routes)
        for path in PATHS:
            self.app.router.add_post("/{prefix:.*}" + path[1:], self._answer)

    def read(self, text):
        return any(text.encode() in request.body for request in self.requests)

    async def _answer(self, http):
        api, body = next(api for path, api in PATHS.items() if http.path.endswith(path)), await http.read()
        request = Request(api, http.raw_path, http.headers, body, json.loads(body))
        self.requests.append(request)
        try:
            await asyncio.sleep(self._delay)
            reply = self._script(request)
            reply = await reply if inspect.isawaitable(reply) else reply
            return await self._send(http, request, reply) if isinstance(reply, Reply) else reply
        except (asyncio.CancelledError, ConnectionError):
            request.closed.set()
            raise

    async def _send(self, http, request, reply):
        id, whole = f"{next(self._ids):024}", request.reply
        events = _EVENTS[request.api](reply, request.json, id, whole)
        if not request.json.get("stream"):
            list(events)
            request.sent = json.dumps(whole).encode()
            return web.Response(body=request.sent, content_type="application/json")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        for number, event in enumerate(events):
            if number == reply.silent_after:
                await asyncio.Event().wait()
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            request.sent += data
            await response.write(data)
            await asyncio.sleep(reply.pace)
        return response


def _chunks(reply):
    return ([reply.text] if reply.text else []) if isinstance(reply.text, str) else reply.text


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(reply, request, id, whole):
    head = {"id": f"chatcmpl-{id}", "created": 1, "model": request.get("model")}

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return head | {"object": "chat.completion.chunk", "choices": [choice]}

    text, calls, finish = "", [], "tool_calls" if reply.calls else "stop"
    yield chunk({"role": "assistant", "content": ""})
    if reply.thinking:
        yield chunk({"reasoning_content": reply.thinking})
    for piece in _chunks(reply):
        text += piece
        yield chunk({"content": piece})
    for index, call in enumerate(reply.calls):
        function = {"name": call.name, "arguments": json.dumps(call.args)}
        calls.append(
            {"id": f"call_{id}{index}" if call.id is None else call.id, "type": "function", "function": function}
        )
        yield chunk({"tool_calls": [calls[-1] | {"index": index, "function": function | {"arguments": ""}}]})
        for half in _halves(function["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    yield chunk({}, finish)
    usage = {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
    if request.get("stream_options", {}).get("include_usage"):
        yield chunk({}) | {"choices": [], "usage": usage}
    yield "[DONE]"
    message = {"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole |= head | {"object": "chat.completion", "choices": [choice], "usage": usage}


def _responses(reply, request, id, whole):
    numbers, output = itertools.count(), []

    def event(type, **fields):
        return {"type": f"response.{type}", "sequence_number": next(numbers), **fields}

    def added(item):
        return event("output_item.added", output_index=len(output), item=item)

    def done(item):
        output.append(item)
        return event("output_item.done", output_index=len(output) - 1, item=item)

    whole |= {"id": f"resp_{id}", "object": "response", "created_at": 1, "model": request.get("model"), "output": []}
    yield event("created", response=whole | {"status": "in_progress"})
    if reply.thinking:
        item = {"type": "reasoning", "id": f"rs_{id}", "summary": [], "encrypted_content": f"signature-{id}"}
        yield added(item)
        yield done(item | {"summary": [{"type": "summary_text", "text": reply.thinking}]})
    if chunks := _chunks(reply):
        item = {"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "in_progress", "content": []}
        place = {"item_id": item["id"], "output_index": len(output), "content_index": 0}
        part = {"type": "output_text", "text": "", "annotations": []}
        yield added(item)
        yield event("content_part.added", **place, part=dict(part))
        for piece in chunks:
            part["text"] += piece
            yield event("output_text.delta", **place, delta=piece, logprobs=[])
        yield event("output_text.done", **place, text=part["text"], logprobs=[])
        yield event("content_part.done", **place, part=part)
        yield done(item | {"status": "completed", "content": [part]})
    for index, call in enumerate(reply.calls):
        call_id = f"call_{id}{index}" if call.id is None else call.id
        item = {"id": f"fc_{id}{index}", "call_id": call_id, "name": call.name, "status": "completed"}
        item |= {"namespace": call.namespace} if call.namespace else {}
        if isinstance(call.args, str):
            yield added(item | {"type": "custom_tool_call", "input": ""})
            yield done(item | {"type": "custom_tool_call", "input": call.args})
            continue
        yield added(item | {"type": "function_call", "arguments": ""})
        for half in _halves(json.dumps(call.args)):
            yield event("function_call_arguments.delta", item_id=item["id"], output_index=len(output), delta=half)
        yield done(item | {"type": "function_call", "arguments": json.dumps(call.args)})
    usage = {
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "input_tokens_details": {"cached_tokens": reply.cached_tokens},
        "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
    whole |= {"status": "completed", "output": output, "usage": usage}
    yield event("completed", response=whole)


def _messages(reply, request, id, whole):
    content = []

    def block(start, deltas, end):
        yield {"type": "content_block_start", "index": len(content), "content_block": start}
        for type, name, value in deltas:
            if name == "text":
                end["text"] += value
            yield {"type": "content_block_delta", "index": len(content), "delta": {"type": type, name: value}}
        yield {"type": "content_block_stop", "index": len(content)}
        content.append(start | end)

    usage = {
        "input_tokens": reply.input_tokens - reply.cached_tokens - reply.cache_write_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "cache_creation_input_tokens": reply.cache_write_tokens,
        "output_tokens": reply.output_tokens,
    }
    whole |= {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": request.get("model"), "content": []}
    yield {"type": "message_start", "message": whole | {"usage": usage | {"output_tokens": 1}}}
    if reply.thinking:
        thought = {"thinking": reply.thinking, "signature": f"signature-{id}"}
        deltas = [(f"{name}_delta", name, value) for name, value in thought.items()]
        yield from block({"type": "thinking", "thinking": "", "signature": ""}, deltas, thought)
    if chunks := _chunks(reply):
        yield from block({"type": "text", "text": ""}, (("text_delta", "text", one) for one in chunks), {"text": ""})
    for index, call in enumerate(reply.calls):
        start = {"type": "tool_use", "id": f"toolu_{id}{index}" if call.id is None else call.id, "name": call.name}
        deltas = [("input_json_delta", "partial_json", half) for half in _halves(json.dumps(call.args))]
        yield from block(start | {"input": {}}, deltas, {"input": call.args})
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": reply.output_tokens}}
    yield {"type": "message_stop"}
    whole |= stop | {"content": content, "usage": usage}


_EVENTS = {"chat": _chat, "responses": _responses, "messages": _messages}
