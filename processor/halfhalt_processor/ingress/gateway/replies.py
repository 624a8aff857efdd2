"""Puts a reply together from its bytes, streamed or not, and can end a stream early in its provider's own way."""

import re
from typing import Any

from halfhalt_processor.ingress.gateway.history import Item, Reply, dump, parse
from halfhalt_processor.replay.formats import shapes
from halfhalt_processor.replay.formats.fields import first, table, text_of, word

MAX_REPLY = 8 << 20
"""Bytes of a reply that is not streamed, or of one event; and characters of a stream's text and arguments."""

_DATA = re.compile(rb"^data: ?(.*)", re.MULTILINE)


class UpstreamError(Exception):
    """The driver classes it by its message, `status_code` and `headers`."""

    def __init__(self, message: str, status_code: int | None = None, headers: Any = None) -> None:
        super().__init__(message)
        self.status_code, self.headers = status_code, headers


def event(data: Item) -> bytes:
    name = b"event: %s\n" % data["type"].encode() if "type" in data else b""
    return b"%sdata: %s\n\n" % (name, dump(data))


class Reader:
    """Its methods raise ValueError on what is no reply."""

    def __init__(self) -> None:
        self.usage: Item = {}
        self.error: UpstreamError | None = None
        self.complete = False
        """The model has finished."""
        self.over = False
        """Nothing more is to come, not even the count of tokens."""
        self.pending = b""
        """The beginning of an event."""
        self._size = 0

    def feed(self, data: bytes) -> str:
        """Take bytes of a stream. Returns the text that they add."""
        data = self.pending + data
        end = max(data.rfind(b"\n\n") + 2, data.rfind(b"\n\r\n") + 3)
        if end <= 2 and not data.startswith(b"\n\n"):
            end = 0
        self.pending, text = data[end:], ""
        for line in _DATA.findall(data, 0, end):
            if line.startswith(b"{"):
                text += self._take(parse(line))
            elif line.startswith(b"[DONE]"):
                self.complete = self.over = True
        if max(self._size, len(self.pending)) > MAX_REPLY:
            raise ValueError(f"it has more than {MAX_REPLY >> 20} MiB")
        return text

    def _take(self, data: Item) -> str:
        if data.get("error") or data.get("type") == "error":
            self._fail(data.get("error") or data)
            return ""
        return self._event(data)

    def read_whole(self, body: bytes) -> None:
        whole = table(parse(body))
        if whole.get("error"):
            self._fail(whole["error"])
        else:
            self._whole(whole)
            self.complete = self.over = True

    def _fail(self, error: Any) -> None:
        kind, code = word(table(error), "type"), word(table(error), "code")
        message = f"{kind} {code} {word(table(error), 'message') or error}".strip()[:2000]
        self.error, self.over = UpstreamError(message, int(code) if code.isdecimal() else None), True

    def _add(self, parts: list[str], content: Any) -> str:
        text = text_of(content)
        parts.append(text)
        self._size += len(text) + 8
        return text

    def _event(self, data: Item) -> str:
        raise NotImplementedError

    def _whole(self, whole: Item) -> None:
        raise NotImplementedError

    def reply(self) -> Reply:
        """As far as it has come."""
        raise NotImplementedError

    def ending(self) -> bytes:
        """The events that end the stream now, as they would have when the reply ran out of tokens."""
        raise NotImplementedError


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._last: Item = {}
        self._message: Item | None = None
        self._text: list[str] = []
        self._calls: list[tuple[Item, list[str]]] = []
        self._by_index: dict[Any, tuple[Item, list[str]]] = {}

    def _event(self, data: Item) -> str:
        self._last, self.usage, text = data, data.get("usage") or self.usage, ""
        for choice in data.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            if content := delta.get("content") or delta.get("refusal"):
                text = self._add(self._text, content)
            elif isinstance(thought := first(delta, "reasoning_content", "reasoning"), str):
                text = thought  # where open models most often fall into repeating themselves
            if function := delta.get("function_call"):
                self._add_call({"function": function})
            for call in delta.get("tool_calls") or ():
                self._add_call(call)
            self.complete |= bool(choice.get("finish_reason"))
        return "" if self._calls else text  # a cut would leave half a call

    def _add_call(self, call: Item) -> None:
        function, id = table(first(call, "function", "custom")), word(call, "id")
        known = self._by_index.get(call.get("index"))
        if not known or (id and id != known[0]["id"] and function.get("name")):  # some servers give all one index
            known = self._by_index[call.get("index")] = {"id": id, "name": ""}, []
            self._calls.append(known)
        known[0]["name"] = known[0]["name"] or word(function, "name")
        self._add(known[1], first(function, "arguments", "input"))

    def _whole(self, whole: Item) -> None:
        match whole:
            case {"choices": [{"message": dict(message)}, *_]}:
                self._message, self.usage = message, table(whole.get("usage"))
            case _:
                raise ValueError("it has no `choices`")

    def reply(self) -> Reply:
        calls = [call | {"arguments": "".join(parts)} for call, parts in self._calls]
        return Reply.of(
            [{"role": "assistant"} | (self._message or {"content": "".join(self._text), "tool_calls": calls})]
        )

    def ending(self) -> bytes:
        head = {name: self._last[name] for name in ("id", "object", "created", "model") if name in self._last}
        return event(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]}) + b"data: [DONE]\n\n"


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[Any, tuple[Item, list[str]]] = {}
        self._open: Any = None

    def _event(self, data: Item) -> str:
        kind = data.get("type")
        if kind == "content_block_delta":
            delta, block = data.get("delta") or {}, self._blocks.get(data.get("index"))
            if block and "text" in delta:  # not thoughts: a cut would leave them without their signature
                return self._add(block[1], delta["text"])
            if block and "partial_json" in delta:
                self._add(block[1], delta["partial_json"])
        elif kind == "content_block_start":
            self._open, self._size = data.get("index"), self._size + len(dump(data))
            self._blocks[self._open] = table(data.get("content_block")), []
        elif kind == "content_block_stop":
            self._open = None
        elif kind in ("message_start", "message_delta"):
            usage = table(table(data.get("message", data)).get("usage"))
            self.usage |= {name: count for name, count in usage.items() if count}
            self.complete = kind == "message_delta"
        elif kind == "message_stop":
            self.complete = self.over = True
        return ""

    def _whole(self, whole: Item) -> None:
        if not isinstance(whole.get("content"), list):
            raise ValueError("it has no `content`")
        self._blocks = {index: (block, []) for index, block in enumerate(shapes.blocks_of(whole))}
        self.usage = table(whole.get("usage"))

    def reply(self) -> Reply:
        content = [
            block | {"text" if block.get("type") == "text" else "input": given} if (given := "".join(parts)) else block
            for block, parts in self._blocks.values()
        ]
        return Reply.of([{"role": "assistant", "content": content}])

    def ending(self) -> bytes:
        stop = {"stop_reason": "max_tokens", "stop_sequence": None}
        events: list[Item] = [] if self._open is None else [{"type": "content_block_stop", "index": self._open}]
        events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 0} | self.usage})
        return b"".join(map(event, [*events, {"type": "message_stop"}]))


class ResponsesReader(Reader):
    _ENDS = ("response.completed", "response.incomplete", "response.failed")

    def __init__(self) -> None:
        super().__init__()
        self._response: Item = {}
        self._output: list[Item] = []
        self._text: list[str] = []
        """Of the item that is open."""
        self._delta: Item = {}

    def _event(self, data: Item) -> str:
        kind = data.get("type")
        if kind == "response.output_text.delta":
            self._delta = data
            return self._add(self._text, data.get("delta"))
        if kind == "response.output_item.done":
            self._output.append(table(data.get("item")))
            self._text, self._size = [], self._size + len(dump(data))
        elif kind == "response.created":
            # The rest repeats the request, tools and all.
            response = table(data.get("response"))
            self._response = {name: response.get(name) for name in ("id", "object", "created_at", "model")}
        elif kind in self._ENDS:
            response = table(data.get("response"))
            if kind == "response.failed":
                self._fail(response.get("error"))
            else:
                self._whole(response | {"output": response.get("output") or self._output})
                self.complete = self.over = True
        return ""

    def _whole(self, whole: Item) -> None:
        if not isinstance(output := whole.get("output"), list):
            raise ValueError("it has no `output`")
        self._response, self.usage = {"id": whole.get("id")}, table(whole.get("usage"))
        is_later = whole.get("status") in ("queued", "in_progress")  # in the background
        self._output, self._text = [{"type": "later"}] if is_later else list(map(table, output)), []

    def _open_items(self) -> list[Item]:
        part = {"type": "output_text", "text": "".join(self._text), "annotations": []}
        item = {"type": "message", "id": self._delta.get("item_id"), "role": "assistant", "status": "incomplete"}
        return [item | {"content": [part]}] if self._text else []

    def reply(self) -> Reply:
        reply = Reply.of(self._output + self._open_items())
        reply.references += filter(None, [word(self._response, "id")])
        return reply

    def ending(self) -> bytes:
        place = {name: self._delta.get(name, 0) for name in ("item_id", "output_index", "content_index")}
        events: list[Item] = []
        for item in self._open_items():
            events += [
                {"type": "response.output_text.done", **place, "text": item["content"][0]["text"], "logprobs": []},
                {"type": "response.content_part.done", **place, "part": item["content"][0]},
                {"type": "response.output_item.done", "output_index": place["output_index"], "item": item},
            ]
        response = self._response | {
            "status": "incomplete",
            "incomplete_details": {"reason": "max_output_tokens"},
            "output": self._output + self._open_items(),
            "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0},
        }
        events.append({"type": "response.incomplete", "response": response})
        after = self._delta.get("sequence_number") or 0
        return b"".join(event(one | {"sequence_number": after + n}) for n, one in enumerate(events, 1))
