"""Who may use the HTTP server."""

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from yarl import URL

from halfhalt._transports.access import Access
from halfhalt_processor.daemon import Daemon, Settings, SetupError
from halfhalt_processor.web import serving
from halfhalt_processor.web.guard import add_guard, check_token

TOKEN = "0123456789abcdef"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
async def guarded(tmp_path):
    """Makes a guarded server, and gives a function from a request to its status."""
    clients = []

    async def answer(request):
        return web.Response(text="secret")

    async def make(token=None, read_only=False):
        app = web.Application()
        add_guard(app, token, read_only)
        for path in ("/", "/-/ready", "/metrics", "/api/v1/runs", "/hooks"):
            app.router.add_route("*", path, answer)
        (tmp_path / "app.js").write_text("")
        app.router.add_static("/static", tmp_path)
        clients.append(client := TestClient(TestServer(app)))
        await client.start_server()

        async def status(path, method="GET", **headers):
            url = URL(str(client.make_url("")) + path, encoded=True)
            headers = {name: value.format(origin=url.origin()) for name, value in headers.items()}
            async with client.session.request(method, url, headers=headers) as response:
                assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
                assert "Access-Control-Allow-Origin" not in response.headers
                assert response.status == 200 or "secret" not in await response.text()
                return response.status

        return status

    yield make
    for client in clients:
        await client.close()


async def test_without_a_token_only_loopback_names_are_served(guarded):
    status = await guarded()
    for host in ("localhost:8470", "LOCALHOST", "127.0.0.1:1", "[::1]:8470"):
        assert await status("/metrics", Host=host) == 200
    for host in ("rebound.example:8470", "127.0.0.1.example", "localhost.example", "[", ""):
        assert await status("/metrics", Host=host) in (400, 403)
        assert await status("/", Host=host) in (400, 403)


@pytest.mark.parametrize("token", [None, TOKEN])
async def test_other_sites_may_only_link_to_the_page(guarded, token):
    status = await guarded(token)
    for ours in ({}, {"Origin": "{origin}"}, {"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}):
        assert await status("/api/v1/runs", "POST", **ours, **JSON, **BEARER) == 200
    for theirs in (
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        for method in ("GET", "POST", "OPTIONS"):
            assert await status("/api/v1/runs", method, **theirs, **JSON, **BEARER) == 403
        assert await status("/", **theirs) == 200
    assert await status("/hooks", "POST", **{"Content-Type": "text/plain"}, **BEARER) == 415


async def test_a_token_guards_all_but_the_page_and_the_probes(guarded):
    status = await guarded(TOKEN)
    for path in ("/", "/-/ready", "/static/app.js"):
        assert await status(path, Host="10.0.0.7:8470") == 200
    for path in ("/metrics", "/api/v1/runs", "/hooks"):
        assert await status(path, Host="halfhalt.internal", **BEARER) == 200
        assert await status(path) == await status(f"{path}?token={TOKEN}") == 401
        for wrong in (TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}0", "Bearer ", "Bearer é"):
            assert await status(path, Authorization=wrong) == 401
    assert await status("/static/../metrics") != 200


async def test_read_only_refuses_commands_and_still_answers_hooks(guarded):
    status = await guarded(read_only=True)
    assert await status("/api/v1/runs") == await status("/hooks", "POST", **JSON) == 200
    assert await status("/api/v1/runs", "POST", **JSON) == 403


def test_a_token_is_trimmed_and_a_weak_one_refused():
    assert check_token(f"{TOKEN}\r\n") == TOKEN
    for weak in ("admin", " ", f"{TOKEN} {TOKEN}", "é" * 20):
        with pytest.raises(ValueError, match="16 or more"):
            check_token(weak)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "halfhalt.internal"])
async def test_it_does_not_listen_beyond_loopback_without_a_token(host, monkeypatch):
    monkeypatch.delattr(web, "TCPSite")
    with pytest.raises(SetupError, match="HALFHALT_HTTP_TOKEN"):
        async with serving(Daemon(Settings(access=Access(url="nats://127.0.0.1:1"))), host, 0):
            pass


async def test_the_daemon_takes_its_token_from_the_environment(start_daemon, monkeypatch):
    monkeypatch.setenv("HALFHALT_HTTP_TOKEN", TOKEN)
    daemon = start_daemon()
    assert daemon.get("/metrics")[0] == 401
    async with aiohttp.request("GET", f"{daemon.http}/metrics", headers=BEARER) as response:
        assert "halfhalt_ready 1.0" in await response.text()
    assert TOKEN not in daemon.log_path.read_text()
