"""Secrets that are known by their own form, or by their place in a URL, a command or a call."""

import re
from collections.abc import Iterator

from halfhalt_protocol.content.secrets.names import is_stand_in

_GAP = r"""[ \t"',]{1,8}"""  # between a command's words, also where they are a JSON list
_LATER = r"[^\n|;&]{0,200}?"  # in the same command
_WORD = r"""(?:"([^"\n]+)|'([^'\n]+)|([^\s"',-][^\s"']*))"""
_NEXT = rf"""(?:["'], ?|[ \t]{{1,8}}|=){_WORD}"""
_QUOTED = r"""(?:"([^"\n]+)|'([^'\n]+))"""
_PREFIXES = (
    "sk rk ghp gho ghu ghs ghr github_pat glpat glrt gldt glptt glsa glc xoxa xoxb xoxc xoxd xoxe xoxp xoxr xoxs xapp "
    "whsec shpat shpss shpca shppa dop_v1 doo_v1 dor_v1 dckr_pat lin_api lsv2 pplx gsk xai tvly nvapi pcsk sbp "
    "sb_secret sntrys sntryu pscale_pw pscale_tkn sq0atp sq0csp xkeysib tskey GOCSPX PMAK NRAK AGE-SECRET-KEY"
)
# These also begin ordinary names, so more is asked of what follows.
_SHORT_PREFIXES = "hf npm pypi r8 ntn secret figd hvs hvb SG ya29"
_LONGEST_SIGN = 24
_LETTERS = bytes(b if chr(b).isascii() and chr(b).islower() else 32 for b in range(256))


class _Form:
    """The secret is the group of `pattern` that took part, if it has at `least` so many bytes.

    Most patterns are slow, so each is tried only on a text with one of its `signs`: words that come before the secret
    or begin it. In place of signs it may have a `mark`, which is part of every match.
    """

    def __init__(self, signs: str, pattern: str, least: int = 1, mark: str = "") -> None:
        self.signs = frozenset(sign.lower().encode().translate(_LETTERS).split()[0] for sign in signs.split())
        self.pattern, self.least, self.mark = re.compile(pattern.encode()), least, mark.encode()


def _marked(mark: str, pattern: str, least: int = 1) -> _Form:
    return _Form("", pattern, least, mark)


def _either(words: str) -> str:
    return f"(?:{words.replace(' ', '|')})"


def _option(programs: str, flags: str, value: str = _NEXT) -> _Form:
    return _Form(programs, rf"\b{_either(programs)}\b{_LATER}{_GAP}{_either(flags)}{value}")


_FORMS = (
    _marked("-----BEGIN", r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----((?s:.+?))(?:-----END|$)"),
    _marked(
        "://", r"""://[^\s/:@"']{0,100}:(?:\d{1,5}[/?#,]|([^\s"'/]{1,200}|[^\s"'@]{1,200}(?:@[^\s"'/]{0,200})?)@)"""
    ),
    _Form("nats tls", r"\b(?:nats|tls)://([^\s/:@]{1,200})@"),
    _marked("://", r"://([\w-]{16,200})[@:][^\d]"),
    _marked("@", r"""\w:([^\s"':]{1,200})@(?:tcp|unix)\("""),
    _Form("sqlplus thin expdp impdp", r"""(?:sqlplus|expdp|impdp|thin:)[^\n/]{1,60}/([^\s"'@]{1,200})"""),
    _Form("hooks webhooks", r"(?:hooks\.slack\.com/\w{1,20}|/api/webhooks|hooks\.zapier\.com/hooks/catch)/([\w/-]+)"),
    # The halves of something that a copy has cut through cannot be recognised.
    _marked("<cut ", r"\n<cut [a-z]{0,16}>\n([^\s\"']+)"),
    _marked("<cut ", r"""(?:^|[\s"'])([^\s"']+)\n<cut [a-z]{0,16}>\n"""),
    _marked("code=", r"\?code=([\w.%-]+)", least=8),  # OAuth's, and a cloud function's
    _marked("code=", r"&code=([\w.%-]+)", least=8),
    _marked(":AA", r":(AA[\w-]{30,})"),  # a Telegram bot's
    _marked("eyJ", r"(eyJ[A-Za-z0-9]{5}[\w-]{3,400}\.[\w.-]{8,})"),
    _marked("A", r"(A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|ATATT[\w=-]{20,})"),
    _marked("S", r"(S[UAO][A-Z2-7]{56})"),
    _Form(
        _PREFIXES,
        rf"(?:^|[^\w-])({_either(_PREFIXES)}[_-](?:[a-z_-]{{0,40}}[A-Z0-9]|[a-z_-]{{0,12}}[a-z]{{16}})[\w-]*)",
        least=19,
    ),
    _Form(_SHORT_PREFIXES, rf"\b({_either(_SHORT_PREFIXES)}[_.-][A-Za-z0-9]{{20}}[\w.-]*)"),
    # Words may follow "bearer" and "basic" too, so a token needs a digit, or capitals among its small letters.
    _Form(
        "bearer basic",
        r"\b(?i:bearer|basic)[ +]([\w.~+/-]{0,40}?(?:\d|[a-z][A-Z]{2}|[A-Z]{2}[a-z]|[a-z]{24})[\w.~+/=-]*)",
        least=8,
    ),
    _option("curl xh", "-[a-zA-Z]{0,4}[uU] -a --user --proxy-user", r"""[ ="',]{0,8}[^\s:"']{0,100}:([^\s"']+)"""),
    _marked("http ", r"""http (?:\S{1,100} ){0,3}(?:-a|--auth)[ =]["']?[^\s:]{1,100}:([^\s"']+)"""),
    _option("curl", "-b --oauth2-bearer"),
    _option("mysql mysqldump mysqladmin mysqlimport mysqlsh mariadb 7z 7za rar unrar", "-p", _WORD),
    _option("sshpass", "-p", rf"""(?:["'], ?| {{0,8}}){_WORD}"""),
    _option("login mongo mongosh mongodump mongorestore cqlsh twine", "-p"),
    _option("sqlcmd bcp isql zip unzip mosquitto_pub mosquitto_sub ipmitool", "-P"),
    _option("redis-cli valkey-cli", "-a"),
    _option("ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami add-generic-password", "-w"),
    _option("openssl", "-k -K -passin -passout"),
    _option("ssh-keygen", "-N -P"),
    _option("secret", "--body -b --value --secret-string"),
    _option("smbclient rpcclient", "-U --user", r"""[ ="',]{0,8}[^\s%]{1,100}%([^\s"']+)"""),
    _option("lftp", "-u", r" [^\s,]{1,100},(\S+)"),
    _option("xfreerdp", "/p:", _WORD),
    _Form("htpasswd", rf"htpasswd -\w{{0,4}}b\w{{0,4}} (?:\S{{1,200}} ){{1,2}}{_WORD}"),
    _Form("net rabbitmqctl wpa", rf"(?:\bnet user|wpa_passphrase|add_user|change_password) \S{{1,100}} {_WORD}"),
    _Form("vault", rf"\bvault login {_WORD}"),
    _Form("securestring", rf"ConvertTo-SecureString (?:-\w{{1,20}} ){{0,3}}{_WORD}"),
    _Form(
        "echo printf",
        r"""\b(?:echo|printf) (?:-\w )?["']?([^\n|]{1,200}?)["']? ?\| ?"""
        r"(?:sudo -S|(?:sudo )?(?:ch)?passwd|[^\n|]{0,100}--(?:password-stdin|with-token))",
    ),
    _marked("getConnection(", rf"getConnection\([^\n,]{{1,200}},[^\n,]{{1,100}}, ?{_QUOTED}"),
    _Form("identified", rf"(?i)\bidentified (?:with \w{{1,40}} )?by {_WORD}"),
    _Form(
        "auth login basicauth httpbasicauth httpdigestauth setbasicauth networkcredential authenticate bind",
        rf"""(?:(?i:auth)["']? ?[=:]? ?|\blogin|\.bind|Credential|authenticate)[(\[][^\n,()]{{1,100}}, ?{_QUOTED}""",
    ),
)
_SIGNS = frozenset(sign for form in _FORMS for sign in form.signs)
_BY_MARK = {form.mark: [other for other in _FORMS if other.mark == form.mark] for form in _FORMS if form.mark}


def formed_secrets(text: bytes, lower: bytes, within: int) -> Iterator[tuple[int, int]]:
    forms = []
    for mark in filter(text.count, _BY_MARK):
        forms += _BY_MARK[mark]
    if said := _SIGNS.intersection(lower[: within + _LONGEST_SIGN].translate(_LETTERS).split()):
        forms += [form for form in _FORMS if not said.isdisjoint(form.signs)]
    for form in forms:
        for match in form.pattern.finditer(text):
            group = match.lastindex
            if group and len(match[group]) >= form.least and not is_stand_in(match[group]):
                yield match.span(group)
