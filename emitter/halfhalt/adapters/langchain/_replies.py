"""Reads a chat model's messages."""

from typing import Any

from halfhalt.adapters import Tokens, field


def texts_of(reply: Any, streamed: bool) -> list[str]:
    blocks = reply.content if isinstance(reply.content, list) else []
    if not blocks or (streamed and any(field(block, "index") is None for block in blocks)):  # pieces of one block
        return [str(reply.text)]
    return [block if isinstance(block, str) else block.get("text") for block in blocks if _is_text(block)]


def delta_of(chunk: Any) -> str:
    """Its words and its reasoning."""
    pieces = [chunk.additional_kwargs.get("reasoning_content")]
    for block in chunk.content if isinstance(chunk.content, list) else [chunk.content]:
        if _is_text(block):
            pieces.append(block if isinstance(block, str) else block.get("text"))
        else:
            pieces += [block.get("thinking"), block.get("reasoning"), field(block.get("reasoning_content"), "text")]
            pieces += [field(part, "text") for part in block.get("summary") or ()]
    return "".join(piece for piece in pieces if isinstance(piece, str))


def is_only_text(chunk: Any) -> bool:
    blocks = chunk.content if isinstance(chunk.content, list) else []
    return not chunk.tool_call_chunks and all(map(_is_text, blocks))


def tokens_of(reply: Any) -> Tokens:
    usage = reply.usage_metadata or {}
    details = (usage.get("input_token_details") or {}) | (usage.get("output_token_details") or {})

    def total(*endings: str) -> int:  # a service tier goes before the name
        return sum(count or 0 for name, count in details.items() if name.endswith(endings))

    return Tokens(
        input_tokens=usage.get("input_tokens", 0),
        output_tokens=usage.get("output_tokens", 0),
        cached_tokens=total("cache_read"),
        cache_write_tokens=total("cache_creation") or total("5m_input_tokens", "1h_input_tokens"),
        reasoning_tokens=total("reasoning"),
    )


def _is_text(block: object) -> bool:
    return isinstance(block, str) or field(block, "type") == "text"
