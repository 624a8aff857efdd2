"""The `[breaker]` section of the policy."""

from typing import Annotated

from msgspec import Meta, Struct

from halfhalt_detectors.settings import Duration, Mode

NAME = "breaker"
MAX_DEPENDENCIES = 256
"""The most dependencies that are tracked in one namespace."""


class BreakerSettings(Struct, frozen=True, kw_only=True):
    enabled: bool = True
    mode: Mode = "enforce"
    executions: Annotated[int, Meta(ge=2, le=32)] = 4
    """How many must be failing at once. A tree counts as one."""
    failures: Annotated[int, Meta(ge=2, le=128)] = 20
    within: Duration = Duration(30)
    probe_every: Duration = Duration(2)
    release_over: Duration = Duration(4)
    max_retry_after: Duration = Duration(300)

    @property
    def share(self) -> int:
        """The most failures that count for one tree, however often it tries."""
        return -(-self.failures // self.executions)
