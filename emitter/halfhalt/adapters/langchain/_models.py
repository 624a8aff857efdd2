"""Makes each call of a chat model in a graph's node a step."""

from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, ToolMessage, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks

from halfhalt import ReplyInterrupted
from halfhalt.adapters import WRAPPED_UP, AgentStep, Seams, field, nudge_text, patch
from halfhalt.adapters.langchain._final import without_tool_use
from halfhalt.adapters.langchain._replies import delta_of, is_only_text, texts_of, tokens_of
from halfhalt.adapters.langchain._run import GraphRun
from halfhalt.driver import current_scope, swallowing

_BLOCKS_APART = 1000


class ChatStep(AgentStep):
    is_fed = False
    """Its chunks come from the model's own stream, and so not from callbacks."""

    def __init__(self, run: GraphRun, model: Any, messages: list[Any], options: dict[str, Any], cuts: int = 0) -> None:
        self.graph, self.chat, self._messages, self._options = run, model, messages, options
        name, self._acts = None, True
        with swallowing("reading a request"):
            run.settle(messages)
            names = (getattr(model, key, None) for key in ("model_name", "model", "model_id", "_llm_type"))
            name = next((name for name in names if name and isinstance(name, str)), None)
            # A graph may also call models that summarise or grade, and a nudge is not for them.
            acts = options.get("tools") or any(isinstance(message, ToolMessage) for message in messages[-2:])
            self._acts = bool(acts) or not run.uses_tools
            if self._acts:
                run.note_request(messages)
            for method, wrapper in _SOURCES.items():
                if getattr(type(model), method) != getattr(BaseChatModel, method):  # which says that it can stream
                    patch(type(model), method, wrapper)
        super().__init__(run, name, nudges=self._acts, cuts=cuts)
        self.chunks: list[Any] = []
        """Those that a node has read."""

    @property
    def may_ask_again(self) -> bool:
        """The model must be told why. And the node cannot unread a half of a call, or of signed reasoning."""
        return super().may_ask_again and self._acts and all(map(is_only_text, self.chunks))

    def again(self) -> "ChatStep":
        return ChatStep(self.graph, self.chat, self._messages, self._options, self.cuts + 1)

    def request(self) -> tuple[list[Any], dict[str, Any]]:
        """Call once the gate is passed."""
        options = self._options
        if self.cuts and options.get("run_id"):  # the first attempt's trace has it
            options = options | {"run_id": None}
        if self.final:
            with swallowing("turning tool use off"):
                options = without_tool_use(self.graph, self.chat, options)
        return [*self._messages, HumanMessage(nudge_text(self))] if self.nudges else self._messages, options

    def read_result(self, result: Any) -> Any:
        with swallowing("reading a reply"):
            reply = result.generations[0][0].message
            if self.final:
                reply.response_metadata[WRAPPED_UP] = self.graph.wrapped_up
            self._read(reply)
        return result

    def pass_on(self, chunk: Any) -> Any:
        """A chunk for the node that called `stream`. It adds them all up, also those of a reply that was cut."""
        with swallowing("reading a chunk"):
            if self.final and not self.chunks:
                chunk.response_metadata[WRAPPED_UP] = self.graph.wrapped_up
            if self.cuts and isinstance(chunk.content, list):
                chunk = chunk.model_copy(update={"content": [self._apart(block) for block in chunk.content]})
        self.chunks.append(chunk)
        return chunk

    def read_chunks(self) -> None:
        with swallowing("reading a streamed reply"):
            first, *rest = self.chunks
            self._read(message_chunk_to_message(add_ai_message_chunks(first, *rest) if rest else first))

    def _apart(self, block: Any) -> Any:
        index = field(block, "index")
        return block | {"index": index + self.cuts * _BLOCKS_APART} if isinstance(index, int) else block

    def _read(self, reply: Any) -> None:
        run = self.graph
        if self._acts:
            run.note_reply(reply)
        for call in reply.tool_calls:
            run.expect(call["id"], call["name"], call["args"])
            run.uses_tools = True
        for call in reply.invalid_tool_calls:
            run.expect(call["id"], call["name"], call["args"])
            run.garbled[call["id"]] = call.get("error") or "The arguments are not valid JSON."
        named = reply.response_metadata.get("model_name") or reply.response_metadata.get("model")
        self.read(texts_of(reply, self.is_fed), tokens_of(reply), named)


def _generate(original: Any, self: Any, /, messages: Any, *args: Any, **options: Any) -> Any:
    if (run := GraphRun.here()) is None or len(messages) != 1:
        return original(messages, *args, **options)
    step = ChatStep(run, self, messages[0], options)
    while True:
        try:
            with step:
                request, settings = step.request()
                return step.read_result(original([request], *args, **settings))
        except ReplyInterrupted:
            step.exchange.close()
            if not step.may_ask_again:
                raise
        step = step.again()


async def _agenerate(original: Any, self: Any, /, messages: Any, *args: Any, **options: Any) -> Any:
    if (run := GraphRun.here()) is None or len(messages) != 1:
        return await original(messages, *args, **options)
    step = ChatStep(run, self, messages[0], options)
    while True:
        try:
            async with step:
                request, settings = step.request()
                return step.read_result(await original([request], *args, **settings))
        except ReplyInterrupted:
            await step.exchange.aclose()
            if not step.may_ask_again:
                raise
        step = step.again()


def _streaming(follow: Any, original: Any, self: Any, /, input: Any, *args: Any, **options: Any) -> Any:
    if (run := GraphRun.here()) is None:
        return original(input, *args, **options)

    def ask(step: ChatStep) -> Any:
        request, settings = step.request()
        return original(request, *args, **settings)

    return follow(ChatStep(run, self, self._convert_input(input).to_messages(), options), ask)


def _follow(step: ChatStep, ask: Any) -> Iterator[Any]:
    def reply(step: ChatStep) -> Generator[Any, None, None]:
        with closing(ask(step)) as stream:
            yield from map(step.pass_on, stream)
        step.read_chunks()

    while True:
        try:
            return (yield from step.stream(reply(step)))
        except ReplyInterrupted:
            step.exchange.close()
            if not step.may_ask_again:
                raise
        step = step.again()


async def _afollow(step: ChatStep, ask: Any) -> AsyncGenerator[Any, None]:
    async def reply(step: ChatStep) -> AsyncGenerator[Any, None]:
        async with aclosing(ask(step)) as stream:
            async for chunk in stream:
                yield step.pass_on(chunk)
        step.read_chunks()

    while True:
        try:
            async with aclosing(step.astream(reply(step))) as stream:
                async for chunk in stream:
                    yield chunk
            return
        except ReplyInterrupted:
            await step.exchange.aclose()
            if not step.may_ask_again:
                raise
        step = step.again()


def _source(feed: Any, original: Any, model: Any, /, *args: Any, **options: Any) -> Any:
    """Every kind of streaming reads the model's `_stream` or `_astream`, also the kind that `invoke` does unasked."""
    step = current_scope()
    if not isinstance(step, ChatStep) or step.chat is not model or step.is_fed:
        return original(*args, **options)
    step.is_fed = True
    return feed(step, original(*args, **options))


def _feed(step: ChatStep, chunks: Any) -> Iterator[Any]:
    try:
        for chunk in chunks:
            step.chunk(text_in(chunk))
            yield chunk
    finally:
        if close := getattr(chunks, "close", None):
            close()


async def _afeed(step: ChatStep, chunks: Any) -> AsyncGenerator[Any, None]:
    try:
        async for chunk in chunks:
            await step.achunk(text_in(chunk))
            yield chunk
    finally:
        if close := getattr(chunks, "aclose", None):
            await close()


def text_in(chunk: Any) -> str | None:
    with swallowing("reading a chunk"):
        return delta_of(chunk.message)
    return None


_SOURCES = {"_stream": partial(_source, _feed), "_astream": partial(_source, _afeed)}

SEAMS: Seams = {
    "langchain_core.language_models.BaseChatModel.generate": _generate,
    "langchain_core.language_models.BaseChatModel.agenerate": _agenerate,
    "langchain_core.language_models.BaseChatModel.stream": partial(_streaming, _follow),
    "langchain_core.language_models.BaseChatModel.astream": partial(_streaming, _afollow),
}
