"""The event loop of our own thread, which shares nothing with the host."""

import asyncio
import encodings.idna  # noqa: F401  # a name lookup would import it on our thread, which a fork could catch half way
import selectors
import sys
from typing import Any

from halfhalt._host.threads import native


def _selector() -> selectors.BaseSelector:
    if sys.platform == "win32":
        return selectors.SelectSelector()
    # Not epoll, whose registrations a forked child shares, and would remove when it tidies up. And not `PollSelector`
    # itself, which gevent patches and eventlet removes.
    parts = {"_selector_cls": "poll", "_EVENT_READ": "POLLIN", "_EVENT_WRITE": "POLLOUT"}
    base = vars(selectors)["_PollLikeSelector"]
    made: selectors.BaseSelector = type("Poll", (base,), {key: native("select", name) for key, name in parts.items()})()
    return made


class OwnLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__(_selector())

    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        # Not in the default executor: Python waits for its threads at exit, and then takes no new work.
        return native("socket", "getaddrinfo")(host, port, **options)
