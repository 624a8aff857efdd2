"""OTLP over HTTP. An exporter tries again after a 503, and drops the batch after any other refusal."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator

import nats.errors
import structlog
from aiohttp import web

from halfhalt._transports.access import Access
from halfhalt_processor.connection import SetupError, Unreachable
from halfhalt_processor.ingress.connection import LazyConnection
from halfhalt_processor.ingress.otlp import protobuf
from halfhalt_processor.ingress.otlp.decoding import spans_in
from halfhalt_processor.ingress.otlp.sender import BEAT_EVERY, Sender
from halfhalt_processor.ingress.otlp.traces import Traces

PATH = "/v1/traces"
PROTOBUF = "application/x-protobuf"
MAX_BODY = 16 * 1024 * 1024  # once it is decompressed
MAX_REQUESTS = 8
_READ_WITHIN = 30.0
_TELL_EVERY = 1.0
_FLUSH_WITHIN = 3.0
_BROKER_ERRORS = (Unreachable, SetupError, nats.errors.Error, TimeoutError)
_SMALLER = "lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE"

log = structlog.get_logger()


def add_route(app: web.Application, access: Access) -> None:
    route = _Route(access)
    app.router.add_post(PATH, route.handle)
    app.cleanup_ctx.append(route.lifetime)


class _Route:
    def __init__(self, access: Access) -> None:
        self._connection = LazyConnection(access)
        self._traces = Traces()
        self._sender: Sender | None = None
        self._requests = 0
        self._working = asyncio.Lock()
        """The work is done on another thread, so that it holds up no lease, and one piece at a time."""
        self._telling: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    async def handle(self, request: web.Request) -> web.Response:
        try:
            # At the first export, so that a daemon which gets none pays nothing.
            sender = self._sender = self._sender or Sender(self._connection)
        except ValueError as error:
            return _refuse(request, 500, f"the daemon's environment is wrong: {error}")
        self._telling = self._telling or asyncio.create_task(self._keep_telling(sender))
        if self._requests >= MAX_REQUESTS or sender.is_full:
            return _refuse(request, 503, "the daemon is busy, or cannot reach NATS; try again")
        self._requests += 1
        try:
            body = await asyncio.wait_for(request.clone(client_max_size=MAX_BODY).read(), _READ_WITHIN)
            async with self._working:
                await asyncio.to_thread(self._take, sender, body, request.content_type != PROTOBUF)
        except web.HTTPRequestEntityTooLarge:
            return _refuse(request, 413, f"a request may have {MAX_BODY >> 20} MiB; {_SMALLER}")
        except protobuf.TooMany as error:
            return _refuse(request, 413, f"{error}; {_SMALLER}")
        except (ValueError, web.RequestPayloadError) as error:
            return _refuse(request, 400, f"this is not an OTLP export of traces as {request.content_type}: {error}")
        except TimeoutError:
            return _refuse(request, 408, f"the body did not arrive within {_READ_WITHIN:g} s")
        finally:
            self._requests -= 1
        return web.Response(content_type=PROTOBUF) if request.content_type == PROTOBUF else web.json_response({})

    async def lifetime(self, _: web.Application) -> AsyncIterator[None]:
        yield
        self._closing.set()
        if self._telling:
            try:
                await asyncio.wait_for(self._telling, _FLUSH_WITHIN)
            except TimeoutError:
                log.warning("the last runs from traces were not published in time")
        await self._connection.close()

    def _take(self, sender: Sender, body: bytes, is_json: bool) -> None:
        sender.put(self._traces.add(spans_in(body, is_json), time.monotonic()))

    def _tell(self, sender: Sender, now: float) -> list[str]:
        sender.put(self._traces.tell(now))
        return self._traces.open_runs

    async def _keep_telling(self, sender: Sender) -> None:
        vouched_at, failing, last = 0.0, False, False
        while not last:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _TELL_EVERY)
            now, last = time.monotonic(), self._closing.is_set()
            try:
                async with self._working:
                    open_runs = await asyncio.to_thread(self._tell, sender, math.inf if last else now)
                await sender.send()
                if now - vouched_at >= BEAT_EVERY:
                    await sender.vouch_for(open_runs)
                    vouched_at = now
                failing = False
            except _BROKER_ERRORS as error:
                if not failing:
                    log.warning("runs from traces cannot be published, and wait", error=str(error) or repr(error))
                failing = True
            except Exception:
                log.exception("reading the traces failed, so the spans that were waiting are dropped")
                self._traces = Traces()


def _refuse(request: web.Request, status: int, message: str) -> web.Response:
    if request.content_type == PROTOBUF:
        return web.Response(body=protobuf.status_with(message), status=status, content_type=PROTOBUF)
    return web.json_response({"message": message}, status=status)
