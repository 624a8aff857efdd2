"""Routes, and the listening socket."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from halfhalt_processor.daemon import Daemon, SetupError
from halfhalt_processor.ingress.hooks import route as hooks
from halfhalt_processor.ingress.otlp import route as otlp
from halfhalt_processor.web.dashboard import add_dashboard
from halfhalt_processor.web.dashboard.api import DAEMON as DAEMON
from halfhalt_processor.web.guard import add_guard, is_loopback

routes = web.RouteTableDef()


@routes.get("/-/healthy")
async def healthy(request: web.Request) -> web.Response:
    return web.Response(text="healthy\n") if request.app[DAEMON].healthy else web.Response(text="stuck\n", status=503)


@routes.get("/-/ready")
async def ready(request: web.Request) -> web.Response:
    return web.Response(text="ready\n") if request.app[DAEMON].ready else web.Response(text="not ready\n", status=503)


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    body = generate_latest(request.app[DAEMON].metrics.registry)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


@asynccontextmanager
async def serving(
    daemon: Daemon, host: str, port: int, token: str | None = None, read_only: bool = False, headless: bool = False
) -> AsyncIterator[str]:
    """Listen, and give the URL. Port 0 takes a free one."""
    shown = f"[{host}]" if ":" in host else host
    if not token and not is_loopback(host):
        raise SetupError(
            f"other machines could reach {shown}:{port}, so it needs a token. "
            "Set HALFHALT_HTTP_TOKEN, for example from `openssl rand -hex 24`"
        )
    app = web.Application()
    app[DAEMON] = daemon
    add_guard(app, token, read_only)
    app.add_routes(routes)
    hooks.add_route(app, daemon.settings.access)
    otlp.add_route(app, daemon.settings.access)
    if not headless:
        add_dashboard(app, daemon)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error.strerror or error)
            raise SetupError(f"cannot listen on {shown}:{port}: {cause.lower()}. Choose another with --http") from None
        yield f"http://{shown}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
