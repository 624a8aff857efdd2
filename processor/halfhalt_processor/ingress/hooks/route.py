"""The HTTP side. A CLI goes on after any status but 2xx, so each refusal here fails open."""

import asyncio
import contextlib
import functools
import ipaddress
import math
import time
from collections.abc import AsyncIterator

import msgspec
import structlog
from aiohttp import web

from halfhalt import Client
from halfhalt._transports.access import Access
from halfhalt_processor.ingress.connection import LazyConnection
from halfhalt_processor.ingress.hooks import transcripts
from halfhalt_processor.ingress.hooks.clis import CLAUDE_CODE, CLIS, Cli
from halfhalt_processor.ingress.hooks.handover import Handover
from halfhalt_processor.ingress.hooks.hook_json import LONGEST_MAX_WAIT, MAX_WAIT, Answer, Hook, Reply
from halfhalt_processor.ingress.hooks.sessions import Sessions
from halfhalt_protocol.subjects import hash_id

MAX_BODY = 16 * 1024 * 1024  # a batch carries whole results, with their images
_SWEEP_EVERY = 5.0
_BLIND_AFTER = 3
_MAX_BLIND = 1024

log = structlog.get_logger()


def add_route(app: web.Application, access: Access) -> None:
    route = _Route(access)
    for cli in CLIS.values():
        app.router.add_post(cli.path, functools.partial(route.handle, cli))
    app.cleanup_ctx.append(route.lifetime)


class _Route:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._client = Client()
        self._connection = LazyConnection(access)
        self._handover = Handover(self._connection)
        self._sessions = {name: Sessions(self._client, cli) for name, cli in CLIS.items()}
        self._misses: dict[str, int] = {}
        """For a session, how many steps in a row have ended with no reply in its transcript."""

    async def handle(self, cli: Cli, request: web.Request) -> web.Response:
        max_wait, hook = _max_wait(request), await _hook(cli, request)
        answer: Answer = {}
        try:
            # At the first hook, so that a daemon which gets none pays nothing.
            if self._client.active or self._client.connect(self._access, linger=0.01).active:
                answer = await self._answer(cli, hook, request, max_wait)
        except Exception:
            log.exception("a hook failed, and the session carries on", cli=cli.name, hook=hook.hook_event_name)
        if (
            answer
            and hook.hook_event_name == "SessionEnd"
            and request.headers.get("User-Agent", "").startswith("axios")
        ):
            # `claude -p` shows no stop reason. All that it prints is an answer to this hook that is not JSON.
            return web.Response(text=answer["systemMessage"])
        return web.json_response(answer)

    async def _answer(self, cli: Cli, hook: Hook, request: web.Request, max_wait: float) -> Answer:
        sessions = self._sessions[cli.name]
        taken = self._handover.is_taken(hook.session_id, self._client.namespace)
        if hook.hook_event_name == "SessionEnd":
            self._handover.forget(hook.session_id)
        if taken:
            sessions.hand_over(hook)
            return {}
        if (
            cli.name in transcripts.READERS
            and hook.hook_event_name in transcripts.EVENTS
            and sessions.awaits_reply(hook)
        ):
            await self._find_replies(cli, hook, request)
        return await sessions.answer(hook, request.query.get("agent") or cli.name, max_wait)

    async def _find_replies(self, cli: Cli, hook: Hook, request: web.Request) -> None:
        misses = self._misses.pop(session := hash_id(hook.session_id), 0)
        if hook.replies is None and cli is CLAUDE_CODE and _is_from_this_machine(request):
            fields = msgspec.structs.asdict(hook) | {"tool_calls": list(map(msgspec.structs.asdict, hook.tool_calls))}
            wait = transcripts.WAIT if misses < _BLIND_AFTER else 0.0
            found = await asyncio.to_thread(transcripts.replies_for, cli.name, fields, wait)
            with contextlib.suppress(msgspec.ValidationError):
                hook.replies = msgspec.convert(found, list[Reply])
        if hook.replies:
            return
        self._misses[session] = misses + 1
        if len(self._misses) > _MAX_BLIND:
            del self._misses[next(iter(self._misses))]
        if misses + 1 == _BLIND_AFTER:
            log.warning(
                "this session's transcript cannot be read, so its tokens are not counted and its answers to nudges are "
                "not heard; use `halfhalt hooks --relay` if the daemon runs elsewhere, and let the CLI save sessions",
                cli=cli.name,
                session_id=hook.session_id[:100],
            )

    async def lifetime(self, _: web.Application) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(self._sweep())
        yield
        sweeping.cancel()
        self._handover.close()
        for sessions in self._sessions.values():
            sessions.close()
        await self._connection.close()
        await asyncio.to_thread(self._client.disconnect)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            for sessions in self._sessions.values():
                sessions.sweep(time.monotonic())


def _is_from_this_machine(request: web.Request) -> bool:
    """Only then does a path in the request mean a file here."""
    if "Forwarded" in request.headers or "X-Forwarded-For" in request.headers:
        return False
    return bool(request.remote) and ipaddress.ip_address(request.remote or "").is_loopback


def _max_wait(request: web.Request) -> float:
    seconds = math.nan
    with contextlib.suppress(ValueError):
        seconds = float(request.query.get("max_wait", MAX_WAIT))
    if not 0 < seconds <= LONGEST_MAX_WAIT:
        raise web.HTTPBadRequest(text=f"`max_wait` must be seconds, above 0 and up to {LONGEST_MAX_WAIT:g}\n")
    return seconds


async def _hook(cli: Cli, request: web.Request) -> Hook:
    try:
        return cli.read(await request.clone(client_max_size=MAX_BODY).read())
    except web.HTTPRequestEntityTooLarge as refusal:
        refusal.text = f"a hook may have {MAX_BODY >> 20} MiB\n"
        raise
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"this is not the JSON of a hook of {cli.name}: {error}\n") from None
