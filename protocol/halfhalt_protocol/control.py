"""What operators publish, as JSON, to `halfhalt.control.<action>`."""

from codecs import BOM_UTF8
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from halfhalt_protocol import subjects
from halfhalt_protocol.commands import ACTIONS
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.limits import MAX_NAME_CHARS

CONTROL_ACTIONS = (*ACTIONS, "silence", "wrong")
_MAX_CONTROL_BYTES = 64 * 1024
_MAX_SECONDS = 366 * 24 * 3600

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_CHARS)]
_Text = Annotated[str, Meta(max_length=4000)]


# Unknown keys are refused: a misspelt `execution_id` must not widen a cancel to the whole namespace.
class Control(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """An operator's request."""

    namespace: _Name | None = None
    """By default `default`; for a silence or a release, every namespace."""
    execution_id: _Name | None = None
    agent: _Name | None = None
    dependency: _Name | None = None
    reason: _Text = ""
    issuer: _Name = "operator"
    duration: Annotated[float, Meta(gt=0, le=_MAX_SECONDS)] | None = None
    text: _Text = ""
    rate: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    jitter: Annotated[float, Meta(ge=0, le=3600)] = 0.0
    tool_name: _Name | None = None
    tool_call_id: _Name | None = None
    detector: _Name | None = None
    command_id: _Name | None = None
    finding_ids: tuple[_Name, ...] = ()


_NEEDS = {
    "nudge": "text",
    "block": "tool_name",
    "interrupt": "tool_call_id",
    "release": "command_id",
    "wrong": "execution_id",
}
# These look as if they narrowed a command, so an action that would ignore one refuses it.
_ONLY_FOR = {
    "tool_name": ("block", "interrupt", "silence"),
    "tool_call_id": ("block", "interrupt"),
    "detector": ("silence", "wrong"),
    "command_id": ("release",),
    "finding_ids": ("wrong",),
}


def control_id(sequence: int) -> str:
    """The id of the command that a control message makes, from the stream sequence in its acknowledgement."""
    return f"c{sequence}"


def is_control_id(command_id: str) -> bool:
    return command_id[:1] == "c" and command_id[1:].isdecimal()


def decode_control(action: str, data: bytes) -> Control:
    """Read and check a control message."""
    if len(data) > _MAX_CONTROL_BYTES:
        raise ProtocolError(f"a control message may have {_MAX_CONTROL_BYTES} bytes, and this one has {len(data)}")
    data = data.removeprefix(BOM_UTF8).strip() or b"{}"
    try:
        control = msgspec.json.decode(data, type=Control)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ProtocolError(f"bad control message: {str(error)[:200]}") from None
    check_control(action, control)
    if action in ("silence", "release") or control.execution_id or control.agent or control.dependency:
        return control
    # A script that failed to find its id must not hit the whole namespace.
    if nulls := msgspec.json.decode(data).keys() & {"execution_id", "agent", "dependency"}:
        raise ProtocolError(f"`{min(nulls)}` is null; give it a value, or leave it out to {action} the whole namespace")
    return control


def check_control(action: str, control: Control) -> None:
    """Raise ProtocolError unless `control` says all that `action` needs."""
    if action not in CONTROL_ACTIONS:
        raise ProtocolError(f"unknown action {action[:40]!r}; use one of {', '.join(CONTROL_ACTIONS)}")
    if control.namespace is not None:
        subjects.check_namespace(control.namespace)
    if (needed := _NEEDS.get(action)) and not getattr(control, needed):
        raise ProtocolError(f"{action} needs `{needed}`")
    for name, actions in _ONLY_FOR.items():
        if getattr(control, name) and action not in actions:
            raise ProtocolError(f"{action} cannot use `{name}`, which is for {' and '.join(actions)}; leave it out")
    if action == "nudge" and not control.text.strip():
        raise ProtocolError("nudge needs `text`, and this has only spaces")
    if action in ("silence", "release"):
        return
    if control.dependency and action not in ("throttle", "block"):
        raise ProtocolError(f"{action} cannot target a dependency; name an `execution_id` or an `agent`")
    if not (control.execution_id or control.agent or control.dependency or control.namespace):
        raise ProtocolError(f"{action} needs a target: `execution_id`, `agent`, `dependency` or a whole `namespace`")
