"""Certificates, NKeys and JWTs, made afresh for each run of the tests."""

import base64
import json
import os
import subprocess
import time

import nkeys


def openssl(*arguments):
    subprocess.run(["openssl", *arguments], check=True, capture_output=True)


def certificate(folder, name, authority=None, names="IP:127.0.0.1"):
    """The paths of a certificate and its key. Without `authority` it is one."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    if authority:
        extensions = ["basicConstraints=CA:FALSE", f"subjectAltName={names}"]
        signing = ["-CA", authority[0], "-CAkey", authority[1]]
    else:
        extensions, signing = ["keyUsage=critical,keyCertSign"], []
    openssl(
        *("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"),
        *("-subj", f"/CN={name}", "-out", cert, "-keyout", key, *signing),
        *(part for extension in extensions for part in ("-addext", extension)),
    )
    return str(cert), str(key)


class NKey:
    def __init__(self, kind="user"):
        self.seed = nkeys.encode_seed(os.urandom(32), getattr(nkeys, f"PREFIX_BYTE_{kind.upper()}")).decode()
        self._pair = nkeys.from_seed(bytearray(self.seed.encode()))
        self.public = self._pair.public_key.decode()

    def jwt(self, subject, kind, expires=0, **claims):
        now = int(time.time())
        body = {"iss": self.public, "sub": subject.public, "name": kind, "iat": now - 60, "exp": expires}
        parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, body | {"nats": {"type": kind, "version": 2, **claims}}]
        signed = ".".join(_base64(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{_base64(self._pair.sign(signed.encode()))}"

    def creds(self, expires=0):
        """The text of a .creds file for a new user of this account, and the secrets in it."""
        user = NKey()
        jwt = self.jwt(user, "user", expires, subs=-1, data=-1, payload=-1)
        text = (
            f"-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n"
        )
        return text, [user.seed, jwt]


def operator_mode():
    """A server's configuration, and the key of its account that has JetStream."""
    operator, system, account = NKey("operator"), NKey("account"), NKey("account")
    limits = dict.fromkeys(["subs", "data", "payload", "conn"], -1)
    storage = dict.fromkeys(["mem_storage", "disk_storage", "streams", "consumer"], -1)
    return {
        "operator": operator.jwt(operator, "operator"),
        "system_account": system.public,
        "resolver": "MEMORY",
        "resolver_preload": {
            system.public: operator.jwt(system, "account", limits=limits),
            account.public: operator.jwt(account, "account", limits=limits | storage),
        },
    }, account


def _base64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
