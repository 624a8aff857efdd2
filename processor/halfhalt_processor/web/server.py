"""Routes, and the listening socket."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from halfhalt_processor.daemon import Daemon, SetupError

DAEMON = web.AppKey("daemon", Daemon)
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
async def serving(daemon: Daemon, host: str, port: int) -> AsyncIterator[str]:
    """Listen, and give the URL. Port 0 takes a free one."""
    app = web.Application()
    app[DAEMON] = daemon
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    shown = f"[{host}]" if ":" in host else host
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if (error.errno or 0) > 0 else str(error.strerror or error)
            raise SetupError(f"cannot listen on {shown}:{port}: {cause.lower()}. Choose another with --http") from None
        yield f"http://{shown}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
