"""Whether a result is an error, and whether that error can pass by itself."""

import re

PASSING = ("transient", "rate_limit")
HOPELESS = ("quota", "auth", "permanent")

_MAX_UNFLAGGED = 1000
_HEAD = 200

_STATUSES = {401: "auth", 402: "quota", 403: "auth", 407: "auth", 408: "transient", 409: "unknown", 423: "transient"}
_STATUSES |= {425: "transient", 429: "rate_limit", 499: "unknown", 501: "permanent", 505: "permanent"}
_STATUS = re.compile(
    rb"(?:http[/\d.]{0,4}|status|code|error)[\s\"':=(_]{0,4}([45]\d\d)(?!\d)"
    rb"|\A([45]\d\d)\b|(?<![\d.])([45]\d\d) (?:client|server) error"
)


def _phrases(text: str) -> tuple[bytes, ...]:
    return tuple(phrase.strip().encode() for phrase in text.split(","))


# Looked for in lower case with the spaces taken out, so that each also finds RateLimitError and rate_limit_exceeded.
_SPENT = _phrases(
    "billingdetails, billinghardlimit, creditbalance, outofcredit, insufficientcredit, spendlimit,"
    "usagelimit, paymentrequired"
)
_EXHAUSTED = _phrases("exceed, exhaust, usedup, reached, insufficient, spent, outof")
_SOON = _phrases("permin, persecond, retryin, retryafter, tryagainin")
_LONG_LIMIT = _phrases(
    "insufficientquota, monthly, dailylimit, perday, permonth, nextmonth, monats, mensuel, mensual, mensal, 本月, 今月"
)
_NOT_YET = _phrases("heldby, notready, notyet, readyyet, availableyet")
_FOR_GOOD = _phrases("suspended, revoked, hasexpired, deactivated, permanently, discontinued, nolonger")
_TEST_REPORT = (b"assert", b" passed", b"failed test")
_BY_TEXT = {
    "rate_limit": _phrases(
        "ratelimit, toomanyrequests, throttl, slowdown, resourceexhausted, zuvieleanfragen, tropderequ,"
        "demasiadassolicitudes, 频繁"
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
        "disconnected, econnre, etimedout, brokenpipe, unreachable, badgateway, internalservererror, tryagainlater,"
        "islocked, deadlock, isbusy, noroutetohost, später, überlastet, plustard, encours, mástarde, maistarde, "
        "piùtardi,"
        "稍后, 繁忙, しばらく, 잠시, позже"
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
_ALL_CLEAR = re.compile(rb"\b(?:no|0) (?:error|issue|problem)|[;,.] (?:creat|us|skipp)(?:ed|ing) ")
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
    """The status code counts most, then the exception's type, then the text."""
    text = text.lower()
    name = (error_type or "")[:200].encode("ascii", "ignore").lower()
    packed = text.translate(None, b" _-")
    if not status_code and _has(name + text, _TEST_REPORT):
        return "unknown"  # whatever a failing test quotes, no dependency of the agent's is to blame
    if not status_code and (match := _STATUS.search(text)):
        status_code = int(match[1] or match[2] or match[3])
    fault = _by_status(status_code or 0)
    if fault not in ("auth", "quota", "rate_limit") and _has(packed, _NOT_YET):
        return "transient"
    if fault is None and _has(packed, _FOR_GOOD) and b"temporar" not in packed:
        return "permanent"
    fault = fault or _by_phrase(name) or _by_phrase(packed)
    if fault == "transient" or (fault is None and b"timeout" in name + packed[:16]):
        return "transient"
    # Providers send a spent quota as 429, 403 or 400 alike, and also call a limit per minute a quota.
    packed += name
    limited = fault == "rate_limit" or (fault == "auth" and _has(packed, _BY_TEXT["rate_limit"]))
    spent = _has(packed, _SPENT) or (b"quota" in packed and (limited or _has(packed, _EXHAUSTED)))
    if (limited or spent) and _has(packed, _LONG_LIMIT):
        return "quota"
    if _has(packed, _SOON):
        return "rate_limit" if limited or spent else fault or "transient"
    return "quota" if spent else "rate_limit" if limited else fault or "unknown"


def _by_status(status: int) -> str | None:
    return _STATUSES.get(status) or {4: "permanent", 5: "transient"}.get(status // 100)


def _by_phrase(packed: bytes) -> str | None:
    return next((fault for fault, phrases in _BY_TEXT.items() if _has(packed, phrases)), None) if packed else None


def _has(packed: bytes, phrases: tuple[bytes, ...]) -> bool:
    return any(map(packed.count, phrases))
