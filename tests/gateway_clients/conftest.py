"""Each real client, a gateway, and a scripted model. Every address that a client is given is on loopback."""

import sys
from dataclasses import dataclass

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.gateway_clients.clients import CLIENTS
from tests.support.gateway import rigged
from tests.support.model import Model, Reply


@pytest.fixture(params=CLIENTS)
def client(request, tmp_path):
    return CLIENTS[request.param](tmp_path / "home")


def with_side_requests(script):
    """A CLI also asks for such things as a title, with no tools."""
    if not callable(script):
        replies = iter(script)
        return with_side_requests(lambda _: next(replies, Reply("Done.")))
    return lambda request: Reply("A title") if b"You are a title generator" in request.body else script(request)


async def start(client, url, model_url, *flags, **given):
    client.env |= {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
    client.env |= {"OPENAI_API_KEY": "made-up", "ANTHROPIC_API_KEY": "made-up"}
    # Whatever else it would fetch ends at the scripted model, which is no proxy.
    client.env |= {"HTTP_PROXY": model_url, "HTTPS_PROXY": model_url, "NO_PROXY": "127.0.0.1"}
    return await client.run(url, {}, *flags, **given)


@pytest.fixture
def under_run(client):
    """Runs the client under `halfhalt run`. Gives how it ended, and the model."""

    async def run(script, *options, delay=0.0):
        model = Model(with_side_requests(script), delay)
        async with TestServer(model.app) as server:
            url = str(server.make_url("")).rstrip("/")
            under = sys.executable, "-m", "halfhalt_processor", "run", *options, "--"
            return await start(client, url, url, under=under), model

    return run


@dataclass
class Tapped:
    """A request and its reply, as the client has them."""

    body: bytes
    got: bytes = b""


@pytest.fixture
async def rig():
    async with rigged() as rig:
        yield rig


@pytest.fixture
def through(client, rig):
    """Runs the client against a gateway in this process. With `tap`, a list, its side of each request is noted."""

    async def run(script, *flags, tap=None, policy=None, **settings):
        await rig.start(with_side_requests(script), policy, **settings)
        if tap is None:
            return await start(client, rig.url, rig.upstream, *flags)

        async def note(request):
            one = Tapped(await request.read())
            async with rig.http.request(
                request.method, rig.url + request.raw_path, data=one.body, headers=request.headers
            ) as reply:
                one.got = await reply.read()
            tap.extend([one] * (reply.status == 200))
            return web.Response(status=reply.status, body=one.got, content_type=reply.content_type)

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", note)
        async with TestServer(app) as server:
            return await start(client, str(server.make_url("")).rstrip("/"), rig.upstream, *flags)

    return run
