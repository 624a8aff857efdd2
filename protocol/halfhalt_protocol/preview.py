"""Text that may leave the agent: short, and with secrets masked."""

import re
from typing import Any

import msgspec

_MASK = "***"
# A secret that begins inside the preview must be seen whole enough to be recognised.
_LOOK_AHEAD = 200

_SECRET_NAME = r"(?:passw(?:or)?d|passphrase|pwd|secret|token|api[_ -]?key|(?:access|private|secret|account)[_-]?key|credentials?|signature|authorization|cookie)"  # noqa: E501
_QUOTED = r"""\\"(?:(?!\\").)*|"(?:[^"\\]|\\.)*|'[^']*"""
_PATTERNS = (
    (r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*", _MASK),
    (r"(?i)\b((?:bearer|basic) )(?=[a-z]*[0-9_.=+/-]|[a-z]{20})[\w.~+/=-]{8,}", rf"\1{_MASK}"),
    (r"(://[^\s/:@]{0,100}:)[^\s/]{1,200}@", rf"\1{_MASK}@"),
    (
        r"\b(?:[sr]k[-_][\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|xox[a-z]-[\w-]{10,}|hf_\w{20,}"
        r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w.-]{8,}|S[UAO][A-Z2-7]{56})",
        _MASK,
    ),
)
_SHAPES = [(re.compile(pattern), mask) for pattern, mask in _PATTERNS]
_HINTS = ("passw", "passphrase", "pwd", "secret", "token", "key", "credential", "signature", "authorization", "cookie")
_NAMED = re.compile(
    rf"""(?i)({_SECRET_NAME}\\?["']?\s{{0,8}}[:=]\s{{0,8}}|--{_SECRET_NAME} )"""
    rf"""({_QUOTED}|(?:bearer |basic )?[^\s,;&"'}}]+)"""
)


def _mask_value(match: re.Match[str]) -> str:
    value = match[2]
    quote = value[:2] if value.startswith('\\"') else value[0] if value[0] in "\"'" else ""
    return f"{match[1]}{quote}{_MASK}"


def mask_secrets(text: str) -> str:
    """Mask what is named as a secret or has a well-known secret's shape. Anything else passes."""
    for pattern, mask in _SHAPES:
        text = pattern.sub(mask, text)
    lower = text.lower()
    return _NAMED.sub(_mask_value, text) if any(hint in lower for hint in _HINTS) else text


def preview(value: Any, limit: int) -> str:
    """At most `limit` characters that show a snapshot's value."""
    if not isinstance(value, str):
        try:
            value = msgspec.json.encode(value).decode()
        except UnicodeEncodeError:
            value = ascii(value)
    text = mask_secrets(value[: limit + _LOOK_AHEAD])
    if len(text) > limit or len(value) > limit + _LOOK_AHEAD:
        text = text[: limit - 1] + "…"
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
