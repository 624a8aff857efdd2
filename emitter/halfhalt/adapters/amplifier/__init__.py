"""halfhalt for Amplifier: the hook module `hooks-halfhalt`, or `attach(session)`. Each prompt is an execution."""

from collections.abc import Mapping
from typing import Any, Unpack

from halfhalt import default_client
from halfhalt.adapters import Options, Seams, attachment_of, install
from halfhalt.adapters.amplifier._session import CAPABILITY, SessionAttachment
from halfhalt.driver import swallowing

__all__ = ["Session", "SessionAttachment", "attach", "mount", "wrapped_up"]

Session = SessionAttachment
"""Its name in the first release."""


def attach(session: Any, **options: Unpack[Options]) -> SessionAttachment:
    """Watch an `AmplifierSession`, before or after `initialize()`. Attaching again changes the options given."""
    if not hasattr(getattr(session, "coordinator", None), "hooks"):
        raise TypeError(f"attach needs an amplifier_core.AmplifierSession, not {type(session).__name__}")
    return _attach(session.coordinator, options)


def wrapped_up(session: Any) -> str | None:
    """The detector, or "operator", that had this session's latest prompt wrap up."""
    attached: SessionAttachment | None = session.coordinator.get_capability(CAPABILITY)
    return attached.wrapped_up if attached else None


async def mount(coordinator: Any, config: Mapping[str, Any] | None = None) -> None:
    """The entry point. `config` has the options of `attach`, and `connect` or `local` to say where events go."""
    options: Any = dict(config or {})
    chosen = {start: options.pop(start, None) for start in ("local", "connect")}
    for start, keywords in chosen.items():
        if not isinstance(keywords, bool | Mapping | None):
            raise TypeError(f"`{start}` must be true, false, or the keywords of halfhalt.{start}(), not {keywords!r}")
    _attach(coordinator, options)
    if not default_client.active:  # child sessions mount the module again, and must leave their parent's alone
        start = "connect" if chosen["local"] in (None, False) else "local"
        if (keywords := chosen[start]) is not False:
            getattr(default_client, start)(**keywords if isinstance(keywords, Mapping) else {})


def _attach(coordinator: Any, options: Options) -> SessionAttachment:
    install(SEAMS, options.get("strict"))
    attached: SessionAttachment = coordinator.get_capability(CAPABILITY) or SessionAttachment(coordinator, **options)
    attached.update(options)
    attached.watch_orchestrator(options.get("strict"))
    attached.is_own = True
    return attached


def _execute(original: Any, session: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a session that nobody has attached: one inside an attached agent's tool, or any after `instrument`."""
    with swallowing("watching an Amplifier session"):
        if not session.coordinator.get_capability(CAPABILITY) and attachment_of(session, "amplifier"):
            SessionAttachment(session.coordinator).watch_orchestrator()
    return original(*args, **kwargs)


SEAMS: Seams = {"amplifier_core.AmplifierSession.execute": _execute}
