"""Who may use the HTTP server.

Without a token it trusts this machine, so it must keep out web pages that a browser here has open. With one, it
trusts whoever sends it: no cookie carries it, so no other page can borrow it.
"""

import hmac
import ipaddress
import re
from urllib.parse import urlsplit

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from halfhalt_processor.ingress.otlp import route as otlp

READ_ONLY = web.AppKey("read_only", bool)
_TOKEN = web.AppKey("token", bytes)
_WITHOUT_TOKEN = ("/", "/-/healthy", "/-/ready")
_READING = (hdrs.METH_GET, hdrs.METH_HEAD)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def add_guard(app: web.Application, token: str | None, read_only: bool) -> None:
    app[_TOKEN] = (token or "").encode()
    app[READ_ONLY] = read_only
    app.middlewares.append(_guard)
    app.on_response_prepare.append(_add_headers)


def check_token(text: str) -> str:
    token = text.strip()  # a token from a file ends in a newline
    if not re.fullmatch(r"[!-~]{16,1024}", token):
        raise ValueError("use 16 or more ASCII characters and no spaces, for example from `openssl rand -hex 24`")
    return token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    token = request.app[_TOKEN]
    if not token and not _names_loopback(request):
        return _refuse(403, "without a token, the Host must be localhost or a loopback address; set --http-token")
    if _is_cross_site(request):
        return _refuse(403, "requests from other sites are refused")
    if token and _needs_token(request) and not _carries(request, token):
        response = _refuse(401, "send the daemon's token, as `Authorization: Bearer TOKEN`")
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
        return response
    if request.method not in _READING:
        # A page can post other types to another origin without the browser asking first.
        types = ["application/json", *[otlp.PROTOBUF] * (request.path == otlp.PATH)]
        if request.content_type not in types:
            return _refuse(415, f"send the body with Content-Type: {' or '.join(types)}")
        if request.app[READ_ONLY] and request.path.startswith("/api/"):
            return _refuse(403, "this daemon was started with --read-only; use the command line")
    return await handler(request)


def _names_loopback(request: web.Request) -> bool:
    """A page whose own name has been pointed at this machine (DNS rebinding) still sends that name."""
    try:
        return is_loopback(urlsplit(f"//{request.headers.get(hdrs.HOST, 'localhost')}").hostname or "")
    except ValueError:
        return False


def _is_cross_site(request: web.Request) -> bool:
    if request.method in _READING and request.path == "/":
        return False  # a link in an alert; the page holds no data, and cannot be framed
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get(hdrs.ORIGIN)
    return origin is not None and origin.partition("://")[2].lower() != request.host.lower()


def _needs_token(request: web.Request) -> bool:
    """By the route that matched, since a path has many spellings."""
    route = resource.canonical if (resource := request.match_info.route.resource) else ""
    return not (route in _WITHOUT_TOKEN or f"{route}/".startswith("/static/"))


def _carries(request: web.Request, token: bytes) -> bool:
    scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(errors="replace"), token)


def _refuse(status: int, error: str) -> web.Response:
    return web.json_response({"error": error}, status=status)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
