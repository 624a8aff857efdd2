"""The gateway as a proxy: it never hurts the agent."""

import asyncio
import gzip
import json
import socket
import ssl

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

import halfhalt
from halfhalt.testing import send
from halfhalt_processor.ingress.gateway import exchange, replies, server
from halfhalt_processor.ingress.gateway.apis import CHAT, MESSAGES, RESPONSES
from halfhalt_processor.ingress.gateway.conversations import Conversations
from halfhalt_processor.ingress.gateway.history import History
from halfhalt_processor.ingress.gateway.relay import unreachable
from halfhalt_processor.ingress.gateway.upstream import ANTHROPIC, Upstream, Upstreams, named_upstream
from tests.processor.wire import until
from tests.support import model
from tests.support.gateway import SEARCH, stuck
from tests.support.model import Call, Reply


async def echo(request):
    seen = {"target": request.raw_path, "headers": list(request.headers.items()), "body": (await request.read()).hex()}
    return web.json_response(seen, status=207, headers=[("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])


ECHO = [web.route("*", "/echo/{rest:.*}", echo)]


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "models/a%2Fb?x=%20&y", b""),
        ("POST", "messages/count_tokens", b'{"messages": []}'),
        ("PUT", "files", bytes(range(256)) * 900),
        ("POST", "chat/completions", b"not JSON"),
        ("POST", "responses", b'{"input": 7}'),
        ("POST", "responses", b'{"input": [7, null, {"role": []}], "model": {}, "conversation": []}'),
        ("POST", "messages", b'{"messages": [{"role": "assistant", "tool_calls": [1]}]}'),
        ("POST", "messages", b"[" * 5000),
    ],
    ids=range(8),
)
async def test_whatever_it_is_arrives_as_it_would_without_us(rig, method, path, body):
    await rig.start([], routes=ECHO)
    answers = []
    for base in (rig.upstream, rig.url, rig.url):
        url, headers = URL(f"{base}/echo/{path}", encoded=True), [("X-Twice", "1"), ("X-Twice", "2")]
        async with rig.http.request(method, url, data=body or None, headers=headers) as response:
            seen = await response.json()
            seen["headers"] = sorted(pair for pair in seen["headers"] if pair[0] != "Accept-Encoding")
            answers.append((response.status, response.headers.getall("Set-Cookie"), seen))
    assert answers[0] == answers[1] == answers[2]


async def test_a_request_past_the_limit_is_forwarded_unread(rig, monkeypatch):
    monkeypatch.setattr(server, "MAX_REQUEST", 1000)
    await rig.start(stuck)
    assert await (agent := rig.agent(prompt="x" * 500_000)).step() == "called"
    assert agent.untouched
    assert not rig.events
    assert "too large" in rig.heard.blind_spots[0]
    assert rig.gateway._held == 0


async def test_requests_that_wait_for_their_upstream_hold_a_bounded_memory(rig, monkeypatch):
    monkeypatch.setattr(server, "MAX_HELD", 25_000)
    go = asyncio.Event()

    async def slow(_):
        await go.wait()
        return Reply("Done.")

    await rig.start(slow)
    agents, steps = [rig.agent(prompt=f"{number} " * 5000) for number in range(6)], []
    for agent in agents:
        steps.append(asyncio.create_task(agent.step()))
        await until(lambda: len(rig.model.requests) == len(steps))
    assert rig.gateway._held < 40_000
    go.set()
    assert await asyncio.gather(*steps) == ["answered"] * 6
    assert all(agent.untouched for agent in agents)
    assert (len(rig.runs), rig.gateway._held) == (3, 0)
    assert "unread" in rig.heard.blind_spots[0]


async def test_a_request_that_an_adapter_reports_is_no_second_run(rig):
    await rig.start(stuck)
    assert await (agent := rig.agent(headers={"Halfhalt-Watched": "adapter"})).work(7) == "called"
    assert agent.untouched
    assert "Halfhalt-Watched" not in agent.request.headers
    assert (rig.runs, rig.gateway.requests) == ([], 7)
    assert "reports its own runs" in rig.heard.blind_spots[0]


async def test_a_reply_past_the_limit_is_forwarded_unread_and_is_no_empty_one(rig, monkeypatch, api, stream):
    monkeypatch.setattr(replies, "MAX_REPLY", 500)
    monkeypatch.setattr(exchange, "MAX_REPLY", 500)
    await rig.start([Reply([f"line {n} " * 20 for n in range(9)])])
    assert await (agent := rig.agent(api, stream=stream)).step() == "answered"
    assert agent.got == [agent.request.sent]
    assert "unread" in rig.heard.blind_spots[0]
    assert [step.response for step in rig.seen(halfhalt.StepCompleted)] == [None]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Conversations, "follow"),
        (Conversations, "file"),
        (exchange.Exchange, "bodies"),
        (exchange.Exchange, "begin_reply"),
        (exchange.Exchange, "feed"),
        (replies.ChatReader, "reply"),
        (halfhalt.Step, "begin"),
        (halfhalt.Step, "end"),
    ],
)
async def test_a_bug_in_our_reading_costs_the_agent_nothing(rig, monkeypatch, swallowed, owner, name):
    await rig.start([Reply("Look.", [SEARCH])])
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *_, **__: 1 / 0)
        assert await (agent := rig.agent(stream=True)).work() == "answered"
    assert agent.untouched
    assert agent.got == [request.sent for request in rig.model.requests]
    assert {type(error) for error in swallowed} == {ZeroDivisionError}
    swallowed.clear()


async def test_requests_go_through_with_no_broker(rig):
    await rig.start(stuck)
    client = halfhalt.Client().connect(f"nats://127.0.0.1:{closed_port()}")
    assert await (agent := rig.agent(urls=[await rig.add_gateway(client=client)])).work(12) == "called"
    assert agent.untouched


async def test_an_upstream_error_passes_unchanged_and_is_reported_without_the_key(rig, api, stream):
    body = b'{"error": {"message": "Rate limit reached for sk-made-up"}}'
    await rig.start([web.Response(status=429, body=body, headers={"Retry-After": "7", "X-Request-Id": "r1"})])
    assert await (agent := rig.agent(api, stream=stream)).step() == 429
    assert agent.got == [body]
    assert (agent.response.headers["Retry-After"], agent.response.headers["X-Request-Id"]) == ("7", "r1")
    (failed,) = await until(lambda: rig.seen(halfhalt.StepFailed))
    assert (failed.status_code, failed.retry_after, failed.model) == (429, 7, "gpt-5")
    assert "Rate limit reached for [key]" in str(failed.error)


@pytest.mark.parametrize(("key", "shown"), [("opensesame", "Wrong: [key]."), ("o", "Wrong: o.")])
async def test_a_key_in_the_address_is_masked_too_unless_it_is_a_placeholder(rig, key, shown):
    await rig.start([web.Response(status=401, text=f"Wrong: {key}.")])
    assert await rig.agent(urls=[await rig.add_gateway(upstream=f"{rig.upstream}/?key={key}")]).step() == 401
    assert shown in str((await until(lambda: rig.seen(halfhalt.StepFailed)))[0].error)


async def test_upstream_errors_open_the_shared_breaker_which_holds_only_that_model(rig):
    await rig.start(lambda request: web.Response(status=503) if request.json["model"] == "gpt-5" else Reply("Hi."))

    def is_held():
        return "throttle" in [event.on for event in rig.seen(halfhalt.Waiting)]

    steps = []
    while not is_held():
        assert len(steps) < 30
        steps.append(asyncio.create_task(rig.agent(prompt=f"Job {len(steps)}").step()))
        await until(lambda: steps[-1].done() or is_held())
    assert await rig.agent(model="gpt-4o").step() == "answered"
    *failed, held = steps
    assert {await one for one in failed} == {503}
    assert len(rig.model.requests) == len(failed) + 1
    held.cancel()


async def test_an_error_in_mid_stream_is_a_failure(rig):
    body = b'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}\n\n'
    await rig.start([web.Response(body=body, content_type="text/event-stream")])
    await (agent := rig.agent("messages", stream=True)).ask()
    assert agent.got == [body]
    assert "overloaded_error" in str(rig.seen(halfhalt.StepFailed)[0].error)


async def test_an_upstream_that_is_down_is_an_error_to_retry(rig):
    await rig.start([])
    agent = rig.agent(urls=[await rig.add_gateway(upstream=f"http://me:secret@127.0.0.1:{closed_port()}/?key=secret")])
    assert await agent.step() == 502
    assert b"Connection refused" in agent.got[0]
    assert b"secret" not in agent.got[0]
    assert rig.heard.breaks == [json.loads(agent.got[0])["error"]["message"]]
    assert rig.seen(halfhalt.StepFailed)[0].error_type == "ConnectionError"


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (aiohttp.ClientConnectorCertificateError(None, ssl.SSLCertVerificationError()), "SSL_CERT_FILE"),
        (aiohttp.ClientConnectorError(None, socket.gaierror(-2, "unknown")), "could not be resolved"),
    ],
    ids=["certificate", "name"],
)
def test_the_cause_of_a_failed_connection_is_named(error, words):
    assert words in unreachable(Upstream("https://127.0.0.1:9"), error).message


async def test_a_stream_that_breaks_upstream_breaks_for_the_client(rig):
    async def broken(request):
        await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        await response.write(b"data: {}\n\n")
        request.transport.close()
        return response

    await rig.start([], routes=[web.post("/broken/messages", broken)])
    with pytest.raises(aiohttp.ClientPayloadError):
        async with rig.http.post(f"{rig.url}/broken/messages", json={"messages": []}) as response:
            await response.read()


@pytest.fixture
async def elsewhere():
    """The address of a second server, which must get nothing."""
    got = []
    async with await asyncio.start_server(lambda _, writer: got.append(writer.close()), "127.0.0.1", 0) as other:
        yield f"127.0.0.1:{other.sockets[0].getsockname()[1]}"
    assert not got


async def test_a_redirect_is_not_followed(rig, elsewhere):
    async def moved(_):
        return web.Response(status=307, headers={"Location": f"http://{elsewhere}/"})

    await rig.start(moved, routes=[web.get("/v1/realtime", moved)])
    async with rig.http.post(f"{rig.url}/v1/messages", json={"messages": []}, allow_redirects=False) as response:
        assert response.status == 307
    with pytest.raises(aiohttp.WSServerHandshakeError, match="502"):
        await rig.http.ws_connect(f"{rig.url}/v1/realtime")


@pytest.mark.parametrize(
    ("line", "status"),
    [("GET /echo/a", 207), ("GET http://{}/echo/a", 404), ("GET //{}/echo/a", 404), ("CONNECT {}", 404)],
)
async def test_neither_a_header_nor_a_proxys_request_line_picks_the_upstream(rig, elsewhere, line, status):
    await rig.start([], routes=ECHO)
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    headers = f"Host: {elsewhere}\r\nX-Forwarded-Host: {elsewhere}"
    writer.write(f"{line.format(elsewhere)} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    assert int((await reader.readline()).split()[1]) == status
    writer.close()


async def test_the_refusal_of_a_websocket_keeps_its_status_and_headers(rig):
    async def busy(_):
        return web.Response(status=429, text="Later.", headers={"Retry-After": "7"})

    await rig.start([], routes=[web.get("/v1/realtime", busy)])
    with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
        await rig.http.ws_connect(f"{rig.url}/v1/realtime")
    assert (refusal.value.status, refusal.value.headers["Retry-After"]) == (429, "7")


async def test_a_request_that_is_not_http_leaves_no_key_in_the_log(rig, caplog):
    await rig.start([])
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    writer.write(b"POST /v1/messages HTTP/1.1\r\nHost: a\r\nX-Api-Key: opensesame\x01\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert "opensesame" not in caplog.text
    assert "not valid HTTP" in caplog.text


async def test_a_compressed_reply_is_read_and_passed_on_as_it_is(rig):
    body = gzip.compress(
        json.dumps({"content": [{"type": "text", "text": "Hi"}], "usage": {"input_tokens": 3}}).encode()
    )
    await rig.start([web.Response(body=body, headers={"Content-Encoding": "gzip"})])
    async with aiohttp.ClientSession(auto_decompress=False, headers={"Accept-Encoding": "zstd, gzip"}) as http:
        assert await (await http.post(f"{rig.url}/v1/messages", json={"messages": []})).read() == body
    assert rig.model.requests[0].headers["Accept-Encoding"] == "gzip"
    assert [(step.response, step.input_tokens) for step in rig.seen(halfhalt.StepCompleted)] == [("Hi", 3)]


async def test_a_stream_with_no_content_type_is_read(rig):
    body = b'data: {"choices": [{"delta": {"content": "Hi"}}], "usage": {"prompt_tokens": 3}}\n\ndata: [DONE]\n\n'
    await rig.start([web.Response(body=body, headers={"Content-Type": ""})])
    await rig.agent(stream=True).ask()
    assert [step.response for step in rig.seen(halfhalt.StepCompleted)] == ["Hi"]


async def test_a_stream_without_tokens_says_so(rig):
    await rig.start([])
    await (agent := rig.agent(stream=True, stream_options={})).step()
    assert agent.untouched
    assert "include_usage" in rig.heard.blind_spots[0]


async def test_no_chunk_is_held_back_and_a_client_that_leaves_closes_its_request(rig, api):
    await rig.start([Reply("Well", silent_after=2)])
    async with rig.agent(api, stream=True).post() as response:
        request = rig.model.requests[0]
        await until(lambda: request.sent.count(b"\n\n") == 2)
        assert await response.content.readexactly(len(request.sent)) == request.sent
        response.close()
    await request.closed.wait()
    assert [step.refused for step in rig.seen(halfhalt.StepFailed)] == ["cancelled"]


async def test_a_silent_stream_is_ended_so_that_the_client_retries(rig):
    await rig.start([Reply(silent_after=0), Reply("Well", silent_after=2)], stream_timeout=0.3)
    agent = rig.agent(stream=True)
    assert await agent.ask() == 504
    assert agent.response.headers["x-should-retry"] == "true"
    with pytest.raises(aiohttp.ClientPayloadError):
        await agent.ask()
    for request in rig.model.requests:
        await request.closed.wait()
    assert [step.error_type for step in rig.seen(halfhalt.StepFailed)] == ["TimeoutError"] * 2
    assert len(rig.runs) == 1


async def test_a_slow_reply_that_is_not_streamed_is_left_alone(rig):
    await rig.start(lambda _: asyncio.sleep(0.1, Reply("Done.")), stream_timeout=0.01)
    assert await rig.agent().step() == "answered"


async def test_shutdown_lets_open_requests_end_and_sends_held_ones_elsewhere(rig):
    go = asyncio.Event()

    async def slow(request):
        if b"slowly" in request.body:
            await go.wait()
        return Reply(calls=[SEARCH])

    await rig.start(slow)
    settings = server.Settings(Upstreams([("", Upstream(rig.upstream))]), drain=60)
    serving = server.Gateway(settings, halfhalt.Client().local(), rig.heard).serving("127.0.0.1", 0)
    urls = [await serving.__aenter__()]
    await (paused := rig.agent(urls=urls)).step()
    send(rig.runs[0], "pause")
    held, busy = (asyncio.create_task(agent.step()) for agent in (paused, rig.agent(prompt="slowly", urls=urls)))
    await until(lambda: len(rig.model.requests) == 2 and rig.seen(halfhalt.Waiting))
    closing = asyncio.create_task(serving.__aexit__(None, None, None))
    assert await held == 503
    assert not closing.done()
    go.set()
    assert await busy == "called"
    await closing
    assert len(rig.seen(halfhalt.ExecutionEnded)) == 2


async def test_a_websocket_passes_through(rig):
    async def parrot(request):
        await (socket := web.WebSocketResponse(protocols=["realtime"])).prepare(request)
        await socket.send_str(await socket.receive_str() + request.headers["Authorization"])
        await socket.close(code=4001)
        return socket

    await rig.start([], routes=[web.get("/v1/realtime", parrot)])
    async with rig.http.ws_connect(
        f"{rig.url}/v1/realtime", protocols=["realtime"], headers={"Authorization": "b"}
    ) as ws:
        await ws.send_str("a")
        assert (await ws.receive_str(), ws.protocol, (await ws.receive()).data) == ("ab", "realtime", 4001)


@pytest.mark.parametrize(
    ("upstream", "target", "url"),
    [
        ("http://up.test", "/v1/messages?beta=true", "http://up.test/v1/messages?beta=true"),
        ("http://up.test/v1/", "/v1/responses", "http://up.test/v1/responses"),
        ("http://up.test/v1", "/responses", "http://up.test/v1/responses"),
        ("http://up.test/openai?version=1", "/responses?a", "http://up.test/openai/responses?version=1&a"),
        ("a=http://up.test/v1", "/a/v1/models", "http://up.test/v1/models"),
        (ANTHROPIC, "/messages", f"{ANTHROPIC}/v1/messages"),
        ("http://up.test", "//other.test/x", "http://up.test//other.test/x"),
        ("a=http://up.test", "/a/@other.test", "http://up.test/@other.test"),
        ("a=http://up.test", "/a@other.test/", None),
        ("http://up.test", "http://other.test/x", None),
        ("http://up.test/v1", "/../admin", None),
        ("http://up.test/v1", "/%2e%2E/admin", None),
    ],
)
def test_no_request_chooses_its_upstream(upstream, target, url):
    found = Upstreams([named_upstream(upstream)]).find(target)
    assert (found and str(found[1])) == url


@settings(max_examples=25)
@given(
    st.sampled_from(["chat", "responses", "messages"]), st.text(max_size=20), st.lists(st.integers(1, 400), max_size=9)
)
def test_a_stream_reads_as_its_whole_reply_wherever_it_is_split(name, text, sizes):
    api, whole = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES}[name], {}
    reply = Reply([text, "."], [Call("a", {"x": text}), Call("b", {})], "Hm.")
    events = list(model._EVENTS[name](reply, {}, "1" * 24, whole))
    data = "".join(f": ping\n\ndata: {json.dumps(one, ensure_ascii=False)}\n\n" for one in events).encode()
    streamed, at_once = api.reader(), api.reader()
    for size in [*sizes, len(data)]:
        streamed.feed(data[:size])
        data = data[size:]
    at_once.read_whole(json.dumps(whole).encode())
    assert streamed.reply() == at_once.reply()
    assert (streamed.reply().text, streamed.reply().calls[0].args) == (f"{text}.", {"x": text})


async def test_only_the_end_of_a_history_is_parsed(rig, monkeypatch):
    await rig.start(Reply(calls=[Call("read", {"page": n})]) for n in range(99))
    await (agent := rig.agent(tool=str)).work(20)
    parsed, item = set(), History.item
    monkeypatch.setattr(History, "item", lambda self, index: parsed.add(index) or item(self, index))
    await agent.step()
    assert parsed == {0, 38, 39, 40}
