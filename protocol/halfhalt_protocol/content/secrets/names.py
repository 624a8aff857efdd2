"""Secrets that are known by the name that they are given: in a variable, a field, a flag, a header or a sentence."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter


def _words(text: str) -> tuple[bytes, ...]:
    return tuple(text.encode().split())


# A name is sure if its last word ends like this, or is one of the next.
_SURE_ENDINGS = _words(
    "password passwords passwd passphrase passcode secret secrets token credential credentials apikey accesskey "
    "secretkey privatekey accountkey authkey authorization cookie signature mnemonic storepass keypass requirepass "
    "masterauth passwort kennwort contraseña senha wachtwoord пароль 密码 密钥 パスワード 비밀번호"
)
_SURE_WORDS = _words("key pass pwd pw psk auth creds pin otp cvv jwt pat")  # alone, these are only likely
_LIKELY_WORDS = _words("keys tokens sig salt pepper hmac sid sessionid jsessionid phpsessid webhook seed")
_AFTERTHOUGHTS = _words("value val base b hex str string plain raw data hash prod dev test old new confirmation")
_ABOUT_A_SECRET = _words("id ids name names file path dir url uri type ref arn env field length version endpoint")
_OTHER_KEYS = _words(
    "primary foreign sort sorting partition cache public pub idempotency object s row hash range group index lookup "
    "unique dict map issue project routing natural surrogate meta hot short parent first last next "
    "by is has parameter tag setting"
)
_HINTS = _words(
    "pass pw secret token key cred auth cookie sig mnemonic psk pin otp cvv jwt _pat salt pepper hmac sid sessionid "
    "webhook seed kennwort contraseña senha wachtwoord пароль 密码 密钥 パスワード 비밀번호"
)
# Grouped by their first byte, which halves the time of a search.
_HINT = re.compile(
    b"|".join(
        b"%c(?:%b)" % (first, b"|".join(hint[1:] for hint in hints))
        for first, hints in groupby(sorted(_HINTS), itemgetter(0))
    )
)
_MAX_NAME = 64
_BEFORE, _AFTER = 80, 300
_IN_NAME = bytes(ord("x" if chr(b).isalnum() or chr(b) in "_.-" or b > 127 else " ") for b in range(256))
_CAMEL = re.compile(rb"([a-z])([A-Z])|([A-Z])([A-Z][a-z])")
_NAME_WORD = re.compile(rb"[a-z\x80-\xff]+")
_NO, _LIKELY, _SURE = range(3)

_TYPE = r"(?:: ?[\w&.\[\]| ]{1,30} | string |\[\d{0,4}\] ?)"
# Each group is one way to give a name its value.
_LINK = re.compile(
    (
        r"""(\]?["']?(?: ?[=!]==? |\(|, ?(?:default=)?))"""
        rf"""|({_TYPE}= |["'`*\]]{{0,3}}[ \t]{{0,40}}(?::=|=>|\?=|<-|=|:(?:\*\*)?)[ \t]{{0,40}}"""
        r"(?:[|>]-?\r?\n[ \t]{1,40})?)"
        r"|(>\s{0,40})"
        r"""|(["'`*]{0,2}(?: for \S{1,40}(?: is)?:?| is:?| provided:| was| to| \|)?[ \t]{1,8})"""
    ).encode()
)
_PASSED, _ASSIGNED, _TAGGED, _SPACED = range(1, 5)
_PAIR_LINK = re.compile(
    rb"""["',;\s\]][^{}]{0,100}?(?:[Vv]alue|VALUE|text)["']?\s{0,8}[:=]\s{0,8}"""
    rb"""|["']>|</\w{1,20}>\s{0,40}<(?i:\w{0,12}value|string)>"""
)
_PAIR_BEGINS = re.compile(
    rb"""(?i)(?:name|key|id|field|label|selector|element)["']?\s{0,8}[:=>]\s{0,8}["']?[\w/#\[= -]{0,60}$"""
)
_VALUE_FIRST = re.compile(rb'''"(?i:value)": ?"((?:[^"\\]|\\.){1,400})",\s{0,40}"(?i:name|key)": ?"([\w./-]{1,64})"''')
_QUOTED = re.compile(
    rb"""(?:[\w.]{1,40}\(|[bfru@])?(?:"{3}\s*([^"]+)|"((?:[^"\\]|\\.)*)|'([^']*)|`([^`]*))|\[([^\]]*)|\{([^}]*)"""
)
_IN_BARE = rb"""(?:[^\s"'`\\<,;&]|\\[^nrt"'\\]|<[^/])+"""
_BARE = re.compile(rb"(?:(?i:bearer|basic|token) )?[,;&]?" + _IN_BARE)
_MORE = re.compile(rb"[,;&]{1,8}" + _IN_BARE)
_LINE = re.compile(rb"""(?:="[^\s",}][^"\r\n]*"|[^\r\n"'\\])+""")
_NEXT_FIELD = re.compile(rb"[,;&][\w.-]{1,40}[=:]|&&")
_VARIABLE = r"\$[A-Z_]+\d?|\$[{(].*|%[A-Z_]+%|%s|\{\{.*|\{[a-z_.]*\}?|<[\w -]+>?|\*+"
_STAND_IN = re.compile(rf"(?:(?i:bearer|basic|token) ?)?(?:{_VARIABLE})?".encode())
_CODE = re.compile(
    rb"(?i:true|false|null|none|nil|undefined|str|string|int|bool|bytes|any|await|new|lambda)(?:$|[\s,;:)}\]\\])"
    rb"|[a-z_][A-Za-z_.]{2,60}[(\[]|Optional\[|(?:self|this|os|process|settings|config|args|var)\.|[=:>|)}\]]"
)
# A prompt's closing quote, or a call that is given a variable's name.
_NOT_A_VALUE = re.compile(rb"""["'][,)}\]]{1,8}(?:[\s\\"']|$)|[\w.]{1,40}\(["'][A-Z]{1,40}_[A-Z_]{1,40}["']""")
_PATH = re.compile(rb"(?:~|\.{0,2})/(?:[a-z_.-]+|Users)(?:/|$)|[A-Z]:\\")
_LETTER, _KEY_LIKE = re.compile(rb"[A-Za-z]"), re.compile(rb"[0-9!@#%^+]")
_MIN_LIKELY = 8
_MIN_SPOKEN = 6


def named_secrets(text: bytes, lower: bytes, within: int) -> Iterator[tuple[int, int]]:
    position, names = 0, b""
    while hint := _HINT.search(lower, position, within):  # a name comes before its value
        names = names or text.translate(_IN_NAME) + b" "
        start, position = names.rfind(b" ", 0, hint.start()) + 1, names.find(b" ", hint.start())
        start = max(start, position - _MAX_NAME)
        if not _rank(text[start:position]):
            continue
        # Many a value is read and then let pass, so it is judged by its start before all of it is read.
        origin = max(start - _BEFORE, 0)
        near = text[origin : position + _AFTER]
        if _value_of(near, start - origin, position - origin) and (span := _value_of(text, start, position)):
            yield span
            position = span[1]
    if lower.find(b'"value"') >= 0:
        yield from (pair.span(1) for pair in _VALUE_FIRST.finditer(text) if _rank(pair[2]) == _SURE)


def is_stand_in(value: bytes) -> bool:
    """Whether it only says where the secret is to come from, as `$TOKEN` does."""
    return bool(_STAND_IN.fullmatch(value))


def is_secret_variable(name: bytes, value: bytes) -> bool:
    rank = _rank(name[-_MAX_NAME:])
    plain = _PATH.match(value) or value.lower() in (b"enabled", b"disabled", b"default", b"required")
    return not plain and (rank == _SURE or (rank == _LIKELY and _could_be_key(value, _MIN_LIKELY)))


@lru_cache(maxsize=1024)
def _rank(name: bytes) -> int:
    words = _NAME_WORD.findall(_CAMEL.sub(rb"\1\3 \2\4", name).lower())
    while len(words) > 1 and words[-1] in _AFTERTHOUGHTS:
        words.pop()
    if not words or words[-1] in _ABOUT_A_SECRET:
        return _NO
    if words[-1] == b"key" and len(words) > 1 and words[-2] in _OTHER_KEYS:
        return _NO
    if b"".join(words).endswith(_SURE_ENDINGS) or (words[-1] in _SURE_WORDS and len(words) > 1):
        return _SURE
    hinted = any(word in _SURE_WORDS or word in _LIKELY_WORDS or word.endswith(_SURE_ENDINGS) for word in words)
    return _LIKELY if hinted else _NO


def _value_of(text: bytes, start: int, end: int) -> tuple[int, int] | None:
    """The span of the value that is given to the name at `start:end`, if it may be a secret."""
    name, before = text[start:end].lower(), text[max(start - _BEFORE, 0) : start]
    if (link := _PAIR_LINK.match(text, end)) and _PAIR_BEGINS.search(before):
        way: int | None = _ASSIGNED
    elif link := _LINK.match(text, end):
        way = link.lastindex
    else:
        return None
    flag = name.startswith(b"-") or before.endswith((b"ENV ", b"set ", b"setx ", b"setenv "))
    if way == _TAGGED and not before.endswith((b"<", b":")):
        return None

    if quoted := _QUOTED.match(text, link.end()):
        first, last = quoted.span(quoted.lastindex or 0)
        if _NOT_A_VALUE.match(text, link.end()) or (way != _ASSIGNED and text[link.end()] in b"[{"):
            return None
    elif way != _PASSED and not (flag and text.startswith(b"-", link.end())):
        whole_line = way == _ASSIGNED and name.endswith((b"authorization", b"cookie", b"phrase", b"mnemonic"))
        first, last = link.end(), _bare_end(text, link.end(), whole_line)
        if text[first:last].lower() == name:
            return None
    else:
        return None

    value = text[first:last]
    if is_stand_in(value):
        return None
    in_query = before.endswith((b"?", b"&", b";")) and link[0] == b"="
    qualified = before.lower().endswith((b"api ", b"access ", b"secret ", b"private "))
    password = name.lstrip(b"-") in (b"pass", b"pwd", b"pw") and len(value) >= _MIN_SPOKEN and value[:1] != b"/"
    if _rank(text[start:end]) == _LIKELY and not (in_query or qualified or password):
        secret = _could_be_key(value, _MIN_LIKELY)
    elif way == _SPACED and not flag:
        secret = _could_be_key(value, _MIN_SPOKEN) or bool(quoted and name.endswith((b"password", b"secret")))
    elif link[0].rstrip().endswith(b",") and not flag:  # two arguments, or only two items of a list
        secret = link[0][0] in b"]\"'" and (before[-2:-1] == b"(" or _could_be_key(value, _MIN_SPOKEN))
    else:
        secret = True
    return (first, last) if secret else None


def _bare_end(text: bytes, start: int, whole_line: bool) -> int:
    """Where a value without quotes ends: at `start` if it is code."""
    value = not _CODE.match(text, start) and (_LINE if whole_line else _BARE).match(text, start)
    if not value:
        return start
    while not _NEXT_FIELD.match(text, value.end()) and (more := _MORE.match(text, value.end())):
        value = more
    return start + len(text[start : value.end()].rstrip(b")}] "))


def _could_be_key(value: bytes, least: int) -> bool:
    """Whether it is a secret even where the name leaves doubt."""
    value = value[:_MAX_NAME]
    mixed = _KEY_LIKE.search(value) and _LETTER.search(value)
    return bool(mixed and len(value) >= least and b" " not in value and not _PATH.match(value))
