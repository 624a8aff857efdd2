"""The HTTP side. Claude Code goes on after any status but 2xx, so each refusal here fails open."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator

import structlog
from aiohttp import web

from halfhalt import Client
from halfhalt._transports.access import Access
from halfhalt_processor.ingress.claude_code import hook_json
from halfhalt_processor.ingress.claude_code.hook_json import AGENT, LONGEST_MAX_WAIT, MAX_WAIT, PATH, Answer, Hook
from halfhalt_processor.ingress.claude_code.sessions import Sessions

MAX_BODY = 16 * 1024 * 1024  # a batch carries whole results, with their images
_SWEEP_EVERY = 5.0

log = structlog.get_logger()


def add_route(app: web.Application, access: Access) -> None:
    route = _Route(access)
    app.router.add_post(PATH, route.handle)
    app.cleanup_ctx.append(route.lifetime)


class _Route:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._client = Client()
        self._sessions = Sessions(self._client)

    async def handle(self, request: web.Request) -> web.Response:
        max_wait, hook = _max_wait(request), await _hook(request)
        answer: Answer = {}
        try:
            # At the first hook, so that a daemon which gets none pays nothing.
            if self._client.active or self._client.connect(self._access, linger=0.01).active:
                answer = await self._sessions.answer(hook, request.query.get("agent") or AGENT, max_wait)
        except Exception:
            log.exception("a Claude Code hook failed, and the session carries on", hook=hook.hook_event_name)
        return web.json_response(answer)

    async def lifetime(self, _: web.Application) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(self._sweep())
        yield
        sweeping.cancel()
        self._sessions.close()
        await asyncio.to_thread(self._client.disconnect)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            self._sessions.sweep(time.monotonic())


def _max_wait(request: web.Request) -> float:
    seconds = math.nan
    with contextlib.suppress(ValueError):
        seconds = float(request.query.get("max_wait", MAX_WAIT))
    if not 0 < seconds <= LONGEST_MAX_WAIT:
        raise web.HTTPBadRequest(text=f"`max_wait` must be seconds, above 0 and up to {LONGEST_MAX_WAIT:g}\n")
    return seconds


async def _hook(request: web.Request) -> Hook:
    try:
        return hook_json.read_hook(await request.clone(client_max_size=MAX_BODY).read())
    except web.HTTPRequestEntityTooLarge as refusal:
        refusal.text = f"a hook may have {MAX_BODY >> 20} MiB\n"
        raise
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"this is not the JSON of a Claude Code hook: {error}\n") from None
