"""Posts digests to a URL. Detection only adds to a digest of bounded size; a task of ours does all the waiting."""

import asyncio
import contextlib
import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import aiohttp
import msgspec
import structlog
import tenacity

from halfhalt_processor.alerts.digest import Digest
from halfhalt_processor.alerts.shapes import SHAPES
from halfhalt_processor.daemon.metrics import Metrics
from halfhalt_processor.daemon.observer import Observer
from halfhalt_protocol.audit import AnswerRecord, CommandRecord, FindingRecord, Record
from halfhalt_protocol.commands import Command
from halfhalt_protocol.findings import AnyFinding

ATTEMPTS = 8
_GATHER = 2.0  # seconds for a first finding's command, and its neighbours, to join it
_TIMEOUT = 10.0
_LONGEST_WAIT = 300.0
_LAST_CHANCE = 2.0
_MAX_FINDINGS = 1000

log = structlog.get_logger()


def check_url(text: str) -> str:
    """The URL is a secret, so no error or log line repeats it."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url := text.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1:
            return url
    raise ValueError('this is not a URL; write it like "https://alerts.example.com/halfhalt"')


def _answer(state: tenacity.RetryCallState) -> tuple[str | None, float | None]:
    assert state.outcome
    answer: tuple[str | None, float | None] = state.outcome.result()
    return answer


class Webhook(Observer):
    def __init__(self, url: str, shape: str | None = None, every: float = 30.0, dashboard: str | None = None) -> None:
        self._url = url
        self._host = urlsplit(url).hostname
        self._shape = SHAPES[shape or ("slack" if self._host == "hooks.slack.com" else "json")]
        self._every = every
        self._dashboard = dashboard
        self._digest = Digest()
        self._news = asyncio.Event()
        self._findings: OrderedDict[str, AnyFinding] = OrderedDict()
        self._unsent: bytes | None = None

    def recorded(self, record: Record) -> None:
        match record:
            case FindingRecord(finding=finding, silenced_by=None):
                self._digest.add(record.namespace or "", finding)
                self._findings[finding.id] = finding
                if len(self._findings) > _MAX_FINDINGS:
                    self._findings.popitem(last=False)
            case CommandRecord(command=Command(action=action, finding_id=str(cause))) if cause in self._findings:
                finding = self._findings[cause]
                self._digest.add_command(record.namespace or "", finding, action, bool(record.withheld))
                if not finding.execution_id:  # a breaker renews its throttle every few seconds
                    del self._findings[cause]
            case AnswerRecord(finding_id=cause) if cause in self._findings:
                self._digest.add_answer(record.namespace or "", self._findings.pop(cause), record.reason)
            case _:
                return
        self._news.set()

    @contextlib.asynccontextmanager
    async def sending(self, metrics: Metrics) -> AsyncIterator[None]:
        self._count = metrics.webhook_messages
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT), trust_env=True) as self._session:
            task = asyncio.create_task(self._run())
            try:
                yield
            finally:
                task.cancel()
                await asyncio.wait([task])
                await self._send_the_rest()

    async def _run(self) -> None:
        while True:
            await self._news.wait()
            await asyncio.sleep(gather := min(_GATHER, self._every))
            await self._send(ATTEMPTS)
            await asyncio.sleep(self._every - gather)

    async def _send_the_rest(self) -> None:
        try:
            async with asyncio.timeout(_LAST_CHANCE):
                while self._unsent or self._news.is_set():
                    await self._send(attempts=1)
        except TimeoutError:
            self._give_up("no answer before the daemon stopped")

    async def _send(self, attempts: int) -> None:
        if self._unsent is None:
            self._news.clear()
            digest, self._digest = self._digest, Digest()
            self._unsent = msgspec.json.encode(self._shape(digest, secrets.token_hex(8), self._dashboard))
        retrying = tenacity.AsyncRetrying(
            stop=tenacity.stop_after_attempt(attempts),
            retry=tenacity.retry_if_result(lambda answer: answer[1] is not None),
            wait=self._wait,
            before_sleep=lambda _: self._count.labels("retried").inc(),
            retry_error_callback=_answer,
        )
        reason: str | None = (await retrying(self._post, self._unsent))[0]
        if reason:
            self._give_up(reason)
        else:
            self._unsent = None
            self._count.labels("sent").inc()

    def _wait(self, state: tenacity.RetryCallState) -> float:
        unit = min(1.0, self._every)
        back_off = tenacity.wait_exponential(unit) + tenacity.wait_random_exponential(unit)
        return min(max(back_off(state), _answer(state)[1] or 0.0), _LONGEST_WAIT)

    async def _post(self, body: bytes) -> tuple[str | None, float | None]:
        """Why it failed, if it did; and the least wait before another attempt, if one could help."""
        headers = {"Content-Type": "application/json", "User-Agent": "halfhalt"}
        try:
            async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as response:
                status, retry_after = response.status, response.headers.get("Retry-After", "")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__, 0.0  # its text may hold the URL
        if 200 <= status < 300:
            return None, None
        if status in (408, 429) or status >= 500:
            return f"status {status}", float(retry_after) if retry_after.isdecimal() else 0.0
        return f"status {status}; check --webhook and --webhook-format", None

    def _give_up(self, reason: str) -> None:
        self._unsent = None
        self._count.labels("failed").inc()
        log.warning("webhook message lost; `halfhalt findings` has its findings", host=self._host, reason=reason)
