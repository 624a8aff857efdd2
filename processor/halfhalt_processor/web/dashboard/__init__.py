"""The dashboard: static files, and a JSON API that reads the whole fleet from NATS."""

from pathlib import Path

from aiohttp import hdrs, web
from xxhash import xxh3_64_hexdigest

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
    files = _read_files()

    async def static(request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if (body := files.get(name)) is None:
            raise web.HTTPNotFound
        # The browser asks each time whether a file has changed, so an upgrade never mixes two releases' modules.
        headers = {hdrs.CACHE_CONTROL: "no-cache", hdrs.ETAG: f'"{xxh3_64_hexdigest(body)}"'}
        if headers[hdrs.ETAG] in request.headers.get(hdrs.IF_NONE_MATCH, ""):
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type=_TYPES[Path(name).suffix], charset="utf-8", headers=headers)

    app.add_routes([web.get("/", static), web.get("/static/{name:.+}", static)])


def _read_files() -> dict[str, bytes]:
    """The page names every module, so that the browser need not find them one import after another."""
    paths = sorted(path for path in _STATIC.rglob("*") if path.suffix in _TYPES)
    files = {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in paths}
    links = "".join(f'<link rel="modulepreload" href="static/{name}" />' for name in files if name.endswith(".js"))
    files["index.html"] = files["index.html"].replace(b"</head>", f"{links}</head>".encode())
    return files
