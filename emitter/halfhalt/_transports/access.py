"""Where NATS is and how to get in. The emitter, the daemon and the CLI all read the same variables."""

import importlib
import os
import random
import re
import ssl
from dataclasses import dataclass, fields
from typing import Any, NoReturn
from urllib.parse import unquote

from nats.aio.client import Client, RawCredentials
from nats.errors import Error, SecureConnWantedError

from halfhalt._transports.nats import forget_server, wants_certificate

DEFAULT_URL = "nats://127.0.0.1:4222"

_SERVER = re.compile(
    r"(?:(?P<scheme>nats|tls|wss?)://)?(?:(?P<login>(?!\w+://).*)@)?"
    r"(?P<place>(?:[\w.-]+|\[[\w:.%]+\])(?::\d{1,5})?(?:/[\w./-]*)?)",
    re.IGNORECASE,
)
_SEED = re.compile(r"\bSU[A-Z2-7]{56}\b")
_JWT = re.compile(r"\beyJ[\w-]+\.[\w-]+\.[\w-]+")
_REFUSED = re.compile(r"authorization violation|authentication (?:expired|revoked)", re.IGNORECASE)
_MAX_FILE_BYTES = 1024 * 1024
_BRIEF, _PATIENT = 0.5, 2.0  # seconds for each answer while connecting
_random = random.SystemRandom()  # the host's own sequence is left alone


class AccessError(Exception):
    """Waiting will not get us in. The message names the cause and the variable to change, and holds no secret."""


@dataclass(frozen=True, repr=False)
class Access:
    """Each field has a variable: `url` is NATS_URL, `creds` is NATS_CREDS, and so on.

    No value is ever shown, not even a file's name: people put the secret itself there by mistake.
    """

    url: str = DEFAULT_URL
    """One address, or several with commas between."""
    user: str | None = None
    password: str | None = None
    token: str | None = None
    creds: str | None = None
    nkey: str | None = None
    cert: str | None = None
    key: str | None = None
    ca: str | None = None
    js_domain: str | None = None
    """This and the next say where JetStream's API is. An agent uses neither."""
    js_api_prefix: str | None = None

    @classmethod
    def from_environment(cls, **given: str | None) -> "Access":
        """What is given beats the variables."""
        values = {f.name: given.get(f.name) or os.environ.get(f"NATS_{f.name.upper()}") for f in fields(cls)}
        if values["creds"] or values["nkey"]:
            importlib.import_module("nkeys")  # or nats-py would on the sender's thread, where a fork could catch it
        return cls(**{name: value for name, value in values.items() if value})

    @property
    def shown_url(self) -> str:
        """For logs and errors: without credentials."""
        try:
            return ",".join(map(_address, self._servers()))
        except AccessError:
            return "the address in NATS_URL"

    async def connect(self, client: Client, **options: Any) -> None:
        """Connect `client` to the first server that answers. It reads files afresh, so keep it off an agent's thread.

        nats-py would give up at a server that takes the connection and then says nothing, as a frozen one does.
        """
        servers = self._servers()
        options |= self._login(servers) | self._keys() | self._tls(servers)
        options |= {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0}
        addresses = _random.sample(list(map(_address, servers)), len(servers))
        tries = [(address, wait) for wait in (_BRIEF, _PATIENT)[len(addresses) == 1 :] for address in addresses]
        try:
            while True:
                address, options["connect_timeout"] = tries.pop(0)
                try:
                    await client.connect([address], **options)
                    break
                except (OSError, Error) as error:
                    if not tries or self._refusal(error, client):
                        raise
                    await forget_server(client)
            if not client.is_connected:  # nats-py takes silence for consent
                raise ConnectionResetError("closed by the server")
            await client.flush(2)  # by then the server has named the account's max_payload
        except Exception as error:
            if refusal := self._refusal(error, client):
                raise AccessError(refusal) from None
            raise

    def _servers(self) -> list[re.Match[str]]:
        parts = [_SERVER.fullmatch(part.strip()) for part in self.url.split(",") if part.strip()]
        servers = [server for server in parts if server]
        cut_at_comma = any(server["login"] and not server["scheme"] for server in servers[1:])
        if not servers or len(servers) < len(parts) or cut_at_comma:
            raise AccessError(
                "cannot use the settings: write NATS_URL like nats://host:4222, with commas between servers, "
                "and put a password that has a comma in NATS_PASSWORD"
            )
        return servers

    def _login(self, servers: list[re.Match[str]]) -> dict[str, Any]:
        login = next((server["login"] for server in servers if server["login"]), None)
        if not login or self.token or (self.user and self.password):
            return {"user": self.user, "password": self.password, "token": self.token}
        name, colon, password = map(unquote, login.partition(":"))  # as other clients do, and nats-py does not
        if colon or self.password:
            return {"user": name, "password": self.password or password}
        return {"token": name}

    def _keys(self) -> dict[str, Any]:
        # nats-py's own reader spins for ever on a file that has no JWT, and keeps the CR of a CRLF.
        if self.creds:
            text = _read(self.creds, "NATS_CREDS")
            jwt, seed = _JWT.search(text), _SEED.search(text)
            if not jwt or not seed:
                raise AccessError("the file in NATS_CREDS needs a user's JWT and seed, as `nsc generate creds` writes")
            clean = f"BEGIN NATS USER JWT\n{jwt[0]}\nBEGIN USER NKEY SEED\n{seed[0]}\n"
            return {"user_credentials": RawCredentials(clean)}
        if self.nkey:
            if not (seed := _SEED.search(_read(self.nkey, "NATS_NKEY"))):
                raise AccessError("the file in NATS_NKEY needs a user's seed: 58 characters that begin with SU")
            return {"nkeys_seed_str": seed[0]}
        return {}

    def _tls(self, servers: list[re.Match[str]]) -> dict[str, Any]:
        secure = any(_address(server).startswith(("tls:", "wss:")) for server in servers)  # then all must be
        if not (secure or self.ca or self.cert or self.key):
            return {}
        try:
            authority = _read(self.ca, "NATS_CA") if self.ca else None
            context = ssl.create_default_context(cadata=authority)
        except ssl.SSLError:
            raise AccessError("cannot use the TLS files: NATS_CA needs a certificate in PEM format") from None
        if self.cert or self.key:
            for path, variable in ((self.cert, "NATS_CERT"), (self.key, "NATS_KEY")):
                if path:
                    _read(path, variable)  # OpenSSL would not say which one is missing
            try:
                context.load_cert_chain(self.cert or "", self.key, password=_no_passphrase)
            except OSError:
                raise AccessError(
                    "cannot use the TLS files: NATS_CERT needs a certificate, and NATS_KEY its key, in PEM format"
                ) from None
        return {"tls": context}

    def _refusal(self, error: Exception, client: Client) -> str | None:
        where = f"NATS at {self.shown_url}"
        if _REFUSED.search(str(error)):
            variables = "NATS_USER and NATS_PASSWORD, NATS_TOKEN, NATS_CREDS or NATS_NKEY"
            return f"{where} refused the credentials; check {variables}"
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = error.verify_message.rstrip(".")
            return f"cannot trust {where}: {cause}; give its authority in NATS_CA, and use a name that it certifies"
        if isinstance(error, SecureConnWantedError):
            return f"{where} offers no TLS; turn it on there, or do without tls://, NATS_CA and NATS_CERT"
        # With TLS 1.3 the verdict on our certificate comes after the handshake, often as a bare reset.
        if wants_certificate(client) and isinstance(error, ssl.SSLError | ConnectionError):
            return f"{where} needs a client certificate that it trusts; check NATS_CERT and NATS_KEY"
        return None


def _address(server: re.Match[str]) -> str:
    return f"{(server['scheme'] or 'nats').lower()}://{server['place']}"


def _read(path: str, variable: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "bad name"
        raise AccessError(f"cannot read the file in {variable} ({cause}); it takes a path, not the content") from None
    return data.replace(b"\0", b"").decode("ascii", "ignore") or "\n"  # whatever the editor; never taken for no file


def _no_passphrase() -> NoReturn:
    """OpenSSL would ask on the terminal, and wait."""
    raise AccessError("cannot use the TLS files: the key in NATS_KEY has a passphrase; remove it with `openssl pkey`")
