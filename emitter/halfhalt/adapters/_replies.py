"""Reads the replies of Chat Completions, Responses and Messages, as objects or dicts: their words, tokens and model."""

from collections.abc import Mapping
from typing import TypedDict

from halfhalt._values import count
from halfhalt.adapters._run import field

_CACHED = ("cached_input_tokens", "prompt_cache_hit_tokens", "cachedContentTokenCount", "cachedInputTokens")


class Tokens(TypedDict, total=False):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int


def tokens_of(usage: object) -> Tokens:
    """As `Step.record` counts them. It also reads the usage of Gemini, Bedrock, Codex and the AI SDK."""
    given = _details(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    made = _details(usage, "completion_tokens_details", "output_tokens_details", "output_token_details")
    read = _first(usage, "cache_read_input_tokens", "cacheReadInputTokens")
    written = _first(usage, "cache_creation_input_tokens", "cacheWriteInputTokens")
    # Messages and Bedrock leave the cache out of their input. Proxies copy those fields beside a total that has them.
    apart = 0 if given else read + written
    thoughts = _first(usage, "thoughtsTokenCount")  # Gemini leaves these out of its output
    return Tokens(
        input_tokens=_first(usage, "prompt_tokens", "promptTokenCount")
        or _first(usage, "input_tokens", "inputTokens") + apart,
        output_tokens=_first(usage, "completion_tokens", "output_tokens", "candidatesTokenCount", "outputTokens")
        + thoughts,
        cached_tokens=_first(given, "cached_tokens", "cache_read") or read or _first(usage, *_CACHED),
        cache_write_tokens=_first(given, "cache_write_tokens", "cache_creation")
        or written
        or _first(usage, "cache_write_input_tokens"),
        reasoning_tokens=_first(made, "reasoning_tokens", "thinking_tokens", "reasoning")
        or thoughts
        or _first(usage, "reasoning_output_tokens", "reasoningTokens"),
    )


def _details(usage: object, *names: str) -> object:
    return next(filter(None, (field(usage, name) for name in names)), None)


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
