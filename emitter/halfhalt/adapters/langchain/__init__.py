"""Attaches halfhalt to a LangChain agent, or to any compiled LangGraph graph.

A node may call any model or tool in any way, and callbacks can neither change a request nor refuse a call. So the
first `attach` wraps the methods in `SEAMS` on their classes. Outside an attached graph's run they only call through.
"""

import contextlib
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import Any, Unpack
from uuid import UUID

from langchain_core.messages import convert_to_messages
from langgraph.callbacks import GraphCallbackHandler
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from langgraph.pregel import Pregel

from halfhalt._block import innermost
from halfhalt._work import Step
from halfhalt.adapters._attachment import Attachment, Options
from halfhalt.adapters._core import guard
from halfhalt.adapters._streams import astream_in, stream_in
from halfhalt.adapters._wrapping import attach_to, wrap_all
from halfhalt.adapters.langchain import _models, _tools
from halfhalt.adapters.langchain._run import GraphRun, runs

__all__ = ["attach"]

SEAMS = _models.SEAMS | _tools.SEAMS


def attach(agent: Pregel[Any, Any, Any, Any], **options: Unpack[Options]) -> Attachment:
    """Make each run of `agent` an execution.

    `agent` is what `create_agent(...)`, `StateGraph.compile()` or `@entrypoint` returns.
    """
    if not isinstance(agent, Pregel):
        kind = type(agent).__name__
        raise TypeError(f"attach takes what create_agent() or StateGraph.compile() returns, not {kind}")
    with guard("attaching to this version of LangChain"):
        wrap_all(SEAMS)
    # Every way to run a graph goes through these two. Middleware would miss errors, and resumed runs.
    return attach_to(agent, agent.get_name(), options, stream=_stream, astream=_astream)


def _stream(original: Any) -> Any:
    def stream(self: Any, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        watch, config = _begin(self, input, config)

        def chunks() -> Generator[Any, None, None]:
            with _running(watch):
                yield from original(self, input, config, **options)

        yield from stream_in(watch.run, chunks())

    return stream


def _astream(original: Any) -> Any:
    async def astream(self: Any, input: Any, config: Any = None, **options: Any) -> AsyncGenerator[Any, None]:
        watch, config = _begin(self, input, config)

        async def chunks() -> AsyncGenerator[Any, None]:
            with _running(watch):
                async with contextlib.aclosing(original(self, input, config, **options)) as stream:
                    async for chunk in stream:
                        yield chunk

        async with contextlib.aclosing(astream_in(watch.run, chunks())) as stream:
            async for chunk in stream:
                yield chunk

    return astream


def _begin(graph: Any, input: Any, config: Any) -> tuple[GraphRun, Any]:
    """The execution, and the caller's config with our callbacks added."""
    attachment, prompt, thread = graph._halfhalt, input, None
    with guard("reading a run's input"):
        for given in (graph.config, config):
            thread = (given or {}).get("configurable", {}).get("thread_id", thread)
        prompt = _text_of(input)
    watch = GraphRun(attachment, prompt=prompt, session_id=attachment.session_id or thread)
    with guard("adding callbacks"):
        ours, callbacks = _Callbacks(watch), (config or {}).get("callbacks") or []
        if isinstance(callbacks, list):
            callbacks = [*callbacks, ours]
        else:
            callbacks = callbacks.copy()
            callbacks.add_handler(ours)
        config = {**(config or {}), "callbacks": callbacks}
    return watch, config


@contextlib.contextmanager
def _running(watch: GraphRun) -> Iterator[None]:
    with runs.holding(watch.run, watch):
        try:
            yield
        except GraphBubbleUp as signal:  # a subgraph tells its parent something, and has not failed
            if isinstance(signal, GraphInterrupt):
                watch.wait_for_person(*watch.asked)
            watch.run._end(refused="cancelled" if isinstance(signal, GraphDrained) else None)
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

    def __init__(self, watch: GraphRun) -> None:
        self._watch = watch
        self._graph_run_id: UUID | None = None

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **more: Any) -> None:
        self._graph_run_id = self._graph_run_id or run_id
        if runs.here() is self._watch:  # so that sync nodes which call no model or tool stop too
            self._watch.run._check_cancel()

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **more: Any) -> None:
        if run_id == self._graph_run_id:
            with guard("reading a run's result"):
                messages = _messages_of(outputs)
                self._watch.settle(messages if isinstance(messages, list) else [])
                structured = outputs.get("structured_response") if isinstance(outputs, dict) else None
                self._watch.run.record(_text_of(outputs) if structured is None else structured)

    def on_llm_new_token(self, token: Any, **more: Any) -> None:
        if isinstance(step := innermost(), Step):
            step.chunk()

    def on_interrupt(self, event: Any) -> None:
        if event.run_id == self._graph_run_id:
            with guard("reporting an interrupt"):
                self._watch.wait_for_person(*self._watch.asked)
