"""tenacity, stamina and the openai and anthropic clients, against a loopback server that fails on cue."""

import asyncio
import contextlib
import json
import pickle
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import httpx2
import openai
import pytest
import stamina
import tenacity
from stamina.instrumentation import set_on_retry_hooks

import halfhalt
from halfhalt import testing
from halfhalt.adapters import anthropic as anthropic_adapter
from halfhalt.adapters import openai as openai_adapter
from halfhalt.adapters import stamina as stamina_adapter
from halfhalt.adapters import tenacity as tenacity_adapter
from tests.processor.wire import until

LAYERS = ["tenacity", "stamina", "openai", "anthropic"]
ASK = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "hello"}]}
BUSY = 503, {"Retry-After": "0.001"}
CUT_OFF = None, {}


class Service(ThreadingHTTPServer):
    """Gives the answers in `script`, and then 200."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.message = [], 0, "busy"
        self.on_request = lambda: None


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests += 1
        self.server.on_request()
        status, headers = self.server.script.pop(0) if self.server.script else (200, {})
        if status:
            body = json.dumps({"id": "done"} if status == 200 else {"error": {"message": self.server.message}}).encode()
            self.send_response(status)
            for header in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with Service() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def _stamina(monkeypatch):
    monkeypatch.setattr(stamina._core, "_smart_sleep", stamina._core._smart_sleep)
    set_on_retry_hooks([])
    yield
    set_on_retry_hooks(None)


def retried(layer, fn, /, attempts=3, **options):
    """`fn` inside an attached loop that retries every `Exception`."""
    if layer == "stamina":
        stamina_adapter.attach()
        return stamina.retry(on=Exception, attempts=attempts, wait_initial=0, wait_jitter=0)(fn)
    return tenacity_adapter.attach(tenacity.retry(stop=tenacity.stop_after_attempt(attempts))(fn), **options)


def asker(layer, url, is_async=False, hooks=None, retries=2):
    """A function that makes one request, with three attempts by `layer`."""
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(trust_env=False, verify=False, event_hooks=hooks)
    options = {"base_url": url, "api_key": "none", "http_client": http, "max_retries": retries}
    if layer == "anthropic":
        client = anthropic_adapter.attach((anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(**options))
        create = anthropic_adapter.attach(client).with_options(timeout=60).messages.create
    else:
        client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(**options)
        copy = client.with_options(max_retries=retries if layer == "openai" else 0)
        create = copy.chat.completions.create
        if layer == "openai":
            openai_adapter.attach(openai_adapter.attach(client))

    def ask():
        return create(**ASK).id

    async def aask():
        return (await create(**ASK)).id

    fn = aask if is_async else ask
    return fn if layer in ("openai", "anthropic") else retried(layer, fn)


@pytest.fixture(params=LAYERS)
def layer(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


async def call(fn):
    return await (fn() if asyncio.iscoroutinefunction(fn) else asyncio.to_thread(fn))


def retries(events):
    return [event for event in events if isinstance(event, halfhalt.Retry)]


async def test_each_attempt_is_reported(service, events, layer, is_async):
    service.script = [(429, {"Retry-After": "0.02"}), (503, {"Retry-After": "0.01"})]
    async with halfhalt.execution("agent") as run, run.step(model="m"):
        assert await call(asker(layer, service.url, is_async)) == "done"
    assert [(e.layer, e.attempt, e.status_code, e.retry_after, e.dependency) for e in retries(events)] == [
        (layer, 2, 429, 0.02, "m"),
        (layer, 3, 503, 0.01, "m"),
    ]
    assert all(event.delay is not None for event in retries(events))


async def test_outside_an_execution_nothing_changes(service, events, layer, is_async):
    service.script = [BUSY, BUSY]
    assert await call(asker(layer, service.url, is_async)) == "done"
    assert (events, service.requests) == ([], 3)


async def test_a_pause_holds_the_retry_and_not_the_event_loop(service, events, layer, is_async):
    service.script = [BUSY]
    async with halfhalt.execution("agent") as run:
        run.pause()
        asking = asyncio.create_task(call(asker(layer, service.url, is_async)))
        await until(lambda: any(isinstance(event, halfhalt.Waiting) for event in events))
        assert service.requests == 1
        run.resume()
        assert await asking == "done"


@pytest.mark.parametrize("outer", [None, "tenacity", "stamina"])
@pytest.mark.parametrize(
    ("action", "error"),
    [("cancel", halfhalt.ExecutionCancelled), ("block", halfhalt.ToolBlocked), ("throttle", halfhalt.Throttled)],
)
async def test_a_refusal_gets_out_of_every_loop(service, events, layer, is_async, outer, action, error):
    service.script = [BUSY] * 9
    ask = asker(layer, service.url, is_async)
    ask = retried(outer, ask) if outer else ask
    run = halfhalt.execution("agent", max_wait=1)
    run.on(halfhalt.Retry, lambda _: testing.send(run, action, tool_name="ask", duration=600))
    with pytest.raises(error):
        async with run, run.tool_call("ask"):
            await call(ask)
    assert (service.requests, len(retries(events))) == (1, 1)
    assert events[-2].refused == {"cancel": "cancelled", "block": "blocked", "throttle": "throttled"}[action]


async def test_an_async_retry_hook_may_refuse(service, layer, is_async):
    async def refuse(_):
        await asyncio.sleep(0)
        raise halfhalt.ToolBlocked("once is enough")

    service.script = [BUSY]
    halfhalt.on(halfhalt.Retry, refuse)
    with pytest.raises(halfhalt.ToolBlocked, match="once is enough"):
        async with halfhalt.execution("agent"):
            await call(asker(layer, service.url, is_async))
    assert service.requests == 1


@pytest.mark.parametrize("outer", ["tenacity", "stamina"])
def test_a_cancelled_execution_is_not_run_again(outer):
    runs = []

    def job():
        with halfhalt.execution("agent") as run:
            runs.append(run.cancel())

    with pytest.raises(halfhalt.ExecutionCancelled):
        retried(outer, job)()
    assert len(runs) == 1


async def test_parallel_runs_do_not_mix(events, layer):
    async def one(status):
        with Service() as server:
            server.script = [(status, BUSY[1])] * 2
            threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
            async with halfhalt.execution(str(status)):
                await asker(layer, server.url, is_async=True)()
            server.shutdown()

    await asyncio.gather(one(500), one(503))
    assert sorted((e.agent, e.status_code) for e in retries(events)) == [("500", 500)] * 2 + [("503", 503)] * 2


@pytest.mark.parametrize("layer", ["openai", "anthropic"])
def test_clients_keep_their_hooks_and_report_a_lost_connection(service, events, layer):
    seen = []
    hooks = {"request": [lambda _: seen.append("sent")], "response": [lambda reply: seen.append(reply.status_code)]}
    service.script, service.message = [(429, {"retry-after-ms": "5"}), CUT_OFF], "You exceeded your quota"
    with halfhalt.execution("agent"):
        asker(layer, service.url, hooks=hooks)()
    assert seen == ["sent", 429, "sent", "sent", 200]
    assert [(e.status_code, e.retry_after) for e in retries(events)] == [(429, 0.005), (None, None)]
    assert "quota" in str(retries(events)[0].error)
    assert retries(events)[1].error_type == "ConnectionError"


def test_streamed_requests_are_reported(service, events):
    options = {"base_url": service.url, "api_key": "none", "http_client": httpx2.Client(trust_env=False)}
    with halfhalt.execution("agent"):
        service.script = [BUSY]
        openai_adapter.attach(openai.OpenAI(**options)).chat.completions.create(**ASK, stream=True).close()
        service.script = [BUSY]
        anthropic_adapter.attach(anthropic.Anthropic(**options)).messages.create(**ASK, stream=True).close()
    assert [(event.layer, event.status_code) for event in retries(events)] == [("openai", 503), ("anthropic", 503)]


def test_a_redirect_is_no_retry(service, events):
    service.script = [BUSY, (307, {"Location": "/elsewhere"})]
    http = openai.DefaultHttpxClient(trust_env=False)
    client = openai_adapter.attach(openai.OpenAI(base_url=service.url, api_key="none", http_client=http))
    with halfhalt.execution("agent"):
        client.chat.completions.create(**ASK)
    assert (service.requests, len(retries(events))) == (3, 1)


async def test_tenacity_keeps_its_callbacks_and_reports_retried_results(events):
    seen = []

    async def before_sleep(_):
        seen.append("before_sleep")

    results = iter([httpx2.Response(502, headers={"Retry-After": "7"}), "job not found yet", "done"])
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_result(lambda result: result != "done"),
        before=lambda _: seen.append("before"),
        after=lambda _: seen.append("after"),
        before_sleep=before_sleep,
    )
    tenacity_adapter.attach(tenacity_adapter.attach(retrying), dependency="jobs")
    async with halfhalt.execution("agent"):
        assert await retrying(lambda: next(results)) == "done"
    assert seen == ["before", "after", "before_sleep"] * 2 + ["before"]
    assert [(e.dependency, e.status_code, e.retry_after) for e in retries(events)] == [
        ("jobs", 502, 7),
        ("jobs", None, None),
    ]
    assert retries(events)[1].error is None


def test_a_tenacity_block_is_reported_also_after_pickling(events):
    retrying = pickle.loads(pickle.dumps(tenacity_adapter.attach(tenacity.Retrying())))
    with halfhalt.execution("agent"):
        for attempt in retrying:
            with attempt:
                assert attempt.retry_state.attempt_number == 3
    assert [event.attempt for event in retries(events)] == [2, 3]


async def test_stamina_keeps_its_hooks_and_closes_them_on_a_refusal(service, is_async):
    seen = []

    @contextlib.contextmanager
    def hook(details):
        seen.append(details.retry_num)
        yield
        seen.append("closed")

    set_on_retry_hooks([hook])
    stamina_adapter.attach()
    service.script = [BUSY]
    with pytest.raises(halfhalt.Throttled):
        async with halfhalt.execution("agent", max_wait=0) as run:
            testing.send(run, "throttle", duration=600)
            await call(asker("stamina", service.url, is_async))
    assert seen == [1, "closed"]


def test_a_stamina_that_lacks_the_seam_is_left_alone(monkeypatch, swallowed):
    monkeypatch.delattr(stamina._core, "_smart_sleep")
    with pytest.raises(halfhalt.CannotAttach, match="_smart_sleep"):
        stamina_adapter.attach(strict=True)
    stamina_adapter.attach()

    assert "_smart_sleep" in str(swallowed.pop())
    assert not stamina.instrumentation.get_on_retry_hooks()


@pytest.mark.parametrize("adapter", [tenacity_adapter, openai_adapter, anthropic_adapter])
def test_the_wrong_object_is_named(adapter):
    with pytest.raises(TypeError, match=r"attach needs .* not function"):
        adapter.attach(lambda: None)


@pytest.fixture
def storms():
    """With the rule for fast retries out of reach, so that a slow machine gives the same verdicts."""
    halfhalt.local("[retry_storm]\nattempts = 60")
    found = []
    halfhalt.on(halfhalt.RetryStormDetected, found.append)
    return found


@pytest.mark.parametrize(
    ("outer", "inner"), [("tenacity", "openai"), ("stamina", "anthropic"), ("tenacity", "tenacity")]
)
async def test_nested_layers_are_a_storm_and_are_throttled(service, storms, outer, inner):
    service.script = [(503, {"retry-after-ms": "0.001"})] * 99
    ask = asker(inner, service.url, is_async=True)
    ask = retried(outer, ask, attempts=33, **{"layer": "outer"} if outer == inner else {})
    with contextlib.suppress(halfhalt.Throttled):
        async with halfhalt.execution("agent", max_wait=0) as run, run.step(model="m"):
            run.on(halfhalt.RetryStormDetected, lambda _: service.script.clear())
            await ask()
    assert (await until(lambda: storms))[0].kind == "nested_retries"
    assert service.requests < 20


@pytest.mark.parametrize(("wait", "stormy"), [(tenacity.wait_exponential(1), False), (tenacity.wait_none(), True)])
def test_polite_back_off_is_left_alone(service, events, monkeypatch, wait, stormy):
    """The back-off moves the clock, so that nine attempts take no time."""
    halfhalt.local()
    slept, real = [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(slept))
    service.script = [(503, {})] * 9
    retrying = tenacity_adapter.attach(tenacity.Retrying(wait=wait, sleep=slept.append))
    with (
        pytest.raises(halfhalt.Throttled) if stormy else contextlib.nullcontext(),
        halfhalt.execution("agent", max_wait=0) as run,
        run.step(model="m"),
    ):
        service.script += [(503, {})] * 20 * stormy
        assert retrying(asker("openai", service.url, retries=0)) == "done"
    assert len(retries(events)) >= 8


async def test_a_storm_is_throttled_through_the_daemon(service, daemon):
    halfhalt.connect(daemon.url, linger=0)
    found = []
    halfhalt.on(halfhalt.RetryStormDetected, found.append)
    service.script = [(529, {"retry-after-ms": "20"})] * 9999
    inner = asker("anthropic", service.url, is_async=True)
    with pytest.raises(halfhalt.Throttled):
        async with halfhalt.execution("agent", max_wait=0) as run, run.step(model="m"):
            await retried("tenacity", inner, attempts=3000)()
    assert (await until(lambda: found))[0].dependency == "m"
