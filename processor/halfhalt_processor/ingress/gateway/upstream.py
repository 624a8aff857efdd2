"""Where requests go. A request's path picks one of the configured upstreams, and can name no other place."""

import base64
import re
import urllib.request
from collections.abc import Iterable
from urllib.parse import unquote

from yarl import URL

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"
LOOPBACK = ("127.0.0.1", "localhost", "::1")

_NAMED = re.compile(r"([A-Za-z_][\w-]*)=(.*)", re.ASCII | re.DOTALL)
_CLIMBS = re.compile(r"(?:^|[/\\])\.\.(?:[/\\;]|$)")


class Upstream:
    def __init__(self, text: str) -> None:
        """Raises ValueError, whose message leaves the address out: it may hold a key."""
        try:
            url = URL(text.strip())
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError(f"write the address with its scheme and host, like {OPENAI}")
        self._origin, self._query = url.origin(), url.raw_query_string
        self.path = url.raw_path.rstrip("/")
        self.shown = f"{self._origin}{self.path}"
        login = f"{url.user or ''}:{url.password or ''}".encode()
        self.login = f"Basic {base64.b64encode(login).decode()}" if login != b":" else None
        direct = url.host in LOOPBACK or urllib.request.proxy_bypass(url.host)
        self.proxy = None if direct else _with_scheme(urllib.request.getproxies().get(url.scheme))

    def url_for(self, path: str, query: str) -> URL:
        """Clients differ on whether `/v1` is theirs to add, so it comes out once either way."""
        if self.path.endswith("/v1") and path.startswith("/v1/"):
            path = path.removeprefix("/v1")
        elif self.shown == ANTHROPIC and path.startswith("/messages"):
            path = f"/v1{path}"
        query = "&".join(filter(None, (self._query, query)))
        return URL(f"{self._origin}{self.path}{path}{'?' * bool(query)}{query}", encoded=True)


def _with_scheme(proxy: str | None) -> str | None:
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def named_upstream(text: str) -> tuple[str, Upstream]:
    """From `URL` or `NAME=URL`. Raises ValueError."""
    named = _NAMED.fullmatch(text.strip())
    return (named[1], Upstream(named[2])) if named else ("", Upstream(text))


class Upstreams:
    """Each with a name is served under `/NAME`, and the one without has all other paths."""

    def __init__(self, upstreams: Iterable[tuple[str, Upstream]]) -> None:
        """Raises ValueError."""
        self.by_name: dict[str, Upstream] = {}
        for name, upstream in upstreams:
            if self.by_name.setdefault(name, upstream) is not upstream:
                raise ValueError("give each upstream a name of its own, as in --upstream anthropic=URL")

    def find(self, target: str) -> tuple[Upstream, URL] | None:
        """For the target of a request line."""
        path, _, query = target.partition("?")
        if not path.startswith("/") or _CLIMBS.search(unquote(path)):
            return None
        name, slash, rest = path[1:].partition("/")
        if name and (upstream := self.by_name.get(name)):
            return upstream, upstream.url_for(slash + rest, query)
        return (upstream, upstream.url_for(path, query)) if (upstream := self.by_name.get("")) else None
