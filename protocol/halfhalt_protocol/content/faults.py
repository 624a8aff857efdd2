"""Whether a result is an error, and whether that error can pass by itself."""

import re

PASSING = ("transient", "rate_limit")
HOPELESS = ("quota", "auth", "permanent")

_MAX_UNFLAGGED = 1000
_HEAD = 200
_LONGEST_DELAY = 3600.0  # seconds; beyond it, only the words can tell a rate limit from a spent quota

_STATUSES = {401: "auth", 402: "quota", 403: "auth", 407: "auth", 408: "transient", 409: "unknown", 423: "transient"}
_STATUSES |= {425: "transient", 429: "rate_limit", 499: "unknown", 501: "permanent", 505: "permanent"}
_STATUS = re.compile(
    rb"(?:http[/\d.]{0,4}|status|code|(?<!encoding)error)[\s\"':=(_]{0,4}([45]\d\d)(?!\d)|: ([45]\d\d) \{"
    rb"|\A([45]\d\d)\b|(?<![\w.])([45]\d\d):? (?:(?:client|server) error|error responses|too many req"
    rb"|bad (?:request|gateway)|unauthorized|payment required|forbidden|internal server|service unav|gateway time)"
)
_GRPC = re.compile(rb"statuscode\.([a-z_]+)|rpc error: code = ([a-z]+)|\b\d\d? (internal|aborted): ")
_GRPC_STATUSES = {b"resourceexhausted": 429, b"unauthenticated": 401, b"permissiondenied": 403, b"unknown": 409}
_GRPC_STATUSES |= dict.fromkeys(b"internal aborted unavailable deadlineexceeded".split(), 503)
_GRPC_STATUSES |= dict.fromkeys(b"invalidargument notfound unimplemented outofrange".split(), 400)
_DELAY = re.compile(
    rb"(?:retry[ _-]?(?:after|delay|in)|try again (?:in|after))\W{1,8}(?:seconds: )?"
    rb"(\d{1,9}(?:\.\d+)?) ?(ms|mil|mo|[mhd]|)"
)
_UNITS = {b"ms": 0.001, b"mil": 0.001, b"": 1, b"m": 60, b"h": 3600, b"d": 86400, b"mo": 30 * 86400}
# A URL, a path or a host, also one whose start was cut off. Its words say what was asked for, not what went wrong.
_ADDRESS = re.compile(rb"""/(?<![^\s'"(<=:]/)[^\s'"]*|\n(?!http/)[\w%=.-]*[/?&][^\s'"]*|host(?:='| )[\w-]+\.[\w.-]+""")
_CUT_OFF = re.compile(rb"(?:(?:\A|: )(?:unexpected )?eof|\b(?:read|write)error)\W*\Z")
_HTTP_ERROR = re.compile(rb"[45]\d\d")


def _phrases(text: str) -> tuple[bytes, ...]:
    return tuple(phrase.strip().encode() for phrase in text.split(","))


# Looked for in lower case with the spaces taken out, so that each also finds RateLimitError and rate_limit_exceeded.
_SPENT = _phrases(
    "billingdetails, billinghardlimit, creditbalance, outofcredit, insufficientcredit, spendlimit,"
    "usagelimit, paymentrequired, billingerror, exceededyourcurrentquota, exceededyourquota, outofquota"
)
_EXHAUSTED = _phrases("exceed, exhaust, usedup, reached, insufficient, spent, outof")
_SHORT_LIMIT = _phrases("permin, persecond, /min, /sec")
_SOON = _phrases("retryin, retryafter, tryagainin")
_LONG_LIMIT = _phrases(
    "insufficientquota, monthly, dailylimit, dailyquota, perday, permonth, nextmonth, monats, mensuel, mensual,"
    "mensal, 本月, 今月"
)
_TOO_LARGE = _phrases("requesttoolarge, mustbereduced, largerthanmax")
# AWS sends these with status 400.
_THROTTLED = _phrases(
    "throttling, throttled, rateexceeded, ratelimitexceeded, requestlimitexceeded, throughputexceeded"
)
_PASSING_CODES = {400: b"(requesttimeout)", 409: b"aborted"}  # S3's, and gRPC's over HTTP
# These may head an error of any kind, so they count only where nothing else does.
_SERVERS_FAULT = _phrases("servererror, internalerror, internalfailure, serverhadanerror")
_NOT_YET = _phrases("heldby, notready, notyet, readyyet, availableyet")
_FOR_GOOD = _phrases("suspended, revoked, hasexpired, deactivated, permanently, discontinued, nolonger")
_TEST_REPORT = (b"assert", b" passed", b"failed test")
_BY_TEXT = {
    "rate_limit": _phrases(
        "ratelimit, toomanyrequests, throttl, slowdown, resourceexhausted, zuvieleanfragen, tropderequ,"
        "demasiadassolicitudes, 频繁, resourcehasbeenexhausted, requestlimitexceeded, throughputexceeded"
    ),
    "auth": _phrases(
        "unauthori, unauthenticated, authenticationerror, authenticationfail, forbidden, permissiondenied,"
        "permissionerror, accessdenied, invalidapikey, incorrectapikey, invalidtoken, tokenexpired, expiredtoken,"
        "invalidcredentials, badcredentials, notauthori, verweigert, accèsrefusé, denegado, negato, negado, 权限, 権限"
    ),
    "transient": _phrases(
        "timedout, timeouterror, timeoutexception, readtimeout, connecttimeout, gatewaytimeout, requesttimeout,"
        "deadlineexceeded, temporar, unavailable, overloaded, connectionrefused, connectionreset, connectionerror,"
        "connectionaborted, connectionclosed, connecterror, failedtoconnect, couldnotconnect, couldn'tconnect,"
        "disconnected, econnre, etimedout, brokenpipe, unreachable, badgateway, internalserver, tryagainlater,"
        "cannotconnect, unabletoconnect, connectorerror, networkerror, proxyerror, connectionbroken, connectionlost,"
        "connectionwasclosed, closedconnection, remoteprotocolerror, chunkedencodingerror, incompleteread,"
        "clientpayloaderror, payloadisnotcompleted, endedprematurely, sockethangup, fetchfailed, goaway, i/otimeout,"
        "handshaketimeout, eofoccurred, nosuchhost, unknownhost, resolvehost, servicenotknown, getaddrinfo, gaierror,"
        "islocked, deadlock, isbusy, noroutetohost, später, überlastet, plustard, encours, mástarde, maistarde, "
        "piùtardi, 稍后, 繁忙, しばらく, 잠시, позже"
    ),
    "permanent": _phrases(
        "notfound, nosuch, doesnotexist, doesn'texist, invalid, malformed, syntax, usage:, usageerror, badrequest,"
        "unrecogni, unknown, unsupported, notsupported, notimplemented, notallowed, readonly, isrequired, validation,"
        "contextlength, toolong, toolarge, typeerror, valueerror, keyerror, attributeerror, nameerror"
    ),
}

# Where no flag is set: what errors say and ordinary results do not. "0 errors" and `"error": null` are fine.
_ERROR_WORDS = frozenset(
    b"traceback fatal failed failure cannot can could couldn unable denied refused invalid found such exist http "
    b"false exit exited returncode exitcode status statuscode code forbidden unauthorized authorized allowed "
    b"permitted recognized disabled err authenticated missing unknown timeout timed apply rejected sorry fehler "
    b"erreur erro errore fout hata falha fallo eroare chyba hiba virhe gagal introuvable gefunden encontrado "
    b"required must did verweigert fehlgeschlagen impossible impossibile denegado negato negado pudo geweigerd".split()
)
_ERROR = re.compile(
    rb"(?:\A|[\n>:{,\]] ?)\W{0,3}(?!(?:fail|reject)\w{1,4}\W{1,3}\d{1,9}(?! ?\w))(?:[\w.]{0,60}(?:error"
    rb"|exception)|fatal|failed|failure|rejected|fehler|erreur|erro|errore|fout|hata|falha|fallo|eroare|chyba|hiba"
    rb"|virhe|gagal)"
    rb"""["']? ?[:\]>](?![\s"']*(?:null|none|false|0|\[\]|\{\}|[,}]|\Z))"""
    rb"""|\A[^\w{"]{0,5}(?:error|fatal|invalid|http[/\d.]{0,4} [45]\d\d|fehler|erreur|impossible|impossibile)\b"""
    rb"|\A[45]\d\d:? (?:bad|unauth|forbid|too many|internal|service|gateway|gone)|\Ano se pudo|\Asorry\b"
    rb"""|(?:\A[^\w{"]{0,5}|[:)] )(?:failed to|cannot|can't|could not|couldn't|unable to) """
    rb"|traceback \(most|not found|no such |does(?: not|n't) (?:exist|apply)|connection refused"
    rb"|(?:permission|access|been|was) denied|(?:is|are) not (?:allowed|permitted|authorized|recognized)"
    rb"|access is disabled|field required|\A[^\n.]{0,60} must be |did not (?:appear|match)"
    rb"|(?:exit(?:ed with)?|return)[ _]?(?:code|status)\W{0,3}[1-9]"
    rb"""|"(?:ok|success)": ?false|"status": ?"error"|err!|not authenticated|missing required|you can't"""
    rb"""|\A(?=.*"(?:message|msg|detail|body|reason)")"""
    rb""".*"(?:status_?)?(?:code|status)": ?(?:"?[45]\d\d\b|"failed|"rej)"""
    rb"|\A\W{0,5}(?:\w{1,20} failed\b(?<!\d failed)|unknown (?:option|command|tool|argument))"
    rb"""|\A[^a-z]{0,12}unknown \w{1,20} \\?['"`]"""
    rb"|\Atime(?:d out|out [^\n]{0,30}exceeded)"
    rb"|introuvable|nicht gefunden|no encontrado|verweigert|geweigerd|fehlgeschlagen|(?:permiso"
    rb"|acce?ss?o) (?:de)?nega[dt]o"
)
_LONG_ERROR = re.compile(rb"traceback \(most|(?:error|fatal): |[^\n:]{0,80}syntax error")
_LAST_LINE = re.compile(rb"(?:[\w.-]{1,30}: )?(?:error|fatal): ")
_ALL_CLEAR = re.compile(
    rb"\b(?:no|0) (?:error|issue|problem)|[;,.] (?:creat|us|skipp)(?:ed|ing) "
    rb"""|"(?:ok|success)": ?true|"stat(?:e|us)": ?"(?:ok|succe)"""
)
_OTHER_SCRIPTS = _phrases(
    "错误, 錯誤, 失败, 无法, エラー, 失敗, できません, 오류, 실패, Ошибка, ошибка, удалось, запрещ, त्रुटि, "
    "خطأ, błąd, Échec, refusé, lỗi"
)


def reads_as_error(text: bytes, said: set[bytes]) -> bool:
    """For harnesses that set no error flag. A long result is only about one, unless it begins like one."""
    if len(text) > _MAX_UNFLAGGED:
        return bool(_LONG_ERROR.match(text[:_HEAD].lower()))
    if b"\n" in text and _LAST_LINE.match(text.rpartition(b"\n")[2].lower()):
        return True
    head = text[:_HEAD].lower()
    if not head.isascii() and _has(head[: _HEAD // 4], _OTHER_SCRIPTS):
        return True
    suspect = not _ERROR_WORDS.isdisjoint(said) or b"error" in head or b"exception" in head
    return bool(suspect and _ERROR.search(head) and not _ALL_CLEAR.search(head))


def headlines(error: bytes) -> bytes:
    """The lines of a long error that say what went wrong, without the listing or the stack around them."""
    lines = error.lower().split(b"\n")
    return b"\n".join([line for line in lines if b"error" in line or b"fail" in line or b"exception" in line]) or error


def classify(text: bytes, error_type: str | None, status_code: int | None, retry_after: float | None = None) -> str:
    """The delay counts most, then the status code, then the exception's type, then the text.

    A delay of 0 only says that an error with no status can pass: some caches send it with every error.
    """
    text = _ADDRESS.sub(b"~", text.lower())
    name = (error_type or "")[:200].encode("ascii", "ignore").lower()
    status = status_code if status_code and status_code >= 400 else 0  # a stream fails after its 200
    if not status and retry_after is None and _has(name + text, _TEST_REPORT):
        return "unknown"  # whatever a failing test quotes, no dependency of the agent's is to blame
    status = status or _status_in(text)
    fault = _without_delay(text, name, status)
    if fault in PASSING:
        return fault
    delay = retry_after or (_delay_in(text) if status in (0, 403, 429) else 0.0)
    if 0 < delay <= _LONGEST_DELAY:
        return "rate_limit" if fault == "quota" or status in (403, 429) else "transient"
    return "transient" if retry_after == 0 and not status and fault in ("unknown", "permanent") else fault


def _status_in(text: bytes) -> int:
    if match := _has(text, (b"statuscode.", b"rpc error", b" internal: ", b" aborted: ")) and _GRPC.search(text):
        return _GRPC_STATUSES.get(b"".join(match.groups(b"")).replace(b"_", b""), 0)
    match = _HTTP_ERROR.search(text) and _STATUS.search(text)  # the first is quick, and mostly enough
    return int(b"".join(match.groups(b""))) if match else 0


def _delay_in(text: bytes) -> float:
    match = b"try" in text and _DELAY.search(text)
    return float(match[1]) * _UNITS[match[2]] if match else 0.0


def _without_delay(text: bytes, name: bytes, status: int) -> str:
    packed = text.translate(None, b" _-")
    fault = _by_status(status)
    if fault not in ("auth", "quota", "rate_limit") and _has(packed, _NOT_YET):
        return "transient"
    if fault is None and _has(packed, _FOR_GOOD) and b"temporar" not in packed:
        return "permanent"
    if status in _PASSING_CODES and _PASSING_CODES[status] in name + packed:
        return "transient"
    fault = fault or _by_words(text, packed, name)
    if fault == "transient":
        return fault
    packed += name
    limited = (
        fault == "rate_limit"
        or (fault == "auth" and _has(packed, _BY_TEXT["rate_limit"]))
        or (status == 400 and _has(packed, _THROTTLED))
    )
    return _by_limit(packed, limited) or fault or ("transient" if _has(packed, _SOON + _SHORT_LIMIT) else "unknown")


def _by_words(text: bytes, packed: bytes, name: bytes) -> str | None:
    # Libraries raise a ValueError for whatever a service answers.
    first, second = (packed, name) if name == b"valueerror" else (name, packed)
    if fault := _by_phrase(first) or _by_phrase(second):
        return fault
    broke = _has(name + packed, _SERVERS_FAULT) or b"api_error" in text or _CUT_OFF.search(text[-40:] or name)
    return "transient" if broke or b"timeout" in name + packed[:16] else None


def _by_limit(packed: bytes, limited: bool) -> str | None:
    """Providers send a spent quota as 429, 403 or 400 alike, and also call a limit per minute a quota."""
    if limited and _has(packed, _TOO_LARGE):
        return "permanent"  # larger than the whole allowance
    spent = _has(packed, _SPENT) or (not limited and b"quota" in packed and _has(packed, _EXHAUSTED))
    if not (limited or spent):
        return None
    if _has(packed, _SHORT_LIMIT):
        return "rate_limit"
    if _has(packed, _LONG_LIMIT):
        return "quota"
    # With RESOURCE_EXHAUSTED, Google speaks of billing whichever limit it is.
    return "quota" if spent and not _has(packed, (*_SOON, b"resourceexhausted")) else "rate_limit"


def _by_status(status: int) -> str | None:
    return _STATUSES.get(status) or {4: "permanent", 5: "transient"}.get(status // 100)


def _by_phrase(packed: bytes) -> str | None:
    return next((fault for fault, phrases in _BY_TEXT.items() if _has(packed, phrases)), None) if packed else None


def _has(packed: bytes, phrases: tuple[bytes, ...]) -> bool:
    return any(map(packed.count, phrases))
