"""Reads the model's latest replies from the end of a CLI's transcript, since its hooks do not carry them.

The relay loads this for every hook, so it imports only the standard library.
"""

import contextlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterator
from typing import Any

EVENTS = ("PreToolUse", "PostToolBatch", "Stop", "SubagentStop")
"""The hooks that may be the first after a reply."""
WAIT = 0.5
"""For a reply to be written. Claude Code writes every 100 ms."""
MAX_REPLIES = 32
_TAIL = 2 * 1024 * 1024
_LOOK_EVERY = 0.01

Json = dict[str, Any]
Reading = tuple[list[Json], bool]
"""The fields of each `Reply`, oldest first, and whether that is all there is to wait for."""


def replies_for(cli: str, hook: Json, wait: float = WAIT) -> list[Json]:
    """Those of the hook's prompt, oldest first. There are none if the transcript cannot be read or understood."""
    replies: list[Json] = []
    if cli in READERS and hook.get("hook_event_name") in EVENTS:
        with contextlib.suppress(OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            find, read = READERS[cli]
            for tail in _tails(hook.get("agent_transcript_path") or find(hook), time.monotonic() + wait):
                replies, complete = read(tail.splitlines()[::-1], hook)
                if complete:
                    break
    return replies


def _tails(path: str, until: float) -> Iterator[bytes]:
    """The file's end, and again whenever it has grown."""
    # A pipe or a device must not even be opened, and a share on Windows not looked up.
    if not path.endswith(".jsonl") or path.startswith(("//", "\\\\")) or not stat.S_ISREG(os.lstat(path).st_mode):
        return
    with open(path, "rb") as file:
        read_at = None
        while read_at is None or time.monotonic() < until:
            if (size := os.fstat(file.fileno()).st_size) == read_at:
                time.sleep(_LOOK_EVERY)
                continue
            read_at = size
            file.seek(max(0, size - _TAIL))
            yield file.read(_TAIL)


def _objects(lines: list[bytes]) -> Iterator[Json]:
    for line in lines:
        with contextlib.suppress(ValueError):  # the first and the last may be cut
            if isinstance(value := json.loads(line), dict):
                yield value


def _claude_code_path(hook: Json) -> str:
    path: str = hook["transcript_path"]
    if agent := hook.get("agent_id"):
        return os.path.join(path.removesuffix(".jsonl"), "subagents", os.path.basename(f"agent-{agent}.jsonl"))
    return path


def _claude_code(lines: list[bytes], hook: Json) -> Reading:
    """The daemon runs this on a path from a request, so it gives nothing unless the caller knows what is there.

    That is the session's id, and either the id of a call or the whole text of the last reply.
    """
    wanted = {call.get("tool_use_id") for call in (hook, *hook.get("tool_calls", ()))} - {None, ""}
    answer = str(hook.get("last_assistant_message") or "").split()
    replies: dict[str, Json] = {}
    prompt = None if hook.get("agent_id") else hook.get("prompt_id")  # a sub-agent may outlive its prompt
    known = False
    for line in _objects(lines):
        if line.get("sessionId") != hook["session_id"] or (line.get("isSidechain") and not hook.get("agent_id")):
            continue
        if prompt and line.get("type") == "user" and line.get("promptId", prompt) != prompt:
            break
        message = line.get("message")
        if line.get("type") != "assistant" or not message or message.get("model") == "<synthetic>":
            continue
        if message["id"] not in replies and len(replies) == 4:  # each reply has a hook, so few are ever missed
            break
        # A message is stored block by block, and the last block has the latest counts.
        first = {"id": message["id"], "model": message.get("model"), "usage": message.get("usage") or {}, "text": ""}
        reply = replies.setdefault(message["id"], first)
        for block in reversed(message["content"]):
            known |= block.get("id") in wanted
            if block.get("type") == "text":
                reply["text"] = f"{block['text']}\n{reply['text']}".rstrip()
        known |= not wanted and len(replies) == 1 and bool(answer) and reply["text"].split() == answer
    return list(replies.values())[::-1] if known else [], known or not (wanted or answer)


def _codex(lines: list[bytes], hook: Json) -> Reading:
    """A reply is the model's items up to a record of usage. Its calls' results may come on either side of that."""
    items: list[Json] = []
    whole, records = False, 0
    for line in _objects(lines):
        item = {"type": line.get("type"), **line.get("payload", {})}
        records += item["type"] == "token_usage_record"
        if (whole := item["type"] == "task_started") or records > MAX_REPLIES:
            break
        if line.get("type") in ("response_item", "token_usage_record"):
            items.append({"at": line.get("timestamp"), **item})
    replies: list[Json] = []
    unanswered: dict[str, Json] = {}
    for item in reversed(items):
        kind = item["type"]
        if kind.endswith("_output") and (asker := unanswered.pop(item.get("call_id", ""), None)):
            asker["result"] = _text(item.get("output"))
        if not (kind == "token_usage_record" or kind.endswith("_call") or item.get("role") == "assistant"):
            continue
        if not replies or "usage" in replies[-1]:
            replies.append({"id": f"{item['at']} {item.get('id') or item.get('call_id')}", "text": ""})
        reply = replies[-1]
        if kind == "token_usage_record":
            reply.update(model=item.get("model"), usage=item.get("usage") or {})
        elif kind == "message":
            reply["text"] = f"{reply['text']}\n{_text(item.get('content'))}".strip()
        elif "call_id" in item:
            unanswered[item["call_id"]], reply["calls"] = reply, True
    last = replies[-1] if replies else {}
    is_current = last in unanswered.values() if "tool_use_id" in hook else "calls" not in last
    return replies if whole or len(replies) < 2 else replies[1:], is_current and "usage" in last


def _text(content: Any) -> str:
    return "\n".join(part.get("text", "") for part in content) if isinstance(content, list) else str(content or "")


READERS: dict[str, tuple[Callable[[Json], str], Callable[[list[bytes], Json], Reading]]] = {
    "claude-code": (_claude_code_path, _claude_code),
    "codex": (lambda hook: hook["transcript_path"], _codex),
}
