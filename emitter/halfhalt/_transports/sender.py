"""The transport of `connect()`: one thread that sends events to JetStream and takes commands.

Each subject has at most one message in flight, sent again under the same id until it is acknowledged.
"""

import asyncio
import contextlib
import logging
import math
import os
import re
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from halfhalt import _log
from halfhalt._host import threads
from halfhalt._host.own_loop import OwnLoop
from halfhalt._host.threads import Flag, lock
from halfhalt._state import commands
from halfhalt._state.holds import VERDICT, Hold
from halfhalt._state.registry import Registry, Root
from halfhalt._state.run import Run
from halfhalt._transports.access import Access
from halfhalt._transports.heartbeat import Pulse
from halfhalt._transports.link import Link
from halfhalt._transports.queue import EventQueue, Message
from halfhalt._transports.sealing import Sealer
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.commands import Command
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.events import ExecutionEvent, Heartbeat, Receipt
from halfhalt_protocol.limits import MAX_MESSAGE_BYTES

_MAX_IN_FLIGHT = 256
_MAX_BYTES_IN_FLIGHT = 1024 * 1024
_MAX_BATCH_BYTES = MAX_MESSAGE_BYTES // 4
_HEADER_BYTES = 512
_ENCODE_AT_ONCE = 256
_RESEND_AFTER = 2.0
_JOIN = "join"
_JOIN_WITHIN = _VERDICT_WITHIN = 0.5
_ANSWER_WITHIN = 0.2  # of the broker's acknowledgement; a daemon takes a few milliseconds
_OUR_STREAM = {"Nats-Expected-Stream": "HALFHALT_EVENTS"}  # no daemon reads any other, so no answer would come
_TOO_LARGE = 10054  # JetStream's code for a message over the stream's limit


@dataclass(frozen=True)
class Options:
    access: Access
    sealer: Sealer
    heartbeat: float
    linger: float
    max_queue_bytes: int


class Sender:
    def __init__(self, registry: Registry[Run], options: Options, waits_to_join: bool = True) -> None:
        self._waits_to_join = waits_to_join
        self._registry, self._options = registry, options
        self._namespace, self._emitter = registry.namespace, registry.emitter
        self._inbox = f"_INBOX.halfhalt.{self._namespace}.{self._emitter}.{os.urandom(4).hex()}"
        self._own_subject = re.compile(rf"halfhalt\.events\.[0-9a-f]\.{self._namespace}\.(?:[0-9a-f]{{16}}|process)")
        self._queue = EventQueue(registry, options.max_queue_bytes, options.sealer)
        self._pulse = Pulse(registry, options.heartbeat)
        handlers = {
            subjects.commands(self._namespace, self._emitter): self._on_delivery,
            f"{self._inbox}.*": self._on_ack,
        }
        self._link = Link(options.access, f"halfhalt-{self._emitter}", dict(handlers), self._on_up, self._joined)
        self._in_flight: dict[str, Message] = {}
        self._bytes_in_flight = 0
        self._resend_at = math.inf
        self._refusals = 0
        self._drops_logged = self._registry.dropped
        self._flushes: dict[Flag, int] = {}

        self._loop: asyncio.AbstractEventLoop | None = None
        self._ended: Flag | None = None
        self._woken = asyncio.Event()
        self._lingering = self._encoding = self._closed = self._must_join = False
        self._joining: Hold | None = None
        self.answering = False

    # What follows runs on the agent's threads.

    def start(self) -> None:
        with lock:
            if self._loop or self._closed:
                return
            try:
                self._loop = loop = OwnLoop()
                self._joining = Hold(
                    Command(id=f"{_JOIN}:{self._inbox}", action=VERDICT), _JOIN_WITHIN * self._waits_to_join
                )
                self._registry.holds.add(self._joining)
                self._ended = threads.start(lambda: self._main(loop))
            except (OSError, RuntimeError) as error:  # out of descriptors or threads; the next event tries again
                self._loop, self._lingering = None, False
                self._joined()
                _log.swallow("starting the sender", error)

    def send(self, root: Root, event: ExecutionEvent, size: int) -> None:
        with lock:
            event.seq = root.seq = root.seq + 1
            self._queue.put(root, event, size)
            if self._lingering:
                return
            self._lingering = True
        self.start()  # in a forked child, not before it has something to say
        threads.serve_host()  # the host may have been patched since the start
        self._soon(self._linger)

    def answer(self, reply: str, receipt: Receipt) -> None:
        with lock:
            self._queue.put(reply, receipt)
        self._soon(self._encode_now)

    def hurry(self) -> float:
        self._soon(self._encode_now)
        return _VERDICT_WITHIN if self.answering else 0.0

    def where(self, execution_id: str) -> str:
        return f"`halfhalt show {shlex.quote(execution_id)}`"

    def expect(self, deadline: float) -> None:
        if self._pulse.expect(deadline):
            self._soon(self._woken.set)

    def flush(self, timeout: float) -> bool:
        return self._flush(timeout, patient=True)

    def close(self, timeout: float) -> None:
        if self._closed:
            return
        deadline = time.monotonic() + timeout
        flushed = self._flush(timeout, patient=False)
        self._closed = True
        self._joined()
        self._soon(self._woken.set)
        if self._ended:
            self._ended.wait(min(0.2, deadline - time.monotonic()))
        with lock:
            self._registry.dropped += 0 if flushed else self._queue.unsent  # what came later can only be receipts
        if self._registry.dropped > self._drops_logged:
            url = self._options.access.shown_url
            _log.log(logging.WARNING, "in all, %d events never reached %s", self._registry.dropped, url)

    def forked(self) -> "Sender":
        """A child does not wait for an answer that its parent has waited for in vain."""
        in_vain = self._joining is not None and self._joining.until < time.monotonic() and not self.answering
        return Sender(self._registry, self._options, self._waits_to_join and not in_vain)

    def _flush(self, timeout: float, patient: bool) -> bool:
        """Unless `patient`, give up as soon as the broker proves to be absent or refuses."""
        if not self._queue.unsent:
            return True
        deadline, setbacks = time.monotonic() + timeout, self._link.failures + self._refusals
        done = Flag()
        self._flushes[done] = self._queue.tickets
        try:
            self._soon(self._link.try_now)
            self._soon(self._encode_now)
            while not done.wait(min(0.02, deadline - time.monotonic())):
                hopeless = self._closed or (not patient and self._link.failures + self._refusals > setbacks)
                if hopeless or time.monotonic() >= deadline:
                    return False
            return True
        finally:
            del self._flushes[done]

    def _soon(self, callback: Callable[[], object]) -> None:
        if self._loop:
            with contextlib.suppress(RuntimeError):  # the sender is closed
                self._loop.call_soon_threadsafe(callback)

    # What follows runs on the sender's thread.

    def _main(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.set_exception_handler(lambda _, context: _log.log(logging.DEBUG, "%s", context))
        with asyncio.Runner(loop_factory=lambda: loop, debug=False) as runner:
            runner.run(self._run())

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        link = loop.create_task(self._link.keep_up())
        while not self._closed:
            self._woken.clear()
            try:
                await self._work()
            except Exception as error:
                _log.swallow("the sender", error)
                await asyncio.sleep(1)
            if self._encoding:
                await asyncio.sleep(0)
            elif (due := min(self._pulse.due, self._resend_at)) == math.inf:
                await self._woken.wait()
            else:
                timer = loop.call_at(due, self._woken.set)
                await self._woken.wait()
                timer.cancel()
        link.cancel()

    def _linger(self) -> None:
        asyncio.get_running_loop().call_later(self._options.linger, self._encode_now)

    def _encode_now(self) -> None:
        self._encoding = True
        self._woken.set()

    async def _work(self) -> None:
        if self._must_join and (client := self._link.client):
            self._must_join = False
            await self._join(client)
        heartbeats = self._pulse.beat()
        if self._encoding or heartbeats:  # a heartbeat should follow the start of the call that it speaks of
            self._lingering = False
            self._encoding = self._queue.encode(_ENCODE_AT_ONCE)
        await self._resend()
        await self._send_new()
        effects = commands.Effects()
        for partition, heartbeat in heartbeats:
            payload = codec.encode_batch(self._emitter, [codec.encode_event(heartbeat)])
            if not self._link.client:
                await asyncio.sleep(0)  # a backlog may only just have filled the buffer
            if (client := self._link.client) and _fits(payload, client):
                await client.publish(subjects.process_events(self._namespace, partition), payload)
            effects.notify(heartbeat)
        effects.run_elsewhere()
        if self._flushes:
            oldest = min([self._queue.oldest(), *(message.first for message in self._in_flight.values())])
            for done, ticket in self._flushes.copy().items():
                if ticket < oldest:
                    done.set()
        if self._registry.dropped > self._drops_logged and _log.warn(
            "%d events dropped so far: the queue is full or the broker cannot take them", self._registry.dropped
        ):
            self._drops_logged = self._registry.dropped

    async def _join(self, client: Client) -> None:
        """Ask what is in force for whole processes, so that the first call does not walk into an open breaker."""
        hello = Heartbeat(time=time.time(), mono=time.monotonic(), interval=self._options.heartbeat, joining=True)
        subject = subjects.process_events(self._namespace, self._emitter[0])
        payload = codec.encode_batch(self._emitter, [codec.encode_event(hello)])
        await client.publish(subject, payload, reply=f"{self._inbox}.{_JOIN}", headers=_OUR_STREAM)

    def _joined(self, answered: bool = False) -> None:
        """The answer has come, or none will."""
        self.answering = answered
        if self._joining:
            self._joining.lift()
            self._registry.wake_gates()

    async def _send_new(self) -> None:
        while len(self._in_flight) < _MAX_IN_FLIGHT and self._bytes_in_flight < _MAX_BYTES_IN_FLIGHT:
            client = self._link.client
            message = client and self._queue.next_message(min(_MAX_BATCH_BYTES, client.max_payload // 2))
            if not client or not message:
                return
            self._in_flight[str(message.first)] = message
            self._bytes_in_flight += message.size
            await self._publish(client, message)

    async def _resend(self) -> None:
        now = time.monotonic()
        if now < self._resend_at:
            return
        self._resend_at = math.inf
        for message in list(self._in_flight.values()):
            if message.resend_at > now:
                self._resend_at = min(self._resend_at, message.resend_at)
            elif client := self._link.client:
                if message.resend_at > -math.inf and not self._link.denied and not self._refusals:
                    _log.warn("%s is not acknowledging events; they stay queued", self._options.access.shown_url)
                await self._publish(client, message)
            else:
                self._resend_at = min(self._resend_at, now + _RESEND_AFTER)

    async def _publish(self, client: Client, message: Message) -> None:
        if not _fits(message.payload, client):  # the server would close the connection
            self._finish(str(message.first), stored=False)
            return
        message.resend_at = time.monotonic() + _RESEND_AFTER
        self._resend_at = min(self._resend_at, message.resend_at)
        reply = f"{self._inbox}.{message.first}"
        id = reply.removeprefix("_INBOX.halfhalt.")
        await client.publish(message.subject, message.payload, reply=reply, headers={"Nats-Msg-Id": id})

    def _finish(self, key: str, stored: bool) -> None:
        if message := self._in_flight.pop(key, None):
            self._bytes_in_flight -= message.size
            self._queue.finish(message, stored)
            if not self._in_flight:
                self._resend_at = math.inf
            if self._queue.unsent or self._flushes or not stored:
                self._woken.set()

    def _on_up(self) -> None:
        self._must_join = True
        for message in self._in_flight.values():
            message.resend_at = self._resend_at = -math.inf
        self._woken.set()

    async def _on_ack(self, ack: Msg) -> None:
        key = ack.subject.rpartition(".")[2]
        try:
            answer = msgspec.json.decode(ack.data)
            error = None if "error" not in answer and "stream" in answer else dict(answer["error"])
        except (msgspec.DecodeError, ValueError, TypeError, KeyError):
            error = {"description": "no stream takes them; is `halfhalt serve` running?"}
        if key == _JOIN:
            if error:
                self._joined()
            elif self._joining:
                self._joining.until = min(self._joining.until, time.monotonic() + _ANSWER_WITHIN)
                self._registry.wake_gates()
        elif error is None or error.get("err_code") == _TOO_LARGE:
            self._finish(key, stored=error is None)
        else:
            self._refusals += 1
            _log.warn("the broker refuses events, and they stay queued: %s", error.get("description"))

    async def _on_delivery(self, message: Msg) -> None:
        try:
            delivery = codec.decode_delivery(message.data)
            if delivery.joined:
                self._joined(answered=True)
                return
            if not self._own_subject.fullmatch(delivery.reply):
                raise ProtocolError(f"its reply subject {delivery.reply[:100]!r} is not of this namespace's events")
        except ProtocolError as error:
            _log.warn("ignored a command: %s", error)
            return
        try:
            effects = commands.Effects()
            with lock:  # so that the receipt is queued ahead of the events that the command causes
                if receipt := commands.receive(self._registry, delivery, effects):
                    self._queue.put(delivery.reply, receipt)
            self._encode_now()
            effects.run_elsewhere()
        except Exception as error:
            _log.swallow("applying a command", error)


def _fits(payload: bytes, client: Client) -> bool:
    return len(payload) + _HEADER_BYTES <= min(client.max_payload, MAX_MESSAGE_BYTES)
