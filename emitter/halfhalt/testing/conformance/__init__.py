"""The cases that every adapter must pass. It needs pytest, and no plugin or setting. See docs/adapters.md."""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("_attaching", "_commands", "_events", "_loops", "_rig", "_suite"))
)

from halfhalt.testing.conformance._harness import (  # noqa: E402
    INPUT_TOKENS,
    MODES,
    OUTPUT_TOKENS,
    Call,
    Harness,
    Message,
    Model,
    Reply,
)
from halfhalt.testing.conformance._rig import Rig, until  # noqa: E402
from halfhalt.testing.conformance._suite import Conformance  # noqa: E402

__all__ = [
    "INPUT_TOKENS",
    "MODES",
    "OUTPUT_TOKENS",
    "Call",
    "Conformance",
    "Harness",
    "Message",
    "Model",
    "Reply",
    "Rig",
    "until",
]
