"""Attaches halfhalt to a LangChain agent, or to any compiled LangGraph graph.

A node may call any model or tool in any way, and callbacks can neither change a request nor refuse a call. So the
first `attach` wraps the methods in `SEAMS` on their classes. Outside an attached graph's run they only call through.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, Unpack
from uuid import UUID

from langchain_core.messages import AIMessage, convert_to_messages
from langgraph.callbacks import GraphCallbackHandler
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.types import Command

from halfhalt import Step
from halfhalt.adapters import (
    WRAPPED_UP,
    Attachment,
    Options,
    Seams,
    attach_to,
    attachment_of,
    keep_attachment,
    own_attachment,
)
from halfhalt.adapters.langchain import _models, _tools
from halfhalt.adapters.langchain._checkpoint import Thread
from halfhalt.adapters.langchain._run import GraphRun
from halfhalt.driver import current_scope, swallowing

__all__ = ["attach", "wrapped_up"]


def attach(agent: Pregel[Any, Any, Any, Any], **options: Unpack[Options]) -> Attachment:
    """Make each run of `agent` an execution.

    `agent` is what `create_agent(...)`, `StateGraph.compile()` or `@entrypoint` returns.
    """
    if not isinstance(agent, Pregel):
        kind = type(agent).__name__
        raise TypeError(f"attach takes what create_agent() or StateGraph.compile() returns, not {kind}")
    return attach_to(agent, agent.get_name(), options, SEAMS)


def wrapped_up(state: object) -> str | None:
    """The detector, or "operator", that had the run wrap up. Give it the run's final state, or its last reply."""
    for message in reversed(_messages_of(state) or [state]):
        if isinstance(message, AIMessage):
            return message.response_metadata.get(WRAPPED_UP)
    return None


def _copy(original: Any, graph: Any, /, *args: Any, **options: Any) -> Any:
    """As `with_config` does."""
    made = original(*args, **options)
    if attachment := own_attachment(graph):
        keep_attachment(made, attachment)
    return made


def _streaming(follow: Any, original: Any, graph: Any, /, input: Any, config: Any = None, **options: Any) -> Any:
    """A subgraph is part of its parent's run, unless it is attached itself."""
    around = GraphRun.here()
    attachment = own_attachment(graph) if around else attachment_of(graph, graph.get_name())
    if not (around or attachment):
        return original(input, config, **options)
    return follow(attachment, around, Thread(graph, config), partial(original, **options), input, config)


def _follow(
    attachment: Attachment | None, run: GraphRun, thread: Thread, original: Any, input: Any, config: Any
) -> Iterator[Any]:
    def chunks() -> Generator[Any, None, None]:
        with callbacks.watching():
            yield from original(input, callbacks.added_to(config))

    if attachment:
        callbacks = _Callbacks(run := _run_of(attachment, thread, input))
    _note(run, thread)
    try:
        yield from run.stream(chunks()) if attachment else original(input, config)
    finally:
        thread.close_calls(run)


async def _afollow(
    attachment: Attachment | None, run: GraphRun, thread: Thread, original: Any, input: Any, config: Any
) -> AsyncIterator[Any]:
    async def chunks() -> AsyncGenerator[Any, None]:
        with callbacks.watching():
            async with aclosing(original(input, callbacks.added_to(config))) as stream:
                async for chunk in stream:
                    yield chunk

    if attachment:
        callbacks = _Callbacks(run := _run_of(attachment, thread, input))
    _note(run, thread)
    try:
        async with aclosing(run.astream(chunks()) if attachment else original(input, config)) as stream:
            async for chunk in stream:
                yield chunk
    finally:
        await thread.aclose_calls(run)


def _note(run: GraphRun, thread: Thread) -> None:
    with swallowing("reading a graph"):
        run.note_graph(thread.graph)


# Every way to run a graph goes through `stream` or `astream`. Middleware would miss errors, and resumed runs.
SEAMS: Seams = {
    "langgraph.pregel.Pregel.stream": partial(_streaming, _follow),
    "langgraph.pregel.Pregel.astream": partial(_streaming, _afollow),
    "langgraph.pregel.Pregel.copy": _copy,
    **_models.SEAMS,
    **_tools.SEAMS,
}


def _run_of(attachment: Attachment, thread: Thread, input: Any) -> GraphRun:
    prompt, key = input, None if thread.id is None else (str(thread.id), thread.namespace)
    with swallowing("reading a run's input"):
        prompt = _text_of(input)
    # A subgraph is given its input again, and has a namespace of its own for each time that it is really begun.
    resumes = key if input is None or isinstance(input, Command) or thread.namespace else None
    run = attachment.execution(GraphRun, resumes=resumes, prompt=prompt, session_id=attachment.session_id or thread.id)
    run.resume_key = key
    return run


def _messages_of(state: object) -> Any:
    return state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)


def _text_of(state: object) -> object:
    """The last message's text, or the whole state if it has no messages."""
    messages = _messages_of(state)
    if not messages:
        return state
    try:
        return str(convert_to_messages(messages[-1:] if isinstance(messages, list) else [messages])[0].text)
    except (ValueError, NotImplementedError):  # a key of that name need not hold messages
        return state


class _Callbacks(GraphCallbackHandler):  # type: ignore[misc, unused-ignore]
    run_inline = raise_error = True

    def __init__(self, run: GraphRun) -> None:
        self._run = run
        self._graph_run_id: UUID | None = None
        self._interrupted = False

    def added_to(self, config: Any) -> Any:
        with swallowing("adding callbacks"):
            callbacks = (config or {}).get("callbacks") or []
            if isinstance(callbacks, list):
                callbacks = [*callbacks, self]
            else:
                callbacks = callbacks.copy()
                callbacks.add_handler(self)
            return {**(config or {}), "callbacks": callbacks}
        return config

    @contextmanager
    def watching(self) -> Iterator[None]:
        run = self._run
        try:
            yield
        except (GraphBubbleUp, GeneratorExit) as signal:
            # A subgraph that tells its parent something has not failed, and a reader may leave at the interrupt.
            if isinstance(signal, GraphInterrupt) or self._interrupted:
                run.wait_for_person(*run.asked)
                run.end()
            elif isinstance(signal, GraphBubbleUp):
                run.end(refused="cancelled" if isinstance(signal, GraphDrained) else None)
            raise

    def on_chain_error(self, error: BaseException, **more: Any) -> None:
        self._interrupted |= isinstance(error, GraphInterrupt) and GraphRun.here() is self._run

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **more: Any) -> None:
        self._graph_run_id = self._graph_run_id or run_id
        if GraphRun.here() is self._run:  # so that sync nodes which call no model or tool stop too
            with swallowing("reading a node's input"):
                if any(tag.startswith("graph:step:") for tag in more.get("tags") or ()):
                    self._run.note_state(_messages_of(inputs))
            self._run.check_cancel()

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **more: Any) -> None:
        if run_id == self._graph_run_id:
            with swallowing("reading a run's result"):
                messages = _messages_of(outputs)
                self._run.settle(messages if isinstance(messages, list) else [])
                structured = outputs.get("structured_response") if isinstance(outputs, dict) else None
                self._run.record(_text_of(outputs) if structured is None else structured)

    def on_llm_new_token(self, token: Any, **more: Any) -> None:
        """For a model that streams inside `_generate`, as Ollama's does."""
        if isinstance(step := current_scope(), _models.ChatStep) and not step.is_fed:
            step.chunk(_models.text_in(chunk) if (chunk := more.get("chunk")) else token)
        elif isinstance(step, Step):
            step.chunk()

    def on_interrupt(self, event: Any) -> None:
        if event.run_id == self._graph_run_id:
            with swallowing("reporting an interrupt"):
                self._run.wait_for_person(*self._run.asked)
