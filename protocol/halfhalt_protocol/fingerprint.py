"""Fingerprints: what detectors know of a piece of content."""

import re
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from halfhalt_protocol.snapshot import Snapshot

_NOISE = re.compile(r"[0-9a-f-]{12,}")


class Fingerprint(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Hashes have 53 bits, so that they survive any JSON reader."""

    exact: int = 0
    masked: int = 0
    """With run-time noise left out."""
    size: int = 0
    partial: bool = False
    fault: str | None = None
    """If it reads as an error: transient, rate_limit, quota, auth, permanent or unknown."""
    preview: str = ""


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else str(msgspec.to_builtins(value, order="deterministic"))


def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode("utf-8", "replace")) >> 11


def fingerprint_input(content: Snapshot) -> Fingerprint:
    """Of a call's arguments, or a prompt."""
    text = as_text(content.value)
    return Fingerprint(exact=_hash(text), masked=_hash(text), size=len(text), partial=content.partial)


def fingerprint_output(
    content: Snapshot,
    args: Snapshot | None = None,
    *,
    failed: bool = False,
    error_type: str | None = None,
    status_code: int | None = None,
) -> Fingerprint:
    """Of a result, a reply or an error."""
    text = as_text(content.value)
    return Fingerprint(
        exact=_hash(text),
        masked=_hash(_NOISE.sub("#", text)),
        size=len(text),
        partial=content.partial,
        fault="unknown" if failed else None,
    )
