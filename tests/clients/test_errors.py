"""Errors as real clients raise them: bare, wrapped, and as the text that a recording would keep."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from time import time

import anthropic
import google.api_core.exceptions
import grpc
import httpx
import openai
import pytest
import requests
import tenacity
import urllib3
from google.rpc import error_details_pb2

from halfhalt._failures import failure_in
from halfhalt_protocol.content.faults import HOPELESS, PASSING
from tests.clients.clients import ASK, CLIENTS, KEY, aws
from tests.clients.service import Answer, cut_short, hang_up, reset, silence
from tests.support.failures import WRAPPINGS, failure_of, fault_of, raised_by
from tests.support.script import World

each_client = pytest.mark.parametrize("name", CLIENTS)
NO_HEADERS = {"urllib3"}  # its error keeps nothing of the response but the status, in words


def check(error, fault, *, as_text=True):
    assert fault_of(error) == fault, error
    for wrap in WRAPPINGS:
        wrapped = fault_of(wrap(error))
        if fault in PASSING:
            assert wrapped in PASSING, error
        elif fault == "quota":
            assert wrapped == "quota", error
        elif failure_of(error).status_code != 429:  # only its words tell a request that is too large
            assert wrapped not in PASSING, error
    if as_text:
        assert fault_of(f"{type(error).__name__}: {error}") == fault, error


def fail(service, name, answer, **options):
    service.answer = answer
    return raised_by(CLIENTS[name], service.url, **options)


@each_client
@pytest.mark.parametrize(
    ("status", "fault"),
    [(429, "rate_limit"), (500, "transient"), (503, "transient"), (401, "auth"), (404, "permanent")],
)
def test_a_status_is_trusted(service, name, status, fault):
    error = fail(service, name, Answer(status))
    check(error, fault, as_text=name not in ("azure", "bedrock", "slack", "stripe"))  # these do not print it
    assert failure_of(error).status_code == (None if name in NO_HEADERS else status)


@pytest.mark.parametrize("name", sorted(set(CLIENTS) - NO_HEADERS))
@pytest.mark.parametrize("status", [403, 429])
def test_a_delay_is_trusted_over_words(service, name, status):
    words = "Monthly quota exceeded."
    error = fail(service, name, Answer(status, {"error": {"message": words}, "message": words}, {"Retry-After": "5"}))
    for one in [error, *(wrap(error) for wrap in WRAPPINGS)]:
        failure = failure_of(one)
        assert (failure.output.fault, failure.status_code, failure.retry_after) == ("rate_limit", status, 5)


@each_client
@pytest.mark.parametrize("answer", [hang_up, reset, cut_short, silence])
def test_a_lost_connection_can_pass(service, name, answer):
    error = fail(service, name, answer, timeout=0.2 if answer is silence else 30)
    check(error, "transient")


@each_client
def test_a_refused_connection_can_pass(nobody, name):
    check(raised_by(CLIENTS[name], nobody), "transient")


def said(message, **more):
    return {"error": {"message": message, **more}}


def by_aws(status, code, message):
    return Answer(status, {"message": message}, {"x-amzn-ErrorType": code})


BILLING = "You exceeded your current quota, please check your plan and billing details."
RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "5s"}
EXHAUSTED = {"code": 429, "status": "RESOURCE_EXHAUSTED"}
GOOGLE_BUSY = Answer(429, said("Resource has been exhausted (e.g. check quota).", **EXHAUSTED))
GOOGLE_WAIT = Answer(429, said(BILLING, details=[RETRY_INFO], **EXHAUSTED))
TOO_LARGE = (
    "Request too large for gpt-4o in organization org-x on tokens per min (TPM): Limit 30000, Requested 41000. "
    "The input or output tokens must be reduced in order to run successfully."
)


@pytest.mark.parametrize(
    ("name", "answer", "fault"),
    [
        ("google_genai", GOOGLE_BUSY, "rate_limit"),
        ("google_api_core", GOOGLE_BUSY, "rate_limit"),
        ("google_genai", GOOGLE_WAIT, "rate_limit"),
        ("google_genai", Answer(429, said("Quota exceeded for requests per day.", **EXHAUSTED)), "quota"),
        ("google_genai", Answer(409, said("Too much contention.", code=409, status="ABORTED")), "transient"),
        ("google_api_client", Answer(403, said("User Rate Limit Exceeded")), "rate_limit"),
        ("openai", Answer(429, said(BILLING, code="insufficient_quota")), "quota"),
        ("pydantic_ai", Answer(429, said(BILLING, code="insufficient_quota")), "quota"),
        ("openai", Answer(429, said(TOO_LARGE, code="rate_limit_exceeded")), "permanent"),
        ("openai", Answer(429, said("Rate limit reached on requests per min. Please try again in 20s.")), "rate_limit"),
        ("anthropic", Answer(400, said("Your credit balance is too low to access the Anthropic API.")), "quota"),
        ("anthropic", Answer(529, said("Overloaded", type="overloaded_error")), "transient"),
        ("github", Answer(403, {"message": "You have exceeded a secondary rate limit."}), "rate_limit"),
        ("github", Answer(403, {"message": "Resource not accessible by integration"}), "auth"),
        ("bedrock", by_aws(500, "InternalServerException", "Try your request again."), "transient"),
        ("bedrock", by_aws(429, "ThrottlingException", "Too many tokens, please wait."), "rate_limit"),
        ("bedrock", by_aws(400, "ThrottlingException", "Rate exceeded"), "rate_limit"),
        ("bedrock", by_aws(400, "ProvisionedThroughputExceededException", "Consider more."), "rate_limit"),
        ("bedrock", by_aws(400, "ValidationException", "The model identifier is invalid."), "permanent"),
    ],
)
def test_what_providers_say(service, name, answer, fault):
    check(fail(service, name, answer), fault)


@pytest.mark.parametrize(
    ("name", "answer", "delay"),
    [
        ("google_genai", GOOGLE_WAIT, 5),
        ("google_api_core", GOOGLE_WAIT, 5),
        ("google_api_client", GOOGLE_WAIT, 5),
        ("openai", Answer(429, headers={"retry-after-ms": "1500", "retry-after": "2"}), 1.5),
        ("azure", Answer(429, headers={"x-ms-retry-after-ms": "250"}), 0.25),
        ("httpx", Answer(429, headers={"RateLimit-Remaining": "0", "RateLimit-Reset": "30"}), 30),
        ("httpx", Answer(403, headers={"RateLimit-Remaining": "12", "RateLimit-Reset": "30"}), None),
    ],
)
def test_other_ways_to_give_a_delay(service, name, answer, delay):
    assert failure_of(fail(service, name, answer)).retry_after == delay


@pytest.mark.parametrize("name", ["requests", "github"])
def test_githubs_limit_lasts_until_its_reset(service, name):
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time()) + 1000)}
    failure = failure_of(fail(service, name, Answer(403, headers=headers)))
    assert failure.output.fault == "rate_limit"
    assert 800 < failure.retry_after <= 1000


@pytest.mark.parametrize(
    ("status", "code", "fault"),
    [(500, "InternalError", "transient"), (400, "RequestTimeout", "transient"), (404, "NoSuchKey", "permanent")],
)
def test_s3(service, status, code, fault):
    service.answer = Answer(status, f"<Error><Code>{code}</Code><Message>No.</Message></Error>")
    check(raised_by(aws("s3", service.url).get_object, Bucket="bucket", Key="key"), fault)


@pytest.mark.parametrize(
    ("api", "kind", "message", "fault"),
    [
        (
            openai,
            "server_error",
            "The server had an error while processing your request. Sorry about that!",
            "transient",
        ),
        (openai, "server_error", "Something went wrong.", "transient"),
        (openai, "invalid_request_error", "Invalid prompt.", "permanent"),
        (anthropic, "overloaded_error", "Overloaded", "transient"),
        (anthropic, "api_error", "Something went wrong.", "transient"),
    ],
)
def test_an_error_in_mid_stream(service, api, kind, message, fault):
    events = f'event: error\ndata: {{"type": "error", "error": {{"type": "{kind}", "message": "{message}"}}}}\n\n'
    service.answer = Answer(200, events, {"Content-Type": "text/event-stream"})
    options = {"base_url": service.url, "api_key": KEY}
    calls = openai.OpenAI(**options).chat.completions if api is openai else anthropic.Anthropic(**options).messages
    check(raised_by(list, calls.create(**ASK, stream=True)), fault, as_text=False)


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        *((code, "transient") for code in ("INTERNAL", "ABORTED", "UNAVAILABLE", "DEADLINE_EXCEEDED")),
        ("RESOURCE_EXHAUSTED", "rate_limit"),
        ("UNAUTHENTICATED", "auth"),
        ("INVALID_ARGUMENT", "permanent"),
        ("UNKNOWN", "unknown"),
    ],
)
def test_grpc(code, fault):
    def refuse(request, context):
        context.set_trailing_metadata([("grpc-retry-pushback-ms", "5000")] if fault == "rate_limit" else [])
        context.abort(grpc.StatusCode[code], "No.")

    handler = grpc.method_handlers_generic_handler("a", {"b": grpc.unary_unary_rpc_method_handler(refuse)})
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()

    async def ask():
        async with grpc.aio.insecure_channel(address) as channel:
            await channel.unary_unary("/a/b")(b"")

    try:
        with grpc.insecure_channel(address) as channel:
            errors = [raised_by(channel.unary_unary("/a/b"), b""), raised_by(asyncio.run, ask())]
    finally:
        server.stop(None)
    for error in errors:
        check(error, fault)
        assert failure_of(error).retry_after == (5 if fault == "rate_limit" else None)
    assert (fault_of(google.api_core.exceptions.from_grpc_error(errors[0])) in PASSING) >= (fault in PASSING)


def test_googles_delay_may_be_a_protocol_buffer():
    error = google.api_core.exceptions.ResourceExhausted(
        BILLING, details=[error_details_pb2.RetryInfo(retry_delay={"seconds": 5})]
    )
    assert failure_of(error).retry_after == 5


def test_a_retry_library_that_gives_up_hides_nothing(service):
    service.answer = Answer(429, headers={"Retry-After": "5"})
    failure = failure_of(
        raised_by(tenacity.Retrying(stop=tenacity.stop_after_attempt(2)), CLIENTS["httpx"], service.url)
    )
    assert (failure.error_type, failure.status_code, failure.retry_after) == ("RetryError", 429, 5)


@pytest.mark.parametrize("name", ["httpx", "requests", "urllib", "aiohttp"])
def test_a_callers_own_mistake_is_no_outage(name):
    assert fault_of(raised_by(CLIENTS[name], "htp://127.0.0.1")) not in PASSING


def test_a_body_is_left_for_its_owner(service):
    service.answer = Answer(429, "body", {"Retry-After": "5"})
    with httpx.stream("GET", service.url) as streamed, requests.get(service.url, stream=True) as lazy:
        raw = urllib3.request("GET", service.url, preload_content=False, retries=False)
        errors = [raised_by(streamed.raise_for_status), raised_by(lazy.raise_for_status)]
        errors += [raised_by(CLIENTS["urllib"], service.url), *map(failure_in, (streamed, lazy, raw))]
        assert [failure_of(error).retry_after for error in errors] == [5] * 6
        assert [b"".join(streamed.iter_raw()), lazy.raw.read(), raw.read(), errors[2].read()] == [b"body"] * 4


def as_fields(error):
    failure = failure_of(error)
    return {"error": error, **{name: getattr(failure, name) for name in ("error_type", "status_code", "retry_after")}}


def after_retrying(error, pause):
    world, failure = World(), as_fields(error)
    run = world.start()
    for _ in range(60):
        run.turn("fetch", {"page": "home"}, **failure)
        world.wait(pause)
    return world.actions()


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("google_genai", GOOGLE_WAIT),
        *((name, Answer(403, headers={"Retry-After": "5"})) for name in ("httpx", "github")),
    ],
)
def test_an_agent_that_waits_as_it_is_told_is_not_stopped(service, name, answer):
    assert set(after_retrying(fail(service, name, answer), 5)) <= {"nudge"}


def test_waiting_does_not_help_with_a_spent_quota(service):
    error = fail(service, "openai", Answer(429, said(BILLING, code="insufficient_quota")))
    assert fault_of(error) in HOPELESS
    assert "cancel" in after_retrying(error, 5)


@pytest.mark.parametrize(
    ("name", "answer", "opens"),
    [
        ("async_httpx", reset, True),
        ("requests", cut_short, True),
        ("aiohttp", cut_short, True),
        ("bedrock", by_aws(500, "InternalServerException", "No."), True),
        ("requests", Answer(404), False),
    ],
)
@pytest.mark.parametrize("wrap", [lambda error: error, WRAPPINGS[0]], ids=["bare", "wrapped"])
def test_an_outage_opens_the_shared_breaker(service, name, answer, opens, wrap):
    world, failure = World(), as_fields(wrap(fail(service, name, answer)))
    runs = [world.start(f"run-{number}", emitter=f"p{number}") for number in range(8)]
    for _ in range(4):
        for run in runs:
            run.call("fetch", {"for": run.id}, dependency="service", **failure)
    world.wait(1)
    assert any(finding.detector == "breaker" for finding in world.findings) == opens
