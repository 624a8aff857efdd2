"""Text that may leave the agent: short, and with secrets masked.

Every pattern takes linear time: a run that may fail after it is read is bounded, or can begin in only one place.
"""

import re
from typing import Any

import msgspec

_MASK = "***"
# A secret that begins inside the preview must be seen whole enough to be recognised.
_LOOK_AHEAD = 200

# The start of a word, also after an escape such as \n in JSON.
_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"
# Each with its mask, and its signs: a match holds one of them, and looking for those is many times quicker.
_PATTERNS = (
    (r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?=-----END|\Z)", _MASK, "-----BEGIN"),
    # Words may follow "bearer" and "basic" too, so a token needs a digit, or capitals among its small letters.
    (
        r"\b((?i:bearer|basic) )(?=[\w.~+/-]{0,40}?(?:\d|[a-z][A-Z]{2}|[A-Z]{2}[a-z]|[a-z]{24}))[\w.~+/=-]{8,}",
        rf"\1{_MASK}",
        "bearer basic",
    ),
    (r"(://[^\s/:@]{0,100}:)(?!\d{1,5}[/?#,])[^\s\"']{1,200}?@(?![^\s/\"']{0,200}@)", rf"\1{_MASK}@", "@"),
    (r"(\b(?:nats|tls)://)[^\s/:@]{1,200}@", rf"\1{_MASK}@", "@"),
    (
        _START + r"(?:[sr]k[-_](?=[a-z_-]{0,40}[A-Z0-9]|[a-z]{16})[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}"
        r"|glpat-[\w-]{16,}|xox[a-z]-[\w-]{10,}|hf_[A-Za-z0-9]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}"
        r"|eyJ[\w-]{8,}+\.[\w.-]{8,}|S[UAO][A-Z2-7]{56})",
        _MASK,
        "sk- sk_ rk- rk_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xox hf_ AKIA ASIA AIza eyJ SU SA SO",
    ),
)
_SHAPES = [(re.compile(pattern), mask, signs.split()) for pattern, mask, signs in _PATTERNS]

_HINTS = ("pass", "pwd", "secret", "token", "key", "credential", "signature", "authorization", "cookie")
_SECRET_NAME = (
    r"(?:passw(?:or)?d|passphrase|_pass|_pwd|(?<=;)pwd|secret(?:_key_base)?|token|api[_ -]?key"
    r"|(?:access|private|secret|account)[_-]?key|credentials?|signature|authorization|cookie)"
)
_IS = r"""\\?["']?\s{0,8}(?::=|=>|=(?!=)|:(?!:))\s{0,8}+"""
_QUOTED = r"""\\"(?:\\\\\\"|(?!\\").)*|"(?:[^"\\]|\\.)*|'[^']*|\[[^\]]*"""
_BARE = r"""(?!(?:true|false|null|none|nil)\b)(?:(?:bearer|basic|token) )?[^\s,;&"'{})]+"""
_NAMED = re.compile(rf"(?i)({_SECRET_NAME}{_IS}|--{_SECRET_NAME} {{1,8}}+(?!-))({_QUOTED}|{_BARE})")
_SIGNS_OF_NAMED = {hint: re.compile(rf"{hint}\w{{0,9}}{_IS}") for hint in _HINTS}
_HEADER = re.compile(r"""(?i)(cookie: {0,8}+)[^\r\n"'\\]+""")
_LAST_WORD = re.compile(r"[^\s,\"']*")


def _mask_value(match: re.Match[str]) -> str:
    value = match[2]
    opening = value[:2] if value.startswith('\\"') else value[0] if value[0] in "\"'[" else ""
    return f"{match[1]}{opening}{_MASK}"


def mask_secrets(text: str) -> str:
    """Mask what is named as a secret or has a well-known secret's shape. Anything else passes."""
    lower = text.lower()
    for pattern, mask, signs in _SHAPES:
        searched = lower if "(?i" in pattern.pattern else text
        for sign in signs:
            if sign in searched:
                text = pattern.sub(mask, text)
                break
    if "cookie" in lower:
        text = _HEADER.sub(rf"\1{_MASK}", text)
    for hint, assigned in _SIGNS_OF_NAMED.items():
        if hint in lower and ("--" in lower or assigned.search(lower)):
            return _NAMED.sub(_mask_value, text)
    return text


def preview(value: Any, limit: int) -> str:
    """At most `limit` characters that show a snapshot's value."""
    if not isinstance(value, str):
        try:
            value = msgspec.json.encode(value).decode()
        except UnicodeEncodeError:
            value = ascii(value)
    seen = value[: limit + _LOOK_AHEAD]
    text = mask_secrets(seen)
    cut = len(seen) < len(value)
    if cut and text != seen and (word := _LAST_WORD.match(text[: -_LOOK_AHEAD - 1 : -1])) and not text.endswith(_MASK):
        # Masking has drawn the end closer, and the word that was cut there may be the first half of a secret.
        text = text[: len(text) - word.end()]
    if cut or len(text) > limit:
        text = text[: limit - 1] + "…"
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
