"""The dashboard: static files, and a JSON API that reads the whole fleet from NATS."""

from pathlib import Path

from aiohttp import hdrs, web

from halfhalt_processor.daemon import Daemon
from halfhalt_processor.web.dashboard.api import READER, routes
from halfhalt_processor.web.dashboard.reader import Reader

_STATIC = Path(__file__).parent / "static"
# The machine's own table may be wrong, and a browser runs no module of another type.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def add_dashboard(app: web.Application, daemon: Daemon) -> None:
    app[READER] = Reader(daemon.settings, f"halfhalt {daemon.name} dashboard")
    app.on_cleanup.append(lambda _: app[READER].close())
    app.add_routes(routes)
    files = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*") if path.suffix in _TYPES}

    async def static(request: web.Request) -> web.FileResponse:
        if not (path := files.get(request.match_info.get("name", "index.html"))):
            raise web.HTTPNotFound
        # The browser asks each time whether a file has changed, so an upgrade never mixes two releases' modules.
        headers = {hdrs.CONTENT_TYPE: f"{_TYPES[path.suffix]}; charset=utf-8", hdrs.CACHE_CONTROL: "no-cache"}
        return web.FileResponse(path, headers=headers)

    app.add_routes([web.get("/", static), web.get("/static/{name:.+}", static)])
