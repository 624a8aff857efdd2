"""Carries one request to its upstream, and the reply back, chunk by chunk."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from halfhalt import Cancelled
from halfhalt.driver import Wait, swallowing
from halfhalt_processor.ingress.gateway.apis import CHAT, Api
from halfhalt_processor.ingress.gateway.caller import OWN_HEADERS, credentials_in, is_codex
from halfhalt_processor.ingress.gateway.exchange import Exchange
from halfhalt_processor.ingress.gateway.history import dump
from halfhalt_processor.ingress.gateway.upstream import Upstream

Body = bytes | AsyncIterator[bytes] | None

_OF_ONE_HOP = (
    *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "TE", "Trailer"),
    *("Transfer-Encoding", "Upgrade", "Host", "Expect", *OWN_HEADERS),
)
_WILL_NOT_TAKE = (400, 413, 422)
_CHECKS = 4  # of a stream, within its timeout. They are counted, so that time in which we were frozen is not.


class Problem(NamedTuple):
    """An error of our own."""

    status: int
    code: str
    message: str

    def response(self, api: Api | None) -> web.Response:
        retry = {"x-should-retry": "true" if self.status >= 500 else "false"}
        body = dump((api or CHAT).error(*self))
        return web.Response(status=self.status, body=body, content_type="application/json", headers=retry)


def stopped(message: str) -> Problem:
    """Every client retries some status other than 400, or takes it for a bad key."""
    return Problem(400, "halfhalt_stopped", message)


CLOSING = Problem(503, "halfhalt_closing", "The halfhalt gateway is shutting down.")


def passed_on(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in (*_OF_ONE_HOP, *headers.get(hdrs.CONNECTION, "").split(",")):
        kept.popall(name.strip(), None)
    return kept


def headers_for(request: web.Request, upstream: Upstream) -> CIMultiDict[str]:
    headers = passed_on(request.headers)
    if upstream.login:
        headers[hdrs.AUTHORIZATION] = upstream.login
    return headers


def unreachable(upstream: Upstream, error: Exception) -> Problem:
    # Not the error's own words, which may hold the whole address, with a key in its query.
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = "its certificate is not trusted. Name its certificate authority in SSL_CERT_FILE"
    elif isinstance(cause := getattr(error, "os_error", error), socket.gaierror):
        why = "its name could not be resolved"
    else:
        why = os.strerror(cause.errno) if isinstance(cause, ConnectionError) and cause.errno else type(error).__name__
    return Problem(502, "halfhalt_unreachable", f"The halfhalt gateway's connection to {upstream.shown} failed: {why}")


class Relay:
    def __init__(self, request: web.Request, upstream: Upstream, url: URL, api: Api | None) -> None:
        self._request, self._upstream, self._url, self._api = request, upstream, url, api
        self.body: Body = None
        self.exchange: Exchange | None = None
        self.stream_timeout = 0.0
        self.on_sent: Callable[[], None] = lambda: None
        self._response: web.StreamResponse | None = None
        self._scope: asyncio.Timeout | None = None
        self.problem: Problem | None = None
        """What has gone wrong, unless the upstream has replied with an error."""
        self._watch: asyncio.TimerHandle | None = None
        self._quiet_checks = 0
        self._is_writing = self.is_held = False

    async def run(self, session: aiohttp.ClientSession) -> web.StreamResponse:
        error: Exception | None = None
        try:
            async with asyncio.timeout(None) as self._scope:
                await self._pass_gate()
                async with await self._send(session) as reply:
                    await self._pass_back(reply)
            assert self._response is not None
            return self._response
        except Cancelled:
            self.problem = stopped("")
        except (aiohttp.ClientError, OSError) as failure:  # with TimeoutError, which is how `break_in` gets here
            if self.problem is None and not self._is_writing and self._request.transport:
                self.problem = unreachable(self._upstream, failure)
            if self.problem and self.problem.status in (502, 504):
                error = (TimeoutError if self.problem.status == 504 else ConnectionError)(self.problem.message)
        finally:
            self._scope = None
            if self._watch:
                self._watch.cancel()
            if self.exchange:
                self.exchange.end(error)
        return await self._break_off()

    def break_in(self, problem: Problem) -> None:
        if self._scope and not self.problem:
            self.problem = problem
            self._scope.reschedule(0)

    async def _pass_gate(self) -> None:
        if exchange := self.exchange:
            loop, step = asyncio.get_running_loop(), exchange.step
            with swallowing("asking the gate"):
                self.is_held = isinstance(step.begin(), Wait)
                await step.await_()
                step.on_cancel(lambda: step.stopped and loop.call_soon_threadsafe(self.break_in, stopped("")))
            self.is_held = False

    async def _send(self, session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
        headers = headers_for(self._request, self._upstream)
        if self.exchange:
            headers.popall(hdrs.CONTENT_LENGTH, None)
            if accepted := headers.get(hdrs.ACCEPT_ENCODING):  # only what we can read, and a stream that we can end
                zipped = "gzip" in accepted and not self.exchange.asks_for_stream
                headers[hdrs.ACCEPT_ENCODING] = "gzip" if zipped else "identity"
            if self.exchange.asks_for_stream and self.stream_timeout:
                self._check_stream()

        async def send(body: Body) -> aiohttp.ClientResponse:
            method, proxy = self._request.method, self._upstream.proxy
            return await session.request(
                method, self._url, headers=headers, data=body, proxy=proxy, allow_redirects=False
            )

        for body in self._changed_bodies():
            if (reply := await send(body)).status not in _WILL_NOT_TAKE:
                return reply
            reply.close()
        return await send(self.body)

    def _changed_bodies(self) -> Iterator[bytes]:
        if self.exchange:
            with swallowing("adding a nudge to a request"):
                yield from self.exchange.bodies()

    async def _pass_back(self, reply: aiohttp.ClientResponse) -> None:
        self.body, exchange, content = None, self.exchange, reply.content
        self.on_sent()
        response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=passed_on(reply.headers))
        if exchange:
            with swallowing("reading a reply's headers"):
                exchange.begin_reply(reply.status, reply.headers, credentials_in(self._request.headers, self._url))
        # SDKs retry only a stream that has not begun, so its headers go with its first chunk.
        data = await content.readany() if exchange and exchange.is_stream else b""
        if data:
            response.content_length = None
        self._response, self._is_writing = response, True
        await response.prepare(self._request)
        self._is_writing = False
        while data := data or await content.readany():
            last = None
            if exchange:
                try:
                    # Codex gives up at a reply that has run out of tokens, but asks again after one that has no end.
                    if (last := exchange.feed(data)) is not None and not is_codex(self._request.headers):
                        last += exchange.ending()
                except Exception:  # `swallowing` around each chunk would cost as much as reading it
                    with swallowing("reading a reply"):
                        raise
                    exchange.end()
                    exchange = None
            if last is not None:
                reply.close()
            self._is_writing, self._quiet_checks = True, 0
            await response.write(data if last is None else last)
            self._is_writing, data = False, b""
            if last is not None:
                break
            if exchange and exchange.is_over:  # the client may not wait for more
                exchange.end()
                exchange = None
        if exchange:
            exchange.end(whole=True)
        self._is_writing = True
        await response.write_eof()

    def _check_stream(self) -> None:
        self._quiet_checks = 0 if self._is_writing else self._quiet_checks + 1
        if self._quiet_checks <= _CHECKS:
            self._watch = asyncio.get_running_loop().call_later(self.stream_timeout / _CHECKS, self._check_stream)
        else:
            message = f"The model's stream timed out: the halfhalt gateway heard nothing for {self.stream_timeout:g} s."
            self.break_in(Problem(504, "halfhalt_silent", message))

    async def _break_off(self) -> web.StreamResponse:
        problem, exchange, response = self.problem, self.exchange, self._response
        if problem and problem.status == 400 and exchange:
            problem = stopped(exchange.conversation.refuse())
        if response is None:
            return (problem or CLOSING).response(self._api)
        if problem and problem.status == 400 and self._api and exchange and exchange.is_between_events:
            with contextlib.suppress(OSError):
                await response.write_eof(self._api.error_event(*problem))
        elif transport := self._request.transport:
            transport.close()  # before the body's end, which every client takes for a broken connection
        return response
