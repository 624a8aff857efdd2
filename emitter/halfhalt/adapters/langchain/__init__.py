"""Attaches halfhalt to a LangChain agent, or to any compiled LangGraph graph.

A node may call any model or tool in any way, and callbacks can neither change a request nor refuse a call. So the
first `attach` wraps the methods in `SEAMS` on their classes. Outside an attached graph's run they only call through.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from typing import Any, Unpack
from uuid import UUID

from langchain_core.messages import convert_to_messages
from langgraph.callbacks import GraphCallbackHandler
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from langgraph.pregel import Pregel

from halfhalt import Step
from halfhalt.adapters import Attachment, Options, attach_to, attachment_of, keep_attachment, own_attachment
from halfhalt.adapters.langchain import _models, _tools
from halfhalt.adapters.langchain._run import GraphRun
from halfhalt.driver import current_scope, swallowing

__all__ = ["attach"]


def attach(agent: Pregel[Any, Any, Any, Any], **options: Unpack[Options]) -> Attachment:
    """Make each run of `agent` an execution.

    `agent` is what `create_agent(...)`, `StateGraph.compile()` or `@entrypoint` returns.
    """
    if not isinstance(agent, Pregel):
        kind = type(agent).__name__
        raise TypeError(f"attach takes what create_agent() or StateGraph.compile() returns, not {kind}")
    return attach_to(agent, agent.get_name(), options, SEAMS)


def _copy(original: Any, graph: Any, /, *args: Any, **options: Any) -> Any:
    """As `with_config` does."""
    made = original(*args, **options)
    if attachment := own_attachment(graph):
        keep_attachment(made, attachment)
    return made


def _attachment_of(graph: Any) -> Attachment | None:
    """A subgraph is part of its parent's run, unless it is attached itself."""
    return own_attachment(graph) if GraphRun.here() else attachment_of(graph, graph.get_name(), "langchain")


def _stream(original: Any, graph: Any, /, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
    if (attachment := _attachment_of(graph)) is None:
        yield from original(input, config, **options)
        return
    run, config = _begin(attachment, graph, input, config)

    def chunks() -> Generator[Any, None, None]:
        with _running(run):
            yield from original(input, config, **options)

    yield from run.stream(chunks())


async def _astream(original: Any, graph: Any, /, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
    async def chunks() -> AsyncGenerator[Any, None]:
        with _running(run):
            async with contextlib.aclosing(original(input, config, **options)) as stream:
                async for chunk in stream:
                    yield chunk

    if attachment := _attachment_of(graph):
        run, config = _begin(attachment, graph, input, config)
    async with contextlib.aclosing(
        run.astream(chunks()) if attachment else original(input, config, **options)
    ) as stream:
        async for chunk in stream:
            yield chunk


# Every way to run a graph goes through `stream` or `astream`. Middleware would miss errors, and resumed runs.
SEAMS = {
    "langgraph.pregel.Pregel.stream": _stream,
    "langgraph.pregel.Pregel.astream": _astream,
    "langgraph.pregel.Pregel.copy": _copy,
    **_models.SEAMS,
    **_tools.SEAMS,
}


def _begin(attachment: Attachment, graph: Any, input: Any, config: Any) -> tuple[GraphRun, Any]:
    """The execution, and the caller's config with our callbacks added."""
    prompt, thread = input, None
    with swallowing("reading a run's input"):
        for given in (graph.config, config):
            thread = (given or {}).get("configurable", {}).get("thread_id", thread)
        prompt = _text_of(input)
    run = attachment.execution(GraphRun, prompt=prompt, session_id=attachment.session_id or thread)
    with swallowing("adding callbacks"):
        ours, callbacks = _Callbacks(run), (config or {}).get("callbacks") or []
        if isinstance(callbacks, list):
            callbacks = [*callbacks, ours]
        else:
            callbacks = callbacks.copy()
            callbacks.add_handler(ours)
        config = {**(config or {}), "callbacks": callbacks}
    return run, config


@contextlib.contextmanager
def _running(run: GraphRun) -> Iterator[None]:
    try:
        yield
    except GraphBubbleUp as signal:  # a subgraph tells its parent something, and has not failed
        if isinstance(signal, GraphInterrupt):
            run.wait_for_person(*run.asked)
        run.end(refused="cancelled" if isinstance(signal, GraphDrained) else None)
        raise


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
    run_inline = True

    def __init__(self, run: GraphRun) -> None:
        self._run = run
        self._graph_run_id: UUID | None = None

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **more: Any) -> None:
        self._graph_run_id = self._graph_run_id or run_id
        if GraphRun.here() is self._run:  # so that sync nodes which call no model or tool stop too
            self._run.check_cancel()

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **more: Any) -> None:
        if run_id == self._graph_run_id:
            with swallowing("reading a run's result"):
                messages = _messages_of(outputs)
                self._run.settle(messages if isinstance(messages, list) else [])
                structured = outputs.get("structured_response") if isinstance(outputs, dict) else None
                self._run.record(_text_of(outputs) if structured is None else structured)

    def on_llm_new_token(self, token: Any, **more: Any) -> None:
        if isinstance(step := current_scope(), Step):
            step.chunk()

    def on_interrupt(self, event: Any) -> None:
        if event.run_id == self._graph_run_id:
            with swallowing("reporting an interrupt"):
                self._run.wait_for_person(*self._run.asked)
