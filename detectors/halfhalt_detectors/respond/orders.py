"""Operators' orders, as commands and silences."""

from msgspec.structs import replace

from halfhalt_detectors.respond.rungs import WRAP_UP
from halfhalt_detectors.respond.silences import Silence
from halfhalt_protocol.commands import Command, Target
from halfhalt_protocol.findings import Evidence
from halfhalt_protocol.log import Order

_DEFAULT_SECONDS = {"block": 300.0, "throttle": 300.0, "pause": 3600.0, "silence": 3600.0}


def command_of(order: Order) -> Command:
    control = order.control
    names_call = order.action in ("block", "interrupt")
    call = Evidence(tool_name=control.tool_name or "", tool_call_id=control.tool_call_id or "")
    text = control.text or control.reason
    return Command(
        id=order.id,
        action=order.action,
        target=Target(execution_id=control.execution_id, agent=control.agent, dependency=control.dependency),
        reason=control.reason,
        issuer=control.issuer,
        duration=control.duration or _DEFAULT_SECONDS.get(order.action),
        text=f"{text} {WRAP_UP}".strip() if order.action == "wrap_up" else text,
        calls=[call] if names_call else [],
        rate=control.rate,
        jitter=control.jitter,
        releases=control.command_id,
        stamp=order.stamp or "",
    )


def silence_of(order: Order) -> Silence:
    control = replace(order.control, duration=order.control.duration or _DEFAULT_SECONDS["silence"])
    return Silence(order.id, control, order.time + (control.duration or 0.0))
