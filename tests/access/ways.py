"""The ways into NATS: for each a server's configuration, the variables that get in, and mistakes that people make."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from tests.access.keys import NKey, certificate, openssl, operator_mode

REFUSED = "refused the credentials"
NEEDS_CERTIFICATE = "needs a client certificate"


@dataclass
class Way:
    config: dict
    right: list[dict]
    """Variables, without NATS_. In a URL, {} stands for the host and port."""
    wrong: list[tuple[dict, str]]
    """Variables, and what the complaint must say."""
    secrets: list[str] = field(default_factory=list)


def password(folder):
    right, wrong = "p/ss,w@rd#1", "s3cret/guess"
    return Way(
        {"authorization": {"user": "me", "password": right}},
        [{"USER": "me", "PASSWORD": right}, {"URL": f"nats://me:{quote(right, safe='')}@{{}}"}],
        [
            ({"USER": "me", "PASSWORD": wrong}, REFUSED),
            ({}, REFUSED),
            ({"URL": f"nats://me:{wrong}@{{}}"}, REFUSED),
            ({"URL": f"nats://me:{right}@{{}}"}, "a password that has a comma"),
        ],
        ["p/ss", "rd#1", "s3cret", "guess"],
    )


def token(folder):
    return Way(
        {"authorization": {"token": "s3cret-right"}},
        [{"TOKEN": "s3cret-right"}, {"URL": "nats://s3cret-right@{}"}],
        [({"TOKEN": "s3cret-wrong"}, REFUSED), ({"URL": "nats://s3cret-wrong@{}"}, REFUSED)],
        ["s3cret"],
    )


def nkey(folder):
    user, stranger = NKey(), NKey()
    return Way(
        {"authorization": {"users": [{"nkey": user.public}]}},
        [{"NKEY": path} for path in _as_saved(folder, f"{user.seed}\n{user.public}\n")],
        [
            ({"NKEY": _file(folder / "stranger", stranger.seed)}, REFUSED),
            ({"NKEY": _file(folder / "public", user.public)}, "needs a user's seed"),
            ({"NKEY": _file(folder / "cut", user.seed[:-1])}, "needs a user's seed"),
            ({"NKEY": user.seed}, "it takes a path"),
        ],
        [user.seed[:20], stranger.seed],
    )


def creds(folder):
    config, account = operator_mode()
    (right, secrets), (stranger, more) = account.creds(), NKey("account").creds()
    return Way(
        config,
        [{"CREDS": path} for path in _as_saved(folder, right)],
        [
            ({"CREDS": _file(folder / "stranger", stranger)}, REFUSED),
            ({"CREDS": _file(folder / "expired", account.creds(expires=int(time.time()) - 30)[0])}, REFUSED),
            ({"CREDS": _file(folder / "seed", secrets[0])}, "needs a user's JWT and seed"),
            ({"CREDS": _file(folder / "empty", "")}, "needs a user's JWT and seed"),
            ({"CREDS": right}, "it takes a path"),
        ],
        secrets + more,
    )


def tls(folder):
    authority, other = certificate(folder, "ca"), certificate(folder, "other")
    cert, key = certificate(folder, "server", authority)
    login = {"USER": "me", "PASSWORD": "s3cret"}
    return Way(
        {"tls": {"cert_file": cert, "key_file": key, "timeout": 30}, "authorization": {"user": "me", "pass": "s3cret"}},
        [login | {"URL": "tls://{}", "CA": path} for path in _as_saved(folder, Path(authority[0]).read_text())],
        [
            (login, "cannot trust"),
            (login | {"CA": other[0]}, "cannot trust"),
            (login | {"CA": _file(folder / "empty", "")}, "needs a certificate in PEM"),
            ({"CA": authority[0]}, REFUSED),
        ],
        ["s3cret"],
    )


def mutual_tls(folder):
    authority = certificate(folder, "ca")
    cert, key = certificate(folder, "server", authority)
    client, stranger = certificate(folder, "me", authority), certificate(folder, "x", certificate(folder, "other"))
    secret = Path(client[1]).read_text()
    openssl("pkey", "-in", client[1], "-aes128", "-passout", "pass:s3cret", "-out", folder / "locked")
    trust = {"CA": authority[0]}
    mine = trust | {"CERT": client[0]}
    return Way(
        {"tls": {"cert_file": cert, "key_file": key, "ca_file": authority[0], "verify": True, "timeout": 30}},
        [mine | {"KEY": client[1]}, trust | {"CERT": _file(folder / "both", Path(client[0]).read_text() + secret)}],
        [
            (trust | {"CERT": stranger[0], "KEY": stranger[1]}, NEEDS_CERTIFICATE),
            (trust, NEEDS_CERTIFICATE),
            (mine | {"KEY": stranger[1]}, "its key"),
            (mine | {"KEY": str(folder / "locked")}, "has a passphrase"),
            (mine | {"KEY": secret}, "it takes a path"),
            (trust | {"KEY": client[1]}, "needs a certificate"),
        ],
        secret.splitlines()[1:-1],
    )


def no_tls(folder):
    """A client that was told to use TLS must not fall back on plain text."""
    wrong = [{"URL": "tls://{}"}, {"CA": certificate(folder, "ca")[0]}]
    return Way({}, [{}], [(variables, "offers no TLS") for variables in wrong])


WAYS = [password, token, nkey, creds, tls, mutual_tls, no_tls]


def _file(path, text):
    path.write_bytes(text.encode())
    return str(path)


def _as_saved(folder, text):
    """A clean file, and one from an editor on Windows."""
    return [_file(folder / "clean", text), _file(folder / "edited", "\ufeff" + text.replace("\n", "\r\n") + "\r\n")]
