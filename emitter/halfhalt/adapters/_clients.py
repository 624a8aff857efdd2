"""Sees the requests that the openai and anthropic packages make inside a step, and google-genai's streams.

Frameworks drop some of a reply's usage, do not ask a stream for it, and leave a stream that nobody reads to the
garbage collector. So this serves every adapter's steps, and your own steps if the client is attached.
"""

import inspect
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any

from halfhalt import Execution, Step
from halfhalt.adapters._http import is_attached
from halfhalt.adapters._patching import Seams, install, patch
from halfhalt.adapters._replies import Tokens, delta_of, served_model, texts_of, tokens_of, updated
from halfhalt.adapters._run import AgentRun, field
from halfhalt.driver import current_scope, swallowing

_TOOLS_OFF = {"/chat/completions": "none", "/responses": "none", "/messages": {"type": "none"}}
"""The tools stay in the request: some providers refuse a history with calls otherwise, and the prompt cache holds."""
_UNFORCED = (None, "auto")
_BLOCK_STARTS = ("content_block_start", "response.content_part.added")
_REQUEST = "_halfhalt_request"
_WATCHED = {"Halfhalt-Watched": "adapter"}
"""Tells a halfhalt gateway on the way that the request is already a step, so that it begins no second run."""
_PACKAGES = ("openai", "anthropic")

_gives_no_usage: set[str] = set()
"""The servers that have refused to be asked for a stream's usage."""


def watch_clients() -> None:
    """Of the packages that the process has imported."""
    for package in [name for name in list(_unwatched) if name in sys.modules]:
        install(_unwatched.get(package, {}))
        _unwatched.pop(package, None)


def is_client(client: object) -> bool:
    """Whether it is of one of the two packages."""
    return any(kind.__module__.partition(".")[0] in _PACKAGES for kind in type(client).__mro__)


class Exchange:
    """What has passed between a step and its provider."""

    def __init__(self) -> None:
        self.model: object = None
        self._usage: dict[str, object] = {}
        self._response: Any = None

    @property
    def tokens(self) -> Tokens | None:
        return tokens_of(self._usage) if self._usage else None

    def begin(self, response: Any) -> None:
        self._usage, self._response = {}, response

    def note(self, part: object) -> None:
        """A whole reply, or an event of a stream."""
        reply = field(part, "message") or field(part, "response") or part
        self.model = field(reply, "model") or self.model
        if usage := field(reply, "usage"):
            self._usage = updated(self._usage, usage)

    def close(self) -> None:
        """Hang up, so that the provider stops."""
        with swallowing("closing a stream"):
            if self._is_open:
                self._response.close()

    async def aclose(self) -> None:
        with swallowing("closing a stream"):
            if self._is_open:
                is_async = hasattr(field(self._response, "stream"), "aclose")
                await self._response.aclose() if is_async else self._response.close()

    @property
    def _is_open(self) -> bool:
        """A response of aiohttp or requests does not say, and may be closed twice."""
        return hasattr(self._response, "close") and not field(self._response, "is_closed")


class ClientStep(Step):
    """A step whose maker reads the reply, and may use what the client has seen."""

    leaves_tools_to_client = False
    """The framework has no way to turn tool use off."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.exchange = Exchange()


class _Request:
    def __init__(self, step: Step, server: str, api: str, options: Any) -> None:
        self._step, self._server, self._options, body = step, server, options, options.json_data
        self._is_plain = not isinstance(step, ClientStep)
        self._exchange = step.exchange if isinstance(step, ClientStep) else Exchange()
        self._texts: list[str] = []
        if isinstance(run := step.execution, Execution) and run.client.active:
            options.headers = {**_WATCHED, **(options.headers or {})}
        choice = body.get("tool_choice")
        # Code that forces a call may have no use for words.
        may_answer = self._is_plain and (field(choice, "type") or choice or None) in _UNFORCED
        if body.get("tools") and (may_answer or getattr(step, "leaves_tools_to_client", False)) and step.final:
            body = options.json_data = body | {"tool_choice": _TOOLS_OFF[api]}
        self._unasked = None
        is_raw = self._is_plain and "X-Stainless-Raw-Response" in (options.headers or ())  # it may be read as bytes
        is_unasked = api == "/chat/completions" and body.get("stream") and not body.get("stream_options")
        if is_unasked and not is_raw and server not in _gives_no_usage:
            self._unasked, options.json_data = body, body | {"stream_options": {"include_usage": True}}

    @classmethod
    def here(cls, client: Any, options: Any) -> "_Request | None":
        scope = current_scope()
        step = scope.requesting if isinstance(scope, AgentRun) else scope
        if isinstance(step, Step) and not step.ended:
            with swallowing("reading a client's request"):
                api = next(filter(options.url.partition("?")[0].endswith, _TOOLS_OFF), None)
                is_ours = isinstance(step, ClientStep) or is_attached(client)
                if api and is_ours and isinstance(options.json_data, dict) and "/threads/" not in options.url:
                    return cls(step, str(client.base_url), api, options)
        return None

    def take_back(self, error: Exception) -> bool:
        """Whether the request has been changed back, since our asking for usage may be what was refused."""
        if self._unasked is None or getattr(error, "status_code", None) not in (400, 422):
            return False
        self._options.json_data = self._unasked
        return True

    def follow(self, result: Any) -> Any:
        with swallowing("reading a client's reply"):
            if self._options.json_data is self._unasked:
                _gives_no_usage.add(self._server)
            if hasattr(result, "http_response"):  # from `with_raw_response`, whose reply comes later
                self._exchange.begin(result.http_response)
                vars(result)[_REQUEST] = self
                patch(type(result), "parse", _parse)
            else:
                self._exchange.begin(getattr(result, "response", None))
                self.read(result)
        return result

    def read(self, reply: Any) -> Any:
        with swallowing("reading a client's reply"):
            if (events := getattr(reply, "_iterator", None)) is not None:
                reply._iterator = self._astream(events) if hasattr(events, "aclose") else self._stream(events)
            elif hasattr(reply, "usage"):
                self._exchange.note(reply)
                self._record(texts_of(reply))
        return reply

    def _stream(self, events: Any) -> Iterator[Any]:
        with closing(events):
            for event in events:
                text = self._read(event)
                if self._is_plain:
                    self._step.chunk(text)
                if not self._is_only_for_us(event):
                    yield event
        self._note_stream()

    async def _astream(self, events: Any) -> AsyncIterator[Any]:
        async with aclosing(events):
            async for event in events:
                text = self._read(event)
                if self._is_plain:
                    await self._step.achunk(text)
                if not self._is_only_for_us(event):
                    yield event
        self._note_stream()

    def _is_only_for_us(self, event: object) -> bool:
        """Code that did not ask for usage takes each chunk to have a choice."""
        return self._unasked is not None and not field(event, "choices") and bool(field(event, "usage"))

    def _read(self, event: object) -> str:
        with swallowing("reading a client's stream"):
            self._exchange.note(event)
            if self._is_plain:
                said, thought = delta_of(event)
                if said or (self._texts and field(event, "type") in _BLOCK_STARTS):
                    self._texts.append(said or "\n")
                if not said and not thought:  # the reader may leave before the end
                    self._note_stream()
                return thought + said
        return ""

    def _note_stream(self) -> None:
        with swallowing("reading a client's stream"):
            self._record(["".join(self._texts).rstrip("\n")])

    def _record(self, texts: list[str]) -> None:
        if self._is_plain:
            model = served_model(self._step.model, self._exchange.model)
            self._step.record("\n".join(filter(None, texts)), model=model, **self._exchange.tokens or {})


def _parse(original: Any, response: Any, /, **options: Any) -> Any:
    request, reply = vars(response).pop(_REQUEST, None), original(**options)

    async def read_later() -> Any:
        return request.read(await reply)

    if request is None:
        return reply
    return read_later() if inspect.isawaitable(reply) else request.read(reply)


def _request(original: Any, client: Any, /, cast_to: Any, options: Any, **more: Any) -> Any:
    if (request := _Request.here(client, options)) is None:
        return original(cast_to, options, **more)
    try:
        return request.follow(original(cast_to, options, **more))
    except Exception as error:
        if not request.take_back(error):
            raise
    return request.follow(original(cast_to, options, **more))


async def _arequest(original: Any, client: Any, /, cast_to: Any, options: Any, **more: Any) -> Any:
    if (request := _Request.here(client, options)) is None:
        return await original(cast_to, options, **more)
    try:
        return request.follow(await original(cast_to, options, **more))
    except Exception as error:
        if not request.take_back(error):
            raise
    return request.follow(await original(cast_to, options, **more))


def _note_google_response(original: Any, response: Any, /, *args: Any, **options: Any) -> None:
    """When its reader leaves, this client keeps the connection until the garbage collector finds it."""
    original(*args, **options)
    if isinstance(step := current_scope(), ClientStep):
        step.exchange.begin(getattr(response, "response_stream", None))


_unwatched: dict[str, Seams] = {
    package: {
        f"{package}._base_client.SyncAPIClient.request": _request,
        f"{package}._base_client.AsyncAPIClient.request": _arequest,
    }
    for package in _PACKAGES
} | {"google.genai": {"google.genai._api_client.HttpResponse.__init__": _note_google_response}}
