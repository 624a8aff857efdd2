"""Errors that arrive only as text: from a recording, a Go agent or a coding CLI."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfhalt_protocol.content.faults import HOPELESS, PASSING, classify
from halfhalt_protocol.content.text import edges

TEXTS = {
    "rate_limit": [
        "429 RESOURCE_EXHAUSTED: Resource has been exhausted (e.g. check quota).",
        "Resource has been exhausted (e.g. check quota).",
        "429 RESOURCE_EXHAUSTED. You exceeded your current quota, please check your plan and billing details.",
        "You exceeded your current quota. Please retry in 5.2s.",
        "Error 429: Quota exceeded. retry_delay {\n  seconds: 31\n}",
        "429 Quota exceeded per day. [{'retryDelay': '30s'}]",
        "Rate limit reached on tokens per day (TPD). Please try again in 7m12s.",
        "Error code: 429 - 60 requests per minute. Upgrade to a monthly plan for more.",
        "429 Client Error: Too Many Requests for url: https://a.example/billing/monthly",
        f"Client error '429 Too Many Requests' for url 'https://a.example/{'part/' * 99}monthly'",
        f"Client error '429 Too Many Requests' for url 'https://a.example/?{'q=a&' * 99}span=monthly'",
        "Max retries exceeded with url: /monthly (Caused by ResponseError('too many 429 error responses'))",
        'POST "https://a.example/v1/assertions": 429 Too Many Requests {"message": "No."}',
        "GET https://a.example/user: 403 API rate limit exceeded [rate reset in 31m05s]",
        "HTTP/2 403\nretry-after: 60",
        "rpc error: code = ResourceExhausted desc = Quota exceeded.",
        "operation error DynamoDB: Query, https response error StatusCode: 400, ThrottlingException: Rate exceeded",
        "An error occurred (RequestLimitExceeded) when calling the RunInstances operation",
    ],
    "transient": [
        "Cannot connect to host billing.example:443 ssl:default [Connect call failed ('127.0.0.1', 443)]",
        "httpx.ReadError",
        "httpx.RemoteProtocolError: peer closed connection without sending complete message body",
        "requests.exceptions.ChunkedEncodingError: Response ended prematurely",
        "An error occurred (InternalServerException) when calling the Converse operation",
        "An error occurred (InternalError) when calling the GetObject operation",
        "The server had an error while processing your request. Sorry about that!",
        "server_error: Something went wrong.",
        'API Error: {"type":"error","error":{"type":"api_error","message":"Something went wrong."}}',
        "rpc error: code = Internal desc = invalid frame",
        "rpc error: code = Aborted desc = too much contention",
        "Error: 13 INTERNAL: Received RST_STREAM with code 2",
        'Get "https://a.example/missing": EOF',
        "reading the body: unexpected EOF",
        "dial tcp 127.0.0.1:443: i/o timeout",
        "dial tcp: lookup a.example: no such host",
        "net/http: TLS handshake timeout",
        "http2: server sent GOAWAY and closed the connection",
        "TypeError: fetch failed",
        "Error: socket hang up",
        "Error: getaddrinfo ENOTFOUND a.example",
        "curl: (6) Could not resolve host: a.example",
        "java.net.UnknownHostException: a.example",
        "The gateway answered 502 Bad Gateway for an unknown reason",
    ],
    "quota": [
        "Error code: 429 - {'error': {'code': 'insufficient_quota'}}",
        "429 RESOURCE_EXHAUSTED. Quota exceeded for metric 'Requests per day'.",
        "Error 429: You have reached your monthly limit. Try again in 12 days.",
        "Error 429: Daily quota exceeded. Retry after 80000 seconds.",
        "HTTP 403: The request cannot be completed because you have exceeded your quota.",
        "billing_error: Credit balance is too low",
        "OSError: Disk quota exceeded",
    ],
    "auth": [
        "403 Client Error: Forbidden for url: https://a.example/rate_limit",
        "Error 401: Bad credentials. Sign in and try again in 5 seconds.",
        "rpc error: code = Unauthenticated desc = No.",
    ],
    "permanent": [
        "Error code: 429 - Request too large on tokens per min (TPM). The input or output tokens must be reduced.",
        "rpc error: code = ResourceExhausted desc = grpc: received message larger than max (5000000 vs. 4194304)",
        "cat: /etc/app/rate_limit.toml: No such file or directory",
        "404 Client Error: Not Found for url: https://a.example/not-ready",
        "MCP server error: Invalid params",
        "SyntaxError: unexpected EOF while parsing",
        "Error 400: throttle must be a number",
    ],
    "unknown": [
        "bash: unexpected EOF while looking for matching `\"'",
        "tarfile.ReadError: not a gzip file",
        "Nothing to show at https://a.example/status/503/unavailable",
        "rpc error: code = Unknown desc = No.",
    ],
}


@pytest.mark.parametrize(("fault", "text"), [(fault, text) for fault, texts in TEXTS.items() for text in texts])
def test_text_alone(fault, text):
    assert classify(edges(text.encode()), None, None) == fault


@pytest.mark.parametrize(
    ("text", "error_type", "status", "delay", "fault"),
    [
        ("Forbidden", None, 403, 5, "rate_limit"),
        ("Monthly quota exceeded", None, 429, 5, "rate_limit"),
        ("Monthly quota exceeded", None, 429, 20 * 86400, "quota"),
        ("Too many requests", None, 429, 20 * 86400, "rate_limit"),
        ("Quota exceeded", None, 429, None, "rate_limit"),
        ("The export is not there", None, 404, 30, "transient"),
        ("The export is not there", None, 404, 0, "permanent"),
        ("It did not work", "ToolError", None, 0, "transient"),
        ("It did not work", "ToolError", None, None, "unknown"),
        ("Error code: 529", "APIStatusError", 200, None, "transient"),
        ("", "ReadError", None, None, "transient"),
        ("Rate limit exceeded", "ValueError", None, None, "rate_limit"),
        ("'rate_limit'", "KeyError", None, None, "permanent"),
    ],
)
def test_a_status_and_a_delay_count_more_than_words(text, error_type, status, delay, fault):
    assert classify(text.encode(), error_type, status, delay) == fault


any_text = st.sampled_from([text for texts in TEXTS.values() for text in texts]).map(str.encode)


@given(
    any_text | st.binary(),
    st.sampled_from([None, "KeyError", "AssertionError"]),
    st.none() | st.integers(0, 999),
    st.floats(0.001, 3600),
)
def test_whatever_names_a_short_delay_can_pass(text, error_type, status, delay):
    assert classify(text, error_type, status, delay) in PASSING
    assert classify(text, error_type, status) in (*PASSING, *HOPELESS, "unknown")


@given(any_text, any_text)
def test_a_url_says_nothing(text, other):
    url = b" at https://a.example/" + b"-".join(other.translate(None, b"'\"").split())
    assert classify(text + url, None, None) == classify(text + b" at https://a.example/", None, None)
