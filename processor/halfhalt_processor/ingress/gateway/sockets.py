"""Passes a WebSocket through, unread."""

import asyncio
import contextlib

import aiohttp
from aiohttp import WSMsgType, hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from halfhalt_processor.ingress.gateway.relay import headers_for, passed_on, unreachable
from halfhalt_processor.ingress.gateway.upstream import Upstream

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
_MAX_MESSAGE = 64 << 20


def no_redirects() -> aiohttp.TraceConfig:
    """For the session of WebSockets: `ws_connect` would follow a redirect, key and all, and has no option for that."""

    async def refuse(_session: object, _context: object, redirect: aiohttp.TraceRequestRedirectParams) -> None:
        redirect.response.close()
        raise aiohttp.TooManyRedirects(redirect.response.request_info, ())

    (trace := aiohttp.TraceConfig()).on_request_redirect.append(refuse)
    return trace


async def relay_socket(
    request: web.Request, upstream: Upstream, url: URL, session: aiohttp.ClientSession
) -> web.StreamResponse:
    headers = headers_for(request, upstream)
    for name in (hdrs.SEC_WEBSOCKET_KEY, hdrs.SEC_WEBSOCKET_VERSION, hdrs.SEC_WEBSOCKET_EXTENSIONS):
        headers.popall(name, None)
    offered = [name.strip() for names in headers.popall(hdrs.SEC_WEBSOCKET_PROTOCOL, ()) for name in names.split(",")]
    try:
        far = await session.ws_connect(
            url, headers=headers, protocols=offered, proxy=upstream.proxy, max_msg_size=_MAX_MESSAGE
        )
    except aiohttp.WSServerHandshakeError as refusal:
        kept = passed_on(CIMultiDictProxy(CIMultiDict(refusal.headers or {})))
        for name in (hdrs.CONTENT_LENGTH, hdrs.CONTENT_ENCODING):  # aiohttp has dropped the body
            kept.popall(name, None)
        return web.Response(status=refusal.status if refusal.status >= 400 else 502, headers=kept)
    except (aiohttp.ClientError, OSError) as error:
        return unreachable(upstream, error).response(None)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(far.close)
        near = web.WebSocketResponse(protocols=[far.protocol] if far.protocol else (), max_msg_size=_MAX_MESSAGE)
        await near.prepare(request)
        await asyncio.gather(_copy(near, far), _copy(far, near))
    return near


async def _copy(source: _Socket, sink: _Socket) -> None:
    with contextlib.suppress(OSError):
        while (message := await source.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            await (sink.send_str if message.type is WSMsgType.TEXT else sink.send_bytes)(message.data)
        if message.type is WSMsgType.CLOSE and message.data:
            await sink.close(code=message.data, message=(message.extra or "").encode())
    await sink.close()
