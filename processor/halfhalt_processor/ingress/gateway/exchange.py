"""One request and its reply, as a step of a run. Nothing here touches a socket."""

import re
import zlib
from collections.abc import Iterator, Mapping

from halfhalt import ReplyInterrupted
from halfhalt.adapters import tokens_of
from halfhalt.driver import Refused, swallowing
from halfhalt_processor.ingress.gateway import notes
from halfhalt_processor.ingress.gateway.apis import Api
from halfhalt_processor.ingress.gateway.caller import Caller
from halfhalt_processor.ingress.gateway.conversation import Conversation, Listener
from halfhalt_processor.ingress.gateway.conversations import Conversations, Place
from halfhalt_processor.ingress.gateway.history import MALFORMED, History, Reply
from halfhalt_processor.ingress.gateway.replies import MAX_REPLY, UpstreamError
from halfhalt_processor.replay.formats.prose import command_in
from halfhalt_processor.replay.source import InputError

UNREADABLE = (*MALFORMED, RecursionError, InputError, zlib.error)

_TEACHES_COMMANDS = re.compile(rb"```|Action(?: Input)?:|<function")
_RETRIED = (None, 408, 409, 429)
_MAX_ERROR_CHARS = 2000
_MIN_KEY_CHARS = 8  # a shorter one is a placeholder such as "x", and masking it would garble the error


class Exchange:
    def __init__(
        self, api: Api, history: History, conversations: Conversations, conversation: Conversation, listener: Listener
    ) -> None:
        self._api, self._conversations, self._listener = api, conversations, listener
        self.conversation = conversation
        self._history: History | None = history
        self._place = Place.of(history, len(history))
        self._compacts = history.compacts
        # Any chat may show some code. It is a command only where the system prompt asks for that.
        self._in_prose = not history.offers_tools and bool(_TEACHES_COMMANDS.search(history.instructions))
        self.asks_for_stream = history.field("stream") is True
        self._may_cut = history.field("n") in (None, 1)
        self._reader, self._parts, self._size = api.reader(), list[bytes](), 0
        self._inflate: zlib._Decompress | None = None
        self.is_stream = self._unread = self._cut = self._lost_notes = self.ended = False
        self._notes: notes.Notes = ()
        self._failure: UpstreamError | None = None
        self._secrets: list[str] = []
        model = history.field("model")
        self.step = conversation.begin_step(model if isinstance(model, str) else None, self._compacts)
        conversation.busy = True

    def bodies(self) -> Iterator[bytes]:
        """What to send in place of the agent's body, each with less of ours, in case the upstream will not take it."""
        history, conversation, step = self._history, self.conversation, self.step
        assert history is not None and conversation.run
        # A history that the provider keeps has our notes in it already.
        kept_there = any(history.field(name) for name in ("previous_response_id", "conversation"))
        after = history.last_of_agent(len(history))
        if after is None or conversation.unprompted:
            after = len(history) - 1
        earlier = () if kept_there else notes.placed(conversation.notes, history)
        self._notes = notes.with_nudges(earlier, step.nudges, history, after)
        if step.final:
            self._listener.acted(conversation.run, "told the model to wrap up")
            yield self._api.with_notes(history, notes.texts_of(self._notes), final=True)
        elif step.nudges:
            self._listener.acted(conversation.run, "nudged the model")
        if self._notes:
            yield self._api.with_notes(history, notes.texts_of(self._notes), final=False)
            self._notes, self._lost_notes = (), True

    def begin_reply(self, status: int, headers: Mapping[str, str], secrets: list[str]) -> None:
        self._history, self._secrets = None, secrets
        kind = headers.get("Content-Type")
        self.is_stream = status < 300 and ("event-stream" in kind.lower() if kind else self.asks_for_stream)
        if status >= 300:
            self._failure = UpstreamError(f"HTTP {status}", status, headers)
        elif not self._notes:
            self.step.nudges = []
            if self._lost_notes:
                self._listener.blind("the upstream refused a request with a nudge in it, so it was sent as it came")
        if (encoding := headers.get("Content-Encoding", "identity").lower()) in ("gzip", "deflate"):
            self._inflate = zlib.decompressobj(zlib.MAX_WBITS | 32)
        elif encoding != "identity":
            self._give_up(f"its encoding is {encoding}")

    @property
    def is_between_events(self) -> bool:
        """Whether we could add one."""
        return self.is_stream and not (self._inflate or self._unread or self._reader.pending)

    @property
    def is_over(self) -> bool:
        return self._reader.over

    def feed(self, data: bytes) -> bytes | None:
        """Read more of the reply. If it is to be cut, returns those of these bytes that are to be sent."""
        reader, text = self._reader, ""
        try:
            if not self._unread:
                plain = self._inflated(data) if self._inflate else data
                if self.is_stream:
                    text = reader.feed(plain)
                elif (size := self._size + len(plain)) > MAX_REPLY:
                    raise ValueError(f"it has more than {MAX_REPLY >> 20} MiB")
                else:
                    self._size = size
                    self._parts.append(plain)
        except (*UNREADABLE, AttributeError, TypeError) as error:  # the last two for events of another shape
            self._give_up(error)
        try:
            if self.is_stream and not reader.over:
                self.step.chunk(text if self._may_cut and not self._inflate else None)
        except ReplyInterrupted:
            if len(reader.pending) <= len(data) and not self._unread:  # or else we are in the middle of an event
                self._cut = True
                return data[: len(data) - len(reader.pending)]
        return None

    def ending(self) -> bytes:
        """The events that end a stream that was cut."""
        return self._reader.ending()

    def _inflated(self, data: bytes) -> bytes:
        assert self._inflate
        plain = self._inflate.decompress(data, MAX_REPLY)
        if self._inflate.unconsumed_tail:
            raise ValueError(f"it has more than {MAX_REPLY >> 20} MiB")
        return plain

    def _give_up(self, why: object) -> None:
        self._unread, self._parts, self._reader = True, [], self._api.reader()
        if not self._failure:
            self._listener.blind(f"a reply was passed on unread: {why}")

    def end(self, error: Exception | None = None, *, whole: bool = False) -> None:
        """`whole` if the upstream has sent all that it had. With neither, we or the client have broken off."""
        if self.ended:
            return
        self.ended, self._history, self.conversation.busy = True, None, False
        with swallowing("reading the end of a reply"):
            reply = self._reply(whole)
            if reply and self._cut:
                self._end_cut(reply)
            elif reply:
                self._end_with(reply)
            else:
                self._end_failed(self._error(error, whole))
        if not self.step.ended:
            with swallowing("ending a step"):
                self.step.end(refused="cancelled")

    def _reply(self, whole: bool) -> Reply | None:
        try:
            if whole and not (self.is_stream or self._failure or self._unread):
                self._reader.read_whole(b"".join(self._parts))
            if self._cut or (self._reader.complete and not self._reader.error):
                return self._reader.reply()
        except UNREADABLE as error:
            self._give_up(error)
        return Reply(None) if self._unread and whole and not self._failure else None

    def _error(self, error: Exception | None, whole: bool) -> Exception | None:
        if failure := self._failure or self._reader.error:
            text = f"{failure} {b''.join(self._parts)[: 2 * _MAX_ERROR_CHARS].decode(errors='replace')}"
            for secret in self._secrets:  # a provider may quote the key that it refuses
                if len(key := secret.rpartition(" ")[2]) >= _MIN_KEY_CHARS:
                    text = text.replace(key, "[key]")
            return UpstreamError(text.strip()[:_MAX_ERROR_CHARS], failure.status_code, failure.headers)
        return error or (ConnectionResetError("the upstream closed the stream before its end") if whole else None)

    def _end_with(self, reply: Reply) -> None:
        conversation, step, usage = self.conversation, self.step, self._reader.usage
        if not usage and not self._unread:
            hint = ". Ask for them with stream_options.include_usage" * self.is_stream
            self._listener.blind(f"a reply did not count its tokens, so budgets of tokens and cost miss it{hint}")
        step.record(None if self._compacts else reply.text, **tokens_of(usage))
        step.end()
        command = command_in(reply.text) if self._in_prose and reply.text and not self._compacts else None
        self._file(reply, optional=self._compacts or not (reply.text or reply.calls))
        conversation.replied(Reply() if self._compacts else reply, command)

    def _end_cut(self, reply: Reply) -> None:
        assert self.conversation.run
        self._listener.acted(self.conversation.run, "cut a reply that was repeating itself")
        self._file(reply, optional=True)
        self._end_failed(None)

    def _file(self, reply: Reply, optional: bool) -> None:
        self.conversation.notes = self._notes
        if not self._unread:
            self._conversations.file(self.conversation, reply, self._place, optional)

    def _end_failed(self, error: Exception | None) -> None:
        self.step.end(error, refused=None if error else "cancelled")
        self.conversation.failed(error)
        status = error.status_code if isinstance(error, UpstreamError) else None
        if status in _RETRIED or (status or 0) >= 500:
            self._conversations.expect_retry(self.conversation)


class Stopped(Refused):
    """The request is for a run that has been stopped. The message is for the agent."""


def begin_exchange(
    api: Api, history: History, caller: Caller, conversations: Conversations, listener: Listener
) -> Exchange | None:
    """None if the request is to pass unwatched. Raises Stopped."""
    model = history.field("model")
    conversation = conversations.follow(history, caller, model if isinstance(model, str) else None)
    if not conversation.stop:
        return Exchange(api, history, conversations, conversation, listener)
    if history.compacts:  # a person may need that before they can go on
        conversation.compacted = True
        return None
    raise Stopped(conversation.refuse())
