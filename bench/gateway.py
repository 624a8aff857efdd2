"""What the gateway adds to a request and to each streamed chunk, beside a bare pass-through and Portkey's gateway."""

import asyncio
import http.client
import itertools
import json
import os
import random
import shutil
import socket
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from statistics import median

import aiohttp
import psutil
from aiohttp import web

from bench.rig import beside, running_broker, running_processor
from bench.table import Effort, Row, main, micros, millis
from tests.support.broker import free_port, wait_until
from tests.support.gateway_process import GatewayProcess

PORTKEY = Path(__file__).parents[1] / ".tools/portkey/node_modules/@portkey-ai/gateway/build/start-server.js"
_PATH = "/v1/chat/completions"
_RESULT_CHARS = 4700  # so that the request of turn 20 has 100 KB
_TIMED_TURNS = 5  # of each conversation, around the one that is named
_STREAMS, _PACE = 20, 0.01
_PACED, _PAUSE = "Take your time over change", 0.02  # for the model, and again for the tool
_USAGE = {"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1020}
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-5"}
_serials = itertools.count()


@dataclass
class Way:
    """To the model."""

    port: int
    pid: int
    headers: dict[str, str] = field(default_factory=dict)

    def cpu(self) -> float:
        return sum(psutil.Process(self.pid).cpu_times()[:2])

    @property
    def all_headers(self) -> dict[str, str]:
        return {"Content-Type": "application/json", "Authorization": "Bearer made-up", **self.headers}


@cache
def _source() -> str:
    """Real text, for results and replies."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(path.read_text("utf-8") for path in files)


def _calling(serial: int) -> dict:
    function = {"name": "read_file", "arguments": json.dumps({"path": f"src/module_{serial}.py"})}
    call = {"id": f"call_{serial:024}", "type": "function", "function": function}
    return {"role": "assistant", "content": "I will read the next file.", "tool_calls": [call]}


def _serve(ready: Callable[[Way], None], handle: Callable) -> None:
    app = web.Application(client_max_size=1 << 26)
    app.router.add_post(_PATH, handle)
    listener = socket.create_server(("127.0.0.1", 0))
    ready(Way(listener.getsockname()[1], os.getpid()))
    web.run_app(app, sock=listener, print=None, access_log=None)


def model(ready: Callable[[Way], None], chunks: int) -> None:
    def event(delta: dict, finish: str | None = None, **more: object) -> bytes:
        choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
        return (
            f"data: {json.dumps(_HEAD | {'object': 'chat.completion.chunk', 'choices': choices} | more)}\n\n".encode()
        )

    events = [event({"content": f" {word}"}) for word in _source()[:100_000].split()[:chunks]]
    events.append(event({}, "stop", usage=_USAGE) + b"data: [DONE]\n\n")
    serials = itertools.count(10**9)

    async def handle(request: web.Request) -> web.StreamResponse:
        if len(body := await request.read()) > 10_000:
            if _PACED.encode() in body:
                await asyncio.sleep(_PAUSE)
            choices = [{"index": 0, "message": _calling(next(serials)), "finish_reason": "tool_calls"}]
            return web.json_response(_HEAD | {"object": "chat.completion", "choices": choices, "usage": _USAGE})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for one in events:
            await response.write(one)
            await asyncio.sleep(_PACE)  # as a model does, so that each chunk comes by itself
        return response

    _serve(ready, handle)


def bare(ready: Callable[[Way], None], upstream: str) -> None:
    session = cache(aiohttp.ClientSession)

    async def handle(request: web.Request) -> web.StreamResponse:
        async with session().post(upstream + _PATH, data=await request.read(), headers=request.headers) as reply:
            response = web.StreamResponse(status=reply.status, headers=reply.headers)
            await response.prepare(request)
            async for data in reply.content.iter_any():
                await response.write(data)
            return response

    _serve(ready, handle)


@contextmanager
def ours(upstream: str, folder: Path, *arguments: str) -> Iterator[Way]:
    gateway = GatewayProcess(upstream, folder, *arguments)
    try:
        yield Way(int(gateway.start().url.rpartition(":")[2]), gateway.process.pid)
        assert len(gateway.logs()) == 1, f"the gateway was blind, or stepped in: {gateway.logs()[1]}"
    finally:
        gateway.kill()


@contextmanager
def portkey(upstream: str) -> Iterator[Way]:
    port = free_port()
    command = shutil.which("node"), "--require", Path(__file__).with_name("loopback.cjs"), PORTKEY
    process = subprocess.Popen([*command, f"--port={port}", "--headless"], env={}, stdout=subprocess.DEVNULL)
    try:
        wait_until(lambda: psutil.Process(process.pid).net_connections(), 60, "Portkey's gateway")
        yield Way(port, process.pid, {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream}/v1"})
    finally:
        process.kill()
        process.wait()


def _turn(reply: dict) -> bytes:
    start = random.Random(next(_serials)).randrange(len(_source()) - _RESULT_CHARS)
    text = _source()[start : start + _RESULT_CHARS]
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": text}
    return f",{json.dumps(reply)},{json.dumps(result)}".encode()


def requests(way: Way, turn: int, conversations: int, paced: bool) -> tuple[float, float, float]:
    """The median seconds for a request, the way's CPU for each, and its bytes. Each carries on the reply before it."""
    times, sizes = [], []
    connection = http.client.HTTPConnection("127.0.0.1", way.port)
    head = b'{"model":"gpt-5","tools":[{"type":"function","function":{"name":"read_file"}}],"messages":['
    earlier = b"".join(_turn(_calling(next(_serials))) for _ in range(turn - _TIMED_TURNS // 2 - 1))
    before = way.cpu()
    for _ in range(conversations):
        prompt = f"{_PACED if paced else 'Review change'} {next(_serials)}."
        history = json.dumps({"role": "user", "content": prompt}).encode() + earlier
        for number in range(1 + _TIMED_TURNS):
            body, began = head + history + b"]}", time.perf_counter()
            connection.request("POST", _PATH, body, way.all_headers)
            reply = connection.getresponse().read()
            if number:  # the first only makes the conversation known
                times.append(time.perf_counter() - began)
                sizes.append(len(body))
            history += _turn(json.loads(reply)["choices"][0]["message"])
            if paced:
                time.sleep(_PAUSE)
    connection.close()
    return median(times), (way.cpu() - before) / conversations / (1 + _TIMED_TURNS), median(sizes)


def streams(way: Way, chunks: int) -> tuple[float]:
    """The way's CPU for each chunk."""

    async def stream(session: aiohttp.ClientSession) -> None:
        body = {"model": "gpt-5", "stream": True, "messages": [{"role": "user", "content": f"Go {next(_serials)}."}]}
        async with session.post(f"http://127.0.0.1:{way.port}{_PATH}", json=body, headers=way.all_headers) as reply:
            assert (got := await reply.read()).count(b"data: {") == chunks + 1, got[-300:]

    async def together() -> None:
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(stream(session) for _ in range(_STREAMS)))

    before = way.cpu()
    asyncio.run(together())
    return ((way.cpu() - before) / _STREAMS / chunks,)


def _shown(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms"


def measure(effort: Effort) -> list[Row]:
    chunks, rows = effort.size(300, 10), []
    with ExitStack() as stack:
        upstream = f"http://127.0.0.1:{stack.enter_context(beside(model, chunks)).port}"
        broker = stack.enter_context(running_broker())
        stack.enter_context(running_processor(broker))
        ways = {
            "with a broker": stack.enter_context(ours(upstream, broker.folder / "fleet", "-s", broker.url)),
            "with its own detectors": stack.enter_context(ours(upstream, broker.folder / "alone")),
            "bare": stack.enter_context(beside(bare, upstream)),
            "Portkey": stack.enter_context(portkey(upstream)),
        }
        # Back to back, a request also waits for work left from the one before. In use, pauses take that up.
        for turn, conversations, paced in ((20, 40, False), (20, 8, True), (200, 10, False)):
            sides = (partial(requests, way, turn, effort.size(conversations, 1), paced) for way in ways.values())
            how = f"with {millis(_PAUSE)} in the model" if paced else "back to back"
            *own, (least, least_cpu, _), (peer, peer_cpu, _) = effort.interleave(5, *sides)
            for name, (took, cpu, size) in zip(ways, own, strict=False):
                rows.append(
                    Row(
                        f"Gateway {name}: a request of {size / 1000:,.0f} KB at turn {turn}, {how}, median (CPU)",
                        f"{_shown(took)} ({millis(cpu)})",
                        f"bare: {_shown(least)} ({millis(least_cpu)}); Portkey: {_shown(peer)} ({millis(peer_cpu)})",
                        took / least,
                        *(("at most 1 ms over bare", took - least <= 0.001) if turn == 20 else ()),
                    )
                )
        del ways["Portkey"]  # on Node 20 it answers a streamed request with an error
        *own, (least,) = effort.interleave(3, *(partial(streams, way, chunks) for way in ways.values()))
        for name, (cpu,) in zip(ways, own, strict=False):
            beside_it = f"bare: {micros(least)}", cpu / least if least else None
            rows.append(Row(f"Gateway {name}: CPU per chunk", micros(cpu), *beside_it, "at most 2", cpu <= 2 * least))
    return rows


if __name__ == "__main__":
    main(measure)
