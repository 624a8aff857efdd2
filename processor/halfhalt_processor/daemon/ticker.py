"""Writes an owner's policy and ticks into its own log, and learns from reading them back whether it has caught up."""

import math
import secrets
import time
from collections.abc import Callable

from halfhalt_detectors.policy import Policy
from halfhalt_processor.daemon.link import Link
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.log import Entry, PolicyChanged, Tick

_PROMPT = 2.0  # seconds; a tick that comes back sooner shows a reader that keeps up
_GIVE_UP_AFTER = 10.0  # seconds; a full stream may have dropped the tick


def entry_of(policy: Policy) -> PolicyChanged:
    return PolicyChanged(text=policy.text, observe=policy.observe)


class Ticker:
    """Only one tick is in flight at a time.

    So a reader that lags leaves gaps between ticks, which count against no run.
    """

    def __init__(self, link: Link, partition: str, every: float, policy: Policy, on_live: Callable[[], None]) -> None:
        self.live = False
        """We have caught up once, and the log's policy was ours."""
        self._link = link
        self._subject = subjects.internal(partition)
        self._every = every
        self._on_live = on_live
        self._mark = ""
        self._written_at = -math.inf
        self.log_policy: PolicyChanged | None = None
        self._prompt = self._resend = False
        self.set_policy(policy)

    @property
    def lag(self) -> float:
        """Seconds for which the tick under way has been waiting in the log."""
        return time.monotonic() - self._written_at if self._mark else 0.0

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy
        self._policy = entry_of(policy)
        if self._policy != self.log_policy:
            # Nothing that the old policy decided may be sent until the new policy has been applied.
            self.live, self._mark, self._written_at = False, "", -math.inf

    def due(self, needed: bool) -> float:
        """When to call `write`, on the monotonic clock."""
        if self._mark:
            return self._written_at + _GIVE_UP_AFTER
        return self._written_at + self._every if needed or not self.live else math.inf

    async def write(self, needed: bool) -> None:
        if time.monotonic() < self.due(needed):
            return
        self._mark, self._written_at = secrets.token_hex(6), time.monotonic()
        tick = Tick(mark=self._mark)
        if self.log_policy != self._policy or not self.live:
            await self._link.store(self._subject, codec.encode_entry(self._policy))
        await self._link.store(self._subject, codec.encode_entry(tick))

    def read(self, entry: Entry) -> None:
        if isinstance(entry, PolicyChanged):
            self.log_policy = entry
            self.live = self.live and entry == self._policy  # or else an earlier owner's write came late
        elif isinstance(entry, Tick) and self._mark and entry.mark == self._mark:
            self._prompt, self._resend, self._mark = self.lag < _PROMPT, True, ""
            if not self.live and self.log_policy == self._policy:
                self.live = True
                self._on_live()

    def take_prompt(self) -> bool:
        """Whether a tick has come back promptly since the last call."""
        prompt, self._prompt = self._prompt, False
        return prompt

    def take_resend(self) -> bool:
        """Whether a tick has come back since the last call."""
        resend, self._resend = self._resend, False
        return resend
