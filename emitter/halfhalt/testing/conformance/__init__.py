"""The cases that every adapter must pass. It needs pytest, and no plugin or setting. See docs/driver.md."""

import pytest

pytest.register_assert_rewrite(
    *(
        f"{__name__}.{name}"
        for name in ("_attaching", "_commands", "_events", "_live", "_loops", "_replies", "_rig", "_stops", "_suite")
    )
)

from halfhalt.testing.conformance._harness import (  # noqa: E402
    ABILITIES,
    CACHE_WRITE_TOKENS,
    CACHED_TOKENS,
    INPUT_TOKENS,
    MODES,
    OUTPUT_TOKENS,
    REASONING_TOKENS,
    Call,
    Harness,
    Message,
    Model,
    Reply,
)
from halfhalt.testing.conformance._rig import Rig, until  # noqa: E402
from halfhalt.testing.conformance._suite import Conformance  # noqa: E402

__all__ = [
    "ABILITIES",
    "CACHED_TOKENS",
    "CACHE_WRITE_TOKENS",
    "INPUT_TOKENS",
    "MODES",
    "OUTPUT_TOKENS",
    "REASONING_TOKENS",
    "Call",
    "Conformance",
    "Harness",
    "Message",
    "Model",
    "Reply",
    "Rig",
    "until",
]
