import json
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfhalt_protocol.content import seal
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.content.fingerprint import fingerprint_input, fingerprint_output
from halfhalt_protocol.content.intent import intent_of_command, intent_of_name
from halfhalt_protocol.events import Fingerprint, ToolCompleted, ToolFailed, ToolStarted
from tests.support.stories import guid, hexid, source

CALL = {"execution_id": "run", "root_execution_id": "run", "tool_name": "read", "tool_call_id": "1"}


def of_args(args):
    return fingerprint_input(copy_of(args))


def of_result(result, args=None, **options):
    return fingerprint_output(copy_of(result), copy_of(args), **options)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"a": 1, "b": {"c": 2, "d": 3}}, {"b": {"d": 3, "c": 2}, "a": 1}),
        ({"path": "a"}, {"path": "a", "encoding": None}),
        ({"path": "a", "timeout": 5}, {"path": "a", "readTimeoutMs": 9}),
        ({"path": "a", "request_id": guid(1)}, {"path": "a", "request_id": guid(2)}),
        ({"url": "a", "headers": {"X-Request-Id": "1"}}, {"url": "a", "headers": {"X-Request-Id": "2"}}),
        ({"url": "https://a.example/?q=1&_=17"}, {"url": "https://a.example/?q=1&_=18"}),
        ({"cmd": "ls", "description": "Look"}, {"cmd": "# once more\nls", "description": "Look again"}),
    ],
)
def test_noise_in_arguments_is_masked(first, second):
    assert of_args(first).masked == of_args(second).masked


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"id": guid(1)}, {"id": guid(2)}),
        ({"request_id": guid(1)}, {"request_id": guid(2)}),
        ({"timeout": 1}, {"timeout": 2}),
        ({"thought": "One"}, {"thought": "Two"}),
        ({"video": "a", "timestamp": 1.5}, {"video": "a", "timestamp": 2.5}),
        ({"since": "2027-01-01T10:00:00"}, {"since": "2027-01-01T11:00:00"}),
        ({"path": "a", "offset": 1}, {"path": "a", "offset": 2}),
        ({"text": "  x"}, {"text": "    x"}),
        ({"cmd": "echo 'timeout = 5' > a"}, {"cmd": "echo 'timeout = 6' > a"}),
        ({"cmd": "sed -i s/a/timeout=5/ a"}, {"cmd": "sed -i s/a/timeout=6/ a"}),
        ("Find invoice 1", "Find invoice 2"),
    ],
)
def test_what_names_the_target_is_kept(first, second):
    assert of_args(first).masked != of_args(second).masked


@pytest.mark.parametrize(
    "result",
    [
        lambda n: f"Stored under {guid(n)} for you, and kept there until the end of the next financial year",
        lambda n: f"Stored for you ({guid(n)})",
        lambda n: f"<Client at 0x7f{hexid(n, 10)}> is ready",
        lambda n: f"2027-01-0{n}T10:0{n}:00.{n}Z started",
        lambda n: f"3 passed in {n**5}.{n}s",
        lambda n: f"Dauer: {n**5},5 Sekunden",
        lambda n: f"ok [exit 0, worker {n}, took {n} ms]",
        lambda n: {"rows": [1, 2], "elapsed_ms": n, "requestId": f"r-{n}"},
        lambda n: f"You have used ${n}.10 of $9.\n\nok",
        lambda n: "a" + "\r" * (n - 1) + "\nb",
    ],
)
def test_noise_in_results_is_masked(result):
    assert of_result(result(1)).masked == of_result(result(2)).masked


@pytest.mark.parametrize(
    "result",
    [
        lambda n: f"{n} passed in 3s",
        lambda n: guid(n),
        lambda n: {"order": guid(n), "status": "new"},
        lambda n: [guid((n, i)) for i in range(5)],
        lambda n: [{"request_id": f"r-{n}{i}"} for i in range(3)],
        lambda n: f"Order 4400123{n} is due on 2027-01-05",
        lambda n: f"The order is due on 2027-01-0{n}",
        lambda n: f"The ratio is 0.1712345678{n}e5",
        lambda n: f"Progress: {n}%",
        lambda n: f"{'x' * 40_000}{n}{'x' * 40_000}",
    ],
)
def test_content_is_kept(result):
    assert of_result(result(1)).masked != of_result(result(2)).masked


def test_an_errors_cause_leaves_out_the_arguments_and_counters():
    def cause(error, name, **options):
        return of_result(error, {"cmd": f"cat {name}"}, failed=True, **options).gist

    missing = cause("line 7: notes.txt: No such file", "notes.txt")
    assert missing == cause("line 19: plan.md: No such file", "plan.md")
    assert missing != cause("line 7: notes.txt: Permission denied", "notes.txt")
    assert cause("", "a", error_type="KeyError") != cause("", "a", error_type="OSError")


@pytest.mark.parametrize(
    ("text", "error_type", "status_code", "fault"),
    [
        ("", None, 503, "transient"),
        ("Upstream says: not found", None, 502, "transient"),
        ("Quota service is down", None, 500, "transient"),
        ("", "TimeoutError", None, "transient"),
        ("Connection error.", "APIConnectionError", None, "transient"),
        ("[Errno 111] Connection refused", "OSError", None, "transient"),
        ("Error code: 529 - Overloaded", None, None, "transient"),
        ("503 Server Error: for url", "HTTPError", None, "transient"),
        ("database is locked", "OperationalError", None, "transient"),
        ("", None, 429, "rate_limit"),
        ("Slow down", "RateLimitError", None, "rate_limit"),
        ("API rate limit exceeded for user", None, 403, "rate_limit"),
        ("Quota exceeded for requests per minute", None, 429, "rate_limit"),
        ("You exceeded your current quota", "RateLimitError", 429, "quota"),
        ("Your credit balance is too low", "BadRequestError", 400, "quota"),
        ("Rate limit: 200 requests per day", None, 429, "quota"),
        ("", None, 402, "quota"),
        ("", None, 401, "auth"),
        ("Incorrect API key provided", None, None, "auth"),
        ("[Errno 13]", "PermissionError", None, "auth"),
        ("", None, 404, "permanent"),
        ("timeout must be positive", None, 400, "permanent"),
        ("'unavailable'", "KeyError", None, "permanent"),
        ("Invalid value for timeout", None, None, "permanent"),
        ("Unknown column 'quota'", None, None, "permanent"),
        ("cat: quota.txt: No such file or directory", None, None, "permanent"),
        ("FAILED test_rate_limit: assert 1 == 2", None, None, "unknown"),
        ("FAILED test_get - AssertionError: status 503 != 200", None, None, "unknown"),
        ("Row 503 is odd", "RuntimeError", None, "unknown"),
        ("", None, 409, "unknown"),
    ],
)
def test_faults(text, error_type, status_code, fault):
    assert of_result(text, failed=True, error_type=error_type, status_code=status_code).fault == fault


@pytest.mark.parametrize(
    ("result", "is_error"),
    [
        ("Error: no seats", True),
        ("sh: 1: frob: not found", True),
        ({"error": {"code": 7}}, True),
        ({"success": False}, True),
        ("Ошибка доступа", True),
        ({"error": None, "errors": [], "failed": 0}, False),
        ({"error": ""}, False),
        ("Compiled with 0 errors", False),
        ("exit code 0", False),
        ("try:\n    go()\nexcept ValueError:\n    pass", False),
        ("A guide to error handling", False),
        ("Error: there is no GPU\n" + source("log", 1, 60), True),
        (source("log", 1, 60) + "\nError: is how a line of this log begins", False),
        ({"processed": 40, "failed": 2}, False),
        ({"timeout": 30}, False),
        ("Disk usage: 40%", False),
        ({"build": 7, "status": "failed"}, False),
        ({"status": 403, "body": "Forbidden"}, True),
    ],
)
def test_errors_without_a_flag(result, is_error):
    assert (of_result(result).fault is not None) == is_error


@pytest.mark.parametrize(
    ("name", "intent"),
    [
        ("mcp__wiki__searchPages", "search"),
        ("get_post", "read"),
        ("search_and_replace", "write"),
        ("TodoWrite", "note"),
        ("add_note", "write"),
        ("ask_user", "ask"),
        ("request_approval", "ask"),
        ("get_user", "read"),
        ("get_customer_request", "read"),
        ("frob", None),
    ],
)
def test_intent_of_a_name(name, intent):
    assert intent_of_name(name) == intent


@pytest.mark.parametrize(
    ("command", "intent"),
    [
        ("cd a && rg 'x|y > z' . 2>&1 | head", "search"),
        ("git diff 2>/dev/null", "read"),
        ("cat > a <<EOF\nls\nEOF", "write"),
        ("sed -i s/a/b/ c", "write"),
        ("sleep 5; ls", "wait"),
        ("make | tail", "run"),
        ("SELECT a FROM b WHERE c > 1", "search"),
    ],
)
def test_intent_of_a_command(command, intent):
    assert intent_of_command(command) == intent


def test_sealing_keeps_no_text_without_capture():
    args, secret = {"path": "plans/merger.txt"}, "The merger is on Monday"
    events = [
        ToolStarted(args=args, **CALL),
        ToolCompleted(args=args, result=secret, **CALL),
        ToolFailed(args=args, error=secret, **CALL),
    ]
    for event in events:
        assert b"merger" not in msgspec.msgpack.encode(seal(event, "none"))
        assert b"merger" in msgspec.msgpack.encode(seal(event))


def test_a_fingerprint_is_small_however_long_the_content():
    assert len(msgspec.msgpack.encode(of_result(source("long", 1, 900)))) < 200


def test_another_process_makes_the_same_fingerprints():
    texts = [source("a"), "Error: pid 4, attempt 2, trace id: 7 in one two three four", '{"a": ["b", "c"]}']
    script = (
        "import json, sys, msgspec\n"
        "from halfhalt_protocol.content.fingerprint import fingerprint_output\n"
        "from halfhalt_protocol.content.copy import copy_of\n"
        "print(msgspec.json.encode([fingerprint_output(copy_of(t)) for t in json.load(sys.stdin)]).decode())"
    )
    done = subprocess.run([sys.executable, "-c", script], input=json.dumps(texts), capture_output=True, text=True)
    assert msgspec.json.decode(done.stdout, type=list[Fingerprint]) == [of_result(text) for text in texts]


TEXT = st.lists(
    st.sampled_from([*"01a-:.,\n [](){}\"'\\%$é\ud800٣", "ms", "error", "pid ", guid(1), "tokens", "1. ", "# "])
).map("".join)
KEYS = st.sampled_from(["cmd", "query", "offset", "timeout", "reason", "headers", "url", "timestamp", "x"])
VALUES = st.recursive(
    TEXT | st.none() | st.integers() | st.floats(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(KEYS | TEXT, values, max_size=4),
    max_leaves=6,
)


@given(VALUES, VALUES, st.booleans())
def test_any_content_has_fingerprints_that_survive_json(args, result, failed):
    for fingerprint in (of_args(args), of_result(result, args, failed=failed)):
        assert msgspec.json.decode(msgspec.json.encode(fingerprint), type=Fingerprint) == fingerprint
        assert all(0 <= value < 2**53 for value in msgspec.structs.astuple(fingerprint) if isinstance(value, int))
