"""halfhalt for Amplifier: the hook module `hooks-halfhalt`, or `attach(session)`. Each prompt is an execution."""

from collections.abc import Mapping
from typing import Any, Unpack

from halfhalt import _setup
from halfhalt._process import process
from halfhalt.adapters._attachment import Options
from halfhalt.adapters.amplifier._bus import publish
from halfhalt.adapters.amplifier._session import CAPABILITY, Session

__all__ = ["Session", "attach", "mount"]


def attach(session: Any, **options: Unpack[Options]) -> Session:
    """Watch an `AmplifierSession`, before or after `initialize()`. Attaching again changes the options given."""
    if not hasattr(getattr(session, "coordinator", None), "hooks"):
        raise TypeError(f"attach needs an amplifier_core.AmplifierSession, not {type(session).__name__}")
    return _attach(session.coordinator, options)


async def mount(coordinator: Any, config: Mapping[str, Any] | None = None) -> None:
    """The entry point. `config` has the options of `attach`, and `connect` or `local` to say where events go."""
    options: Any = dict(config or {})
    chosen = {start: options.pop(start, None) for start in ("local", "connect")}
    for start, keywords in chosen.items():
        if not isinstance(keywords, bool | Mapping | None):
            raise TypeError(f"`{start}` must be true, false, or the keywords of halfhalt.{start}(), not {keywords!r}")
    _attach(coordinator, options)
    if process.transport is None:  # child sessions mount the module again, and must leave their parent's alone
        start = "connect" if chosen["local"] in (None, False) else "local"
        if (keywords := chosen[start]) is not False:
            getattr(_setup, start)(**keywords if isinstance(keywords, Mapping) else {})


def _attach(coordinator: Any, options: Options) -> Session:
    attached: Session | None = coordinator.get_capability(CAPABILITY)
    if attached:
        attached._update(options)
    else:
        attached = Session(coordinator, **options)
        publish(attached, coordinator)
        coordinator.register_capability(CAPABILITY, attached)
    return attached
