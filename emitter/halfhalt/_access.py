"""Where NATS is and how to get in. The emitter, the daemon and the CLI all read the same variables."""

import os
import re
import ssl
from dataclasses import dataclass, field, fields
from typing import Any

DEFAULT_URL = "nats://127.0.0.1:4222"


@dataclass(frozen=True)
class Access:
    """Each field has a variable: `url` is NATS_URL, `creds` is NATS_CREDS, and so on."""

    url: str = field(default=DEFAULT_URL, repr=False)
    """One address, or several with commas between."""
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    creds: str | None = None
    nkey: str | None = None
    cert: str | None = None
    key: str | None = None
    ca: str | None = None

    @classmethod
    def from_environment(cls, **given: str | None) -> "Access":
        """What is given beats the variables."""
        values = {f.name: given.get(f.name) or os.environ.get(f"NATS_{f.name.upper()}") for f in fields(cls)}
        return cls(**{name: value for name, value in values.items() if value})

    @property
    def shown_url(self) -> str:
        """For logs and errors: without credentials."""
        return re.sub(r"(^|,|://)[^,/]*@", r"\1", self.url)

    def connect_options(self) -> dict[str, Any]:
        """Arguments for `nats.connect`. This reads the TLS files, so keep it off an agent's thread."""
        servers = [server.strip() for server in self.url.split(",") if server.strip()]
        options: dict[str, Any] = {
            "servers": [server if "://" in server else f"nats://{server}" for server in servers],
            "user": self.user,
            "password": self.password,
            "token": self.token,
            "user_credentials": self.creds,
            "nkeys_seed": self.nkey,
        }
        if self.ca or self.cert:
            options["tls"] = context = ssl.create_default_context(cafile=self.ca)
            if self.cert:
                context.load_cert_chain(self.cert, self.key)
        return {name: value for name, value in options.items() if value is not None}
