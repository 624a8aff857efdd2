"""The three APIs that the gateway reads, and how it speaks in each."""

from dataclasses import dataclass
from typing import Any

from halfhalt_processor.ingress.gateway.history import History, Item, Json, dump
from halfhalt_processor.ingress.gateway.replies import ChatReader, MessagesReader, Reader, ResponsesReader, event


@dataclass(frozen=True)
class Api:
    path: str
    key: str
    """The field of a request that has its messages."""
    reader: type[Reader]

    def with_notes(self, history: History, notes: dict[int, str], final: bool) -> bytes:
        """The request with a note after each of some messages, and with tool use off if it is the final one."""
        items: list[Json] = list(history.items)
        for index in sorted(notes, reverse=True):
            if index < 0:
                items.insert(0, dump({"role": "user", "content": notes[index]}))
            elif self is MESSAGES and history.item(index).get("role") == "user":  # whose roles should alternate
                items[index] = dump(_with_text(history.item(index), notes[index]))
            else:
                items.insert(index + 1, dump({"role": "user", "content": notes[index]}))
        return history.rewritten(items, self._tools_off(history) if final and history.offers_tools else {})

    def _tools_off(self, history: History) -> dict[str, Any]:
        """The tools stay listed, since they are the first thing in a prompt's cache."""
        if "functions" in history.fields:
            return {"function_call": "none"}
        return {"tool_choice": {"type": "none"} if self is MESSAGES else "none"}

    def error(self, status: int, code: str, message: str) -> Item:
        if self is MESSAGES:
            kind = "invalid_request_error" if status < 500 else "api_error"
            return {"type": "error", "error": {"type": kind, "message": message}}
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_event(self, status: int, code: str, message: str) -> bytes:
        error = self.error(status, code, message)
        if self is RESPONSES:  # clients look for it in either place
            error |= error["error"] | {"type": "error", "sequence_number": 0}
        return event(error)


CHAT = Api("/chat/completions", "messages", ChatReader)
RESPONSES = Api("/responses", "input", ResponsesReader)
MESSAGES = Api("/messages", "messages", MessagesReader)


def api_of(path: str) -> Api | None:
    path = path.rstrip("/")
    if "/threads/" in path:  # the Assistants API has messages too
        return None
    return next((api for api in (CHAT, RESPONSES, MESSAGES) if path.endswith(api.path)), None)


def _with_text(message: Item, text: str) -> Item:
    content = message.get("content")
    blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
    return message | {"content": [*blocks, {"type": "text", "text": text}]}
