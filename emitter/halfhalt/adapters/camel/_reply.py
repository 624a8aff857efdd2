"""One request to an agent's model, and its reply."""

from typing import Any

from halfhalt.adapters import AgentStep, Tokens, delta_of, is_client, nudge_text, patch, texts_of, tokens_of
from halfhalt.adapters.camel._run import ChatRun
from halfhalt.driver import swallowing


class _Nudge(dict[str, str]):
    """The message with our nudges."""


def _keep_nudge_last(preprocess: Any, _: object, /, messages: Any) -> Any:
    """CAMEL's own sorting would move it up, to just after the first of a series of tool calls."""
    if messages and isinstance(messages[-1], _Nudge):
        return [*preprocess(messages[:-1]), messages[-1]]
    return preprocess(messages)


class Reply(AgentStep):
    """CAMEL runs the tools as soon as it sees a stream's finish reason, and the usage comes after that.

    So the last chunks are held back until the step has ended.
    """

    leaves_tools_to_client = True  # a backend's `tool_choice` is shared by all its agents, and some ignore it

    def __init__(self, run: ChatRun, ask: Any, request: tuple[Any, Any, Any], cuts: int = 0) -> None:
        self._chat_run, self._ask, self._request = run, ask, request
        run.model_error, run.has_answer, run.reply = None, False, self
        model = None
        with swallowing("reading a CAMEL model"):
            for backend in run.chat.model_backend.models:
                patch(type(backend), "preprocess_messages", _keep_nudge_last)
            model_type = run.chat.model_backend.model_type
            model = getattr(model_type, "value", model_type)
        super().__init__(run, model, cuts=cuts)
        self.held: list[Any] = []
        self.over = self._has_calls = False
        self._text: list[str] = []
        self._tokens: Tokens | None = None

    def again(self) -> "Reply":
        return Reply(self._chat_run, self._ask, self._request, self.cuts + 1)

    def send(self) -> Any:
        """Call once the gate is passed."""
        messages, response_format, tools = self._request
        backends = self._chat_run.chat.model_backend.models
        if self.final and not all(is_client(getattr(backend, "_client", None)) for backend in backends):
            tools = []
        if self.nudges:
            messages = [*messages, _Nudge(role="user", content=nudge_text(self))]
        return self._ask(messages, response_format, tools)

    def failure(self, error: BaseException) -> BaseException:
        if isinstance(error, Exception):
            self._chat_run.model_error = error
        return error

    def read_whole(self, response: Any) -> None:
        with swallowing("reading a CAMEL reply"):
            self._has_calls = any(choice.message.tool_calls for choice in getattr(response, "choices", ())[:1])
            self._text, self._tokens = texts_of(response), tokens_of(getattr(response, "usage", None))
            self._finish()

    def read_chunk(self, chunk: Any) -> str | None:
        """Returns its words and reasoning. None is the end of the stream."""
        self.over, last, said, thought = chunk is None, bool(self.held), "", ""
        with swallowing("reading a CAMEL chunk"):
            if chunk is not None:
                said, thought = delta_of(chunk)
                self._text.append(said)
                for choice in (chunk.choices or ())[:1]:
                    last = last or bool(choice.finish_reason)
                    self._has_calls |= bool(choice.delta and choice.delta.tool_calls)
                if chunk.usage:
                    self._tokens = tokens_of(chunk.usage)
                    if last or not chunk.choices:  # where CAMEL itself stops reading
                        last = self.over = True
            if self.over:
                self._finish()
        if last and chunk is not None:
            self.held.append(chunk)
        return thought + said

    def _finish(self) -> None:
        text = "".join(self._text)
        self._chat_run.has_answer = not self._has_calls
        self.read([text], self._tokens)
        self._chat_run.record(text)
