"""Reads the replies of Chat Completions, Responses and Messages, as objects or dicts: their words, tokens and model."""

from collections.abc import Mapping
from typing import TypedDict

from halfhalt._values import count
from halfhalt.adapters._run import field


class Tokens(TypedDict, total=False):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int


def tokens_of(usage: object) -> Tokens:
    """As `Step.record` counts them."""
    given = field(usage, "prompt_tokens_details") or field(usage, "input_tokens_details")
    made = field(usage, "completion_tokens_details") or field(usage, "output_tokens_details")
    read, written = _first(usage, "cache_read_input_tokens"), _first(usage, "cache_creation_input_tokens")
    # Messages alone leaves the cache out of its input. Proxies copy its fields beside a total that has them.
    fresh = _first(usage, "input_tokens") + (0 if given else read + written)
    return Tokens(
        input_tokens=_first(usage, "prompt_tokens") or fresh,
        output_tokens=_first(usage, "completion_tokens", "output_tokens"),
        cached_tokens=_first(given, "cached_tokens") or read or _first(usage, "prompt_cache_hit_tokens"),
        cache_write_tokens=_first(given, "cache_write_tokens") or written,
        reasoning_tokens=_first(made, "reasoning_tokens", "thinking_tokens"),
    )


def updated(usage: Mapping[str, object], news: object) -> dict[str, object]:
    """A stream gives its usage in parts, and each count in it is a running total."""
    fields = news if isinstance(news, dict) else dict(news or ())  # type: ignore[call-overload]
    return {**usage, **{name: value for name, value in fields.items() if value}}


def served_model(asked: str | None, named: object) -> str | None:
    """The model that a reply names, if it was asked for under a name that hides it, such as a deployment's."""
    if not isinstance(named, str) or not any(map(str.isdigit, named)):  # with no version, it is a server's label
        return None
    return None if asked and (named in asked or named.startswith(asked.rpartition("/")[2])) else named


def delta_of(event: object) -> tuple[str, str]:
    """The words, and the reasoning, that an event adds to a streamed reply."""
    kind, delta = field(event, "type"), field(event, "delta")
    if kind == "response.output_text.delta":
        return delta, ""
    if kind in ("response.reasoning_text.delta", "response.reasoning_summary_text.delta"):
        return "", delta
    if kind == "content_block_delta":
        return field(delta, "text") or "", field(delta, "thinking") or ""
    for choice in field(event, "choices") or ():
        if not field(choice, "index"):
            delta = field(choice, "delta")
            thought = field(delta, "reasoning_content") or field(delta, "reasoning")
            return _text(field(delta, "content")), _text(thought)
    return "", ""


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def texts_of(reply: object) -> list[str]:
    """Its blocks of visible text."""
    if choices := field(reply, "choices"):
        return [_text(field(field(choices[0], "message"), "content"))]
    messages = [item for item in field(reply, "output") or [reply] if field(item, "type") == "message"]
    blocks = [block for message in messages for block in field(message, "content") or ()]
    return [field(block, "text") for block in blocks if field(block, "type") in ("text", "output_text")]


def _first(owner: object, *names: str) -> int:
    return next(filter(None, (count(field(owner, name)) for name in names)), 0)
