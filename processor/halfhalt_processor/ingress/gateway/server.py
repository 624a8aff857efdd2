"""Listens, decides which requests are read, and drains at the end."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from yarl import URL

from halfhalt import Client
from halfhalt.driver import swallowing
from halfhalt_processor.ingress.gateway.apis import RESPONSES, Api, api_of
from halfhalt_processor.ingress.gateway.caller import WATCHED, caller_of, is_codex
from halfhalt_processor.ingress.gateway.conversation import Listener
from halfhalt_processor.ingress.gateway.conversations import Conversations
from halfhalt_processor.ingress.gateway.exchange import UNREADABLE, Exchange, Stopped, begin_exchange
from halfhalt_processor.ingress.gateway.history import History
from halfhalt_processor.ingress.gateway.relay import CLOSING, Problem, Relay, stopped
from halfhalt_processor.ingress.gateway.sockets import no_redirects, relay_socket
from halfhalt_processor.ingress.gateway.upstream import Upstream, Upstreams
from halfhalt_processor.replay.formats.fields import table, word

MAX_REQUEST = 32 << 20
MAX_HELD = 512 << 20
"""Bytes of all requests that wait for their upstream's answer."""

_SWEEP_EVERY = 0.5
_BUFFER = 1 << 16
_LINES: dict[str, Any] = {"max_line_size": 1 << 16, "max_field_size": 1 << 16}


@dataclass(frozen=True)
class Settings:
    upstreams: Upstreams
    agent: str = "agent"
    stream_timeout: float = 300.0
    """0 for none."""
    drain: float = 0.0


class Gateway:
    def __init__(self, settings: Settings, client: Client, listener: Listener) -> None:
        self._settings, self._client, self._listener = settings, client, listener
        self._conversations = Conversations(client, listener)
        self._relays: set[Relay] = set()
        self._held = 0
        self._draining = False
        self._session: aiohttp.ClientSession
        self._socket_session: aiohttp.ClientSession
        self.requests = 0
        """How many were for a model."""
        self.refusals = 0
        """How many of the latest were all refused, while no other was under way."""

    @contextlib.asynccontextmanager
    async def serving(self, host: str, port: int) -> AsyncIterator[str]:
        """Listen, and give the URL. Port 0 takes a free one. Raises OSError."""
        app = web.Application()
        app.router.add_get("/-/{check:healthy|ready}", self._check)
        app.router.add_route("*", "/{path:.*}", self._handle)
        (log := logging.getLogger("halfhalt.gateway.http")).addFilter(_without_request)
        options = {"logger": log, "access_log": None, "auto_decompress": False, **_LINES}
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, **options)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._conversations.close)
            self._session = await stack.enter_async_context(_session())
            self._socket_session = await stack.enter_async_context(_session(no_redirects()))
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await (site := web.TCPSite(runner, host, port, backlog=2048)).start()
            stack.callback(asyncio.create_task(self._sweep()).cancel)
            yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
            await site.stop()
            await self._drain()

    def fail_runs(self, error: Exception) -> None:
        """The agents have died of this."""
        self._conversations.close(error)

    async def _drain(self) -> None:
        self._draining, until = True, time.monotonic() + self._settings.drain
        while self._relays and time.monotonic() < until:
            for relay in self._relays:
                if relay.is_held:  # its client will ask again, elsewhere
                    relay.break_in(CLOSING)
            await asyncio.sleep(0.05)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            with swallowing("ending quiet runs"):
                self._conversations.sweep(time.monotonic())

    async def _check(self, request: web.Request) -> web.Response:
        if self._draining and request.match_info["check"] == "ready":
            return web.Response(text="not ready\n", status=503)
        return web.Response(text=f"{request.match_info['check']}\n")

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        api = api_of(request.path)
        if not (found := self._settings.upstreams.find(request.raw_path)):
            paths = ", ".join(f"/{name}" for name in self._settings.upstreams.by_name)
            message = f"The halfhalt gateway has no upstream for this path. It serves paths under {paths}."
            return Problem(404, "halfhalt_no_upstream", message).response(api)
        if request.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
            if api is RESPONSES and is_codex(request.headers):
                return web.Response(status=426)  # at which Codex turns to HTTP
            self._listener.blind("a WebSocket was passed on unread")
            return await relay_socket(request, *found, self._socket_session)
        relay, held = Relay(request, *found, api), 0

        def let_go() -> None:
            nonlocal held
            self._held, held = self._held - held, 0

        self._relays.add(relay)
        try:
            parts: list[bytes] = []
            if api and self._is_to_be_read(request):
                while held <= MAX_REQUEST and self._held <= MAX_HELD and (part := await request.content.readany()):
                    parts.append(part)
                    held, self._held = held + len(part), self._held + len(part)
                if held <= MAX_REQUEST and request.content.at_eof():
                    relay.body, parts = b"".join(parts), []
                    relay.exchange = self._begin(request, *found, api, relay.body)
                else:
                    self._listener.blind("a request was passed on unread: it is too large, or too many are waiting")
            if relay.body is None and request.body_exists:
                relay.body = _rest(parts, request)
            relay.stream_timeout, relay.on_sent, self.refusals = self._settings.stream_timeout, let_go, 0
            response = await relay.run(self._session)
            if relay.problem and relay.problem.status in (502, 504):
                self._listener.broke(relay.problem.message)
            if self._draining:
                response.force_close()
            return response
        except Stopped as stop:
            self.refusals += all(other is relay or not other.exchange for other in self._relays)
            return stopped(str(stop)).response(api)
        finally:
            let_go()
            self._relays.discard(relay)

    def _is_to_be_read(self, request: web.Request) -> bool:
        if request.method != hdrs.METH_POST or not self._client.active:
            return False
        self.requests += 1
        if WATCHED in request.headers:
            self._listener.blind("the agent reports its own runs, so the gateway passes its requests on unread")
        return WATCHED not in request.headers

    def _begin(self, request: web.Request, upstream: Upstream, url: URL, api: Api, body: bytes) -> Exchange | None:
        """Raises Stopped."""
        with swallowing("reading a request"):
            try:
                history = History(body, api.key)
                kept = history.field("conversation")
                named = kept if isinstance(kept, str) else word(table(kept), "id")
                caller = caller_of(request.headers, upstream.shown, url, self._settings.agent, named)
                return begin_exchange(api, history, caller, self._conversations, self._listener)
            except UNREADABLE:
                encoded = hdrs.CONTENT_ENCODING in request.headers
                self._listener.blind(
                    f"a request was passed on unread: it is {'compressed' if encoded else 'malformed'}"
                )
        return None


async def _rest(parts: list[bytes], request: web.Request) -> AsyncIterator[bytes]:
    while parts:
        yield parts.pop(0)
    async for part in request.content.iter_any():
        yield part


def _without_request(record: logging.LogRecord) -> bool:
    """aiohttp quotes the line that it cannot parse, which may hold a key."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
        record.msg, record.args, record.exc_info = "refused a request that is not valid HTTP", (), None
    return True


def _session(*traces: aiohttp.TraceConfig) -> aiohttp.ClientSession:
    """One that adds nothing, keeps nothing, and leaves it to the client to give up."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=30),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT),
        auto_decompress=False,
        read_bufsize=_BUFFER,
        trace_configs=list(traces),
        **_LINES,
    )
