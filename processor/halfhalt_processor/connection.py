"""Connecting to NATS, with one clear line when that fails."""

import asyncio
import json
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.errors import APIError, ServiceUnavailableError

from halfhalt._transports.access import DEFAULT_URL, Access, AccessError
from halfhalt._transports.nats import Shortcut, StreamClient, discard, has_jetstream

CLI_NAME = "halfhalt cli"
"""Of a command's connection."""
_FLAGS = {"URL": "server", "CERT": "tlscert", "KEY": "tlskey", "CA": "tlsca"}
_VIOLATION = re.compile(r'permissions violation for (publish|subscription) to "(.*?)"')
_VARIABLE = re.compile(r"NATS_([A-Z_]+)")
_API = "$JS.API."
_TOKEN = r"[^\s.*>]+"


class Unreachable(Exception):
    """NATS does not answer. It may later."""


class SetupError(Exception):
    """Trying again will not help. The message names the cause and the fix."""


class Limited(Unreachable):
    """A limit or setting of NATS is in the way. That may pass, but soon if at all. The message names it and the fix."""


class Crowded(Limited):
    """There is no room for one more consumer or subscription."""


class _Client(StreamClient):
    def __init__(self, api: str) -> None:
        super().__init__()
        self._api = api
        self._requests: dict[asyncio.Timeout, str] = {}
        self._no_inbox = False

    def _routed(self, subject: str) -> str:
        """Another domain's or account's JetStream has its API under a prefix, and its buckets too."""
        if self._api != _API and subject.startswith((_API, "$KV.")):
            return self._api + subject.removeprefix(_API)
        return subject

    async def publish(self, subject: str, *arguments: Any, **options: Any) -> None:
        await super().publish(self._routed(subject), *arguments, **options)

    async def request(self, subject: str, *arguments: Any, **options: Any) -> Msg:
        """A request that the server forbids fails at once and says so, where nats-py would let it time out."""
        wait = asyncio.timeout(0 if self._no_inbox else None)
        try:
            async with wait:
                self._requests[wait] = self._routed(subject)
                return await heeding_cancel(super().request(subject, *arguments, **options))
        except TimeoutError:
            if not wait.expired():
                raise
            act = "subscribe to _INBOX.>" if self._no_inbox else f"publish to {self._routed(subject)}"
            raise forbidden(act) from None
        except nats.errors.NoRespondersError:
            if not subject.startswith(_API) or (self._api == _API and has_jetstream(self)):  # it may be starting
                raise
            raise Limited(self._no_jetstream()) from None
        finally:
            self._requests.pop(wait, None)

    def _no_jetstream(self) -> str:
        if self._api == _API:
            return (
                "JetStream is not available; start nats-server with -js, "
                "or on a leaf node name the hub's domain with --js-domain"
            )
        return (
            f"JetStream is not available at {self._api[:-1]}; "
            "check --js-domain or --js-api-prefix, and that a leaf node is connected to its hub"
        )

    def fail_forbidden(self, error: Exception) -> None:
        """End the requests that `error` dooms. nats-py gives it in lower case."""
        if not (violation := _VIOLATION.search(str(error))):
            return
        act, denied = violation.groups()
        self._no_inbox |= act == "subscription" and denied.startswith("_inbox.")
        doomed = [wait for wait, subject in self._requests.items() if self._no_inbox or subject.lower() == denied]
        for wait in doomed:
            if not wait.expired():
                wait.reschedule(0)


def forbidden(act: str) -> SetupError:
    return SetupError(
        f"NATS does not allow this user to {act}; `serve` needs the processor's role, and the other commands "
        "the operator's (see docs/access.md)"
    )


def denied_subject(error: Exception | None) -> str:
    """The subject, in lower case, if `error` says that we may not publish to it."""
    violation = _VIOLATION.search(str(error))
    return violation[2] if violation and violation[1] == "publish" else ""


def limit_in(error: Exception | None) -> Limited | None:
    """The limit, if `error` is a server's reason for hanging up on us."""
    text = str(error).lower()
    if "maximum subscriptions" in text:
        return Crowded("NATS allows a connection too few subscriptions; raise max_subscriptions to 10 or more")
    if re.search("maximum (account active )?connections", text):
        return Limited("NATS has all the connections that it allows; raise max_connections, or close some")
    if "maximum control line" in text:
        return Limited("NATS allows too short a protocol line; raise max_control_line to its default, 4096")
    return None


async def ask_jetstream(client: Client, request: str, timeout: float, **body: Any) -> dict[str, Any]:
    """A request to JetStream's API, for the fields that nats-py leaves out of its answers."""
    try:
        reply = await client.request(_API + request, json.dumps(body).encode() if body else b"", timeout=timeout)
    except nats.errors.NoRespondersError:
        raise ServiceUnavailableError from None
    answer: dict[str, Any] = json.loads(reply.data)
    if "error" in answer:
        APIError.from_error(answer["error"])  # type: ignore[no-untyped-call, unused-ignore]
    return answer


async def heeding_cancel(waiting: Awaitable[Msg]) -> Msg:
    """On Python 3.11, nats-py's waits lose a cancel that comes together with their message."""
    task = asyncio.current_task()
    assert task
    cancels = task.cancelling()
    message = await waiting
    if task.cancelling() > cancels:
        raise asyncio.CancelledError
    return message


def delivery_numbers(reply: bytes) -> Iterator[int]:
    """A delivered message's stream sequence, consumer sequence, time in nanoseconds, and how many are pending."""
    # $JS.ACK.<stream>.<consumer>.<tries>, then those four. A longer form has a domain and an account in front.
    tokens = reply.split(b".")
    return map(int, tokens[5:9] if len(tokens) == 9 else tokens[7:11])


def set_shortcut(client: Client, subscription: Subscription, shortcut: Shortcut | None) -> None:
    """Take a subscription's messages that have a reply subject as they are parsed, and not from nats-py's queue."""
    assert isinstance(client, _Client)
    client.set_shortcut(subscription, shortcut)


async def open_connection(
    access: Access, timeout: float, on_error: Callable[[Exception], None] | None = None, **options: Any
) -> Client:
    """Connect to any of the servers. The client does not reconnect, so nothing is ever sent late from its buffer."""
    client = _Client(_api_of(access))
    errors: list[Exception] = []

    async def note(error: Exception) -> None:
        errors[:] = [error]
        client.fail_forbidden(error)
        if on_error and client.is_connected:
            on_error(error)

    try:
        async with asyncio.timeout(timeout):
            await access.connect(client, error_cb=note, ping_interval=5, **options)
    except BaseException as error:
        await discard(client)
        if not isinstance(error, Exception):
            raise
        if isinstance(error, AccessError):
            raise SetupError(_VARIABLE.sub(_as_given, str(error))) from None
        tried = bool(errors) or isinstance(error, OSError)
        raise limit_in(error) or _explain(
            access, errors[0] if errors else error, tried, options.get("name", "")
        ) from None
    return client


async def close_connection(client: Client, timeout: float = 1.0) -> None:
    """Close, even if the broker is frozen: nats-py would wait for its buffer to drain."""
    closing = asyncio.create_task(client.close())
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([closing], timeout=timeout)
    await discard(client)


def _api_of(access: Access) -> str:
    domain, prefix = (access.js_domain or "").strip(), (access.js_api_prefix or "").strip().removesuffix(".")
    if domain and prefix:
        fix = "give NATS_JS_DOMAIN or NATS_JS_API_PREFIX, not both"
    elif domain and not re.fullmatch(_TOKEN, domain):
        fix = "write NATS_JS_DOMAIN as in the server's `jetstream { domain: hub }`: one word, with no dot"
    elif prefix and not re.fullmatch(rf"{_TOKEN}(\.{_TOKEN})*", prefix):
        fix = "write NATS_JS_API_PREFIX as a subject with no wildcard, like JS.shared.API"
    else:
        return f"$JS.{domain}.API." if domain else f"{prefix}." if prefix else _API
    raise SetupError(f"cannot use the settings: {_VARIABLE.sub(_as_given, fix)}")


def _as_given(variable: re.Match[str]) -> str:
    """A variable's name if it is set, and otherwise its flag."""
    flag = _FLAGS.get(variable[1], variable[1].lower().replace("_", "-"))
    return variable[0] if os.environ.get(variable[0]) else f"--{flag}"


def _explain(access: Access, error: Exception, tried: bool, name: str) -> Exception:
    where, text = f"NATS at {access.shown_url}", str(error).removeprefix("nats: ")
    if isinstance(error, TimeoutError):
        return Unreachable(f"{where} did not answer in time; check whether it is frozen, overloaded or cut off")
    if not tried:
        return SetupError(f"cannot use the settings for {where}: {text}")
    cause = "connection refused" if isinstance(error, ConnectionRefusedError) else text or type(error).__name__
    return Unreachable(f"cannot reach {where} ({cause}); {_fix_for_no_server(access, name)}")


def _fix_for_no_server(access: Access, name: str) -> str:
    """`halfhalt dev` is for a newcomer. To someone on call it would be a second, empty broker."""
    if name != CLI_NAME:
        return "check that nats-server is running there"
    if access.url == DEFAULT_URL:
        return "start your nats-server, or name it with --server; if you have none yet, run `halfhalt dev`"
    return "check that nats-server is running there, and the address in --server or NATS_URL"
