"""What an operator's order would do. The CLI and the dashboard both ask their question from this.

A stored order is obeyed whenever a processor next reads the log. So `plan` refuses one that nobody would read now, or
that could only meet a later run by accident.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from nats.aio.client import Client

from halfhalt_detectors.breaker.breakers import OVERRULED_FOR
from halfhalt_detectors.settings import describe_seconds
from halfhalt_processor.aims import Runs, may_use, read_runs
from halfhalt_processor.reading.processors import Processors, read_processors
from halfhalt_processor.reading.runs import OPEN, is_traced, recent_runs
from halfhalt_processor.reading.status import Status, read_status, within
from halfhalt_processor.reading.touch import Run, covers
from halfhalt_processor.summaries import BreakerSummary, CommandInForce, RunSummary
from halfhalt_processor.terminal import counted
from halfhalt_protocol.commands import HOLDS, STOPS, Target
from halfhalt_protocol.control import Control, decode_control
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE


class Refused(Exception):
    """Nothing was stored. The message names the cause and the fix."""


class Plan(Struct, kw_only=True):
    action: str
    control: Control
    runs: list[RunSummary] = []
    """The open runs that it would reach now."""
    told: list[RunSummary] = []
    """Those, and the runs that have not used its dependency yet, whose processes get it all the same."""
    per_process: bool = False
    """It holds for whole processes, which answer once for all the runs that it names."""
    descendants: set[str] = set()
    """The ids of those runs that it reaches only through an ancestor."""
    held: set[str] = set()
    """The ids of those that stay paused, though it lifts a pause or asks for that."""
    answered: bool = True
    """Whether agents send receipts under its id."""
    about: str = ""
    """What a release lifts."""
    warnings: list[str] = []


async def plan(client: Client, action: str, control: Control, *, queue: bool = False) -> Plan:
    """Check an order. With `queue`, it may be left for a processor that starts later."""
    try:
        decode_control(action, msgspec.json.encode(control))
    except (ProtocolError, UnicodeError) as error:
        raise Refused(str(error)) from None
    processors = await read_processors(client)
    if not processors.running and not queue:
        raise Refused(processors.not_sent)
    planned = Plan(action=action, control=control)
    if action == "release":
        return await _plan_release(client, planned, processors)
    if action == "wrong":
        return planned
    if action == "silence":
        return await _aim_silence(client, planned, control, processors)
    namespace, target = control.namespace or DEFAULT_NAMESPACE, _target(control)
    runs = await read_runs(client, namespace, target, processors)
    if (run := runs.by_id.get(control.execution_id or "")) and is_traced(run):
        raise Refused(
            f"run {run.execution_id} is known only from its traces and takes no commands, so nothing was sent; "
            "to guard its agent, use `halfhalt run`, the gateway or an adapter"
        )
    if action == "resume":
        _aim_resume(planned, runs, _pauses(await read_status(client), namespace))
    else:
        _aim(planned, action, target, runs.reached(action, target))
    if not planned.runs and (control.execution_id or action not in (*HOLDS, "resume")):
        raise Refused(f"no open run matches {describe_target(control)}, so nothing was sent; see `halfhalt ps`")
    if action == "throttle":
        _warn_of_throttle(planned)
    return planned


def describe_target(control: Control) -> str:
    named = {"run": control.execution_id, "agent": control.agent, "dependency": control.dependency}
    parts = [f"{name} {value}" for name, value in named.items() if value]
    if not parts or control.namespace not in (None, DEFAULT_NAMESPACE):
        parts.append(f"namespace {control.namespace or DEFAULT_NAMESPACE}")
    return ", ".join(parts)


def describe_matcher(control: Control) -> str:
    named = {
        "run": control.execution_id,
        "agent": control.agent,
        "detector": control.detector,
        "tool": control.tool_name,
        "dependency": control.dependency,
        "namespace": control.namespace,
    }
    return ", ".join(f"{name} {value}" for name, value in named.items() if value) or "everything"


def describe_rate(per_second: float) -> str:
    """As `--rate` takes it, in the first unit that gives at least one."""
    seconds, unit = next((one for one in ((1, "s"), (60, "m")) if per_second * one[0] >= 1), (3600, "h"))
    return f"{float(f'{per_second * seconds:.3g}'):g}/{unit}"


def is_breakers(breaker: BreakerSummary, command_id: str) -> bool:
    """A breaker replaces its throttle every few seconds, and any throttle of the outage releases it."""
    return breaker.command_id is not None and command_id.startswith(breaker.command_id.rstrip("0123456789"))


def _target(control: Control) -> Target:
    return Target(execution_id=control.execution_id, agent=control.agent, dependency=control.dependency)


def _pauses(status: Status, namespace: str) -> list[CommandInForce]:
    return [one for one in within(status, namespace).commands if one.command.action == "pause"]


def _aim(planned: Plan, action: str, target: Target, runs: list[RunSummary]) -> None:
    planned.per_process = action in HOLDS and target.execution_id is None
    # A lost run is listed for an hour, and must not make every wide order fail meanwhile.
    planned.told = [run for run in runs if not (planned.per_process and run.status == "lost")]
    planned.runs = [run for run in planned.told if target.execution_id or may_use(run, target.dependency)]
    planned.descendants = {
        run.execution_id
        for run in planned.runs
        if target.execution_id not in (None, run.execution_id) or target.agent not in (None, run.agent)
    }


async def _aim_silence(client: Client, planned: Plan, silence: Control, processors: Processors) -> Plan:
    runs = await recent_runs(client, None, silence.namespace, processors)
    planned.runs = [run for run in runs if run.status in OPEN and covers(silence, Run.of(run))]
    planned.answered = False
    return planned


def _aim_resume(planned: Plan, runs: Runs, pauses: list[CommandInForce]) -> None:
    target = _target(planned.control)
    lifted = runs.lifted_by(target, pauses)
    reached = [run for run in runs.named(target) if run.status in OPEN and not is_traced(run)]
    reached += [run for pause in lifted for run in runs.held_by(pause)]
    _aim(planned, "resume", target, list({run.execution_id: run for run in reached}.values()))
    if not (other := _note_held(planned, runs, pauses, lifted)) or lifted or len(planned.held) < len(planned.runs):
        return
    pause = other.command
    whom = _whom(other) if pause.target.execution_id else f"all of {_whom(other)}"
    raise Refused(f"the pause is on {whom}, so nothing was sent; `halfhalt release {pause.id}` lifts it")


def _note_held(
    planned: Plan, runs: Runs, pauses: list[CommandInForce], lifted: list[CommandInForce]
) -> CommandInForce | None:
    """Returns one of the pauses that go on holding a run."""
    gone = {one.command.id for one in lifted}
    holding = runs.pauses_on(one for one in pauses if one.command.id not in gone)
    planned.held = {run.execution_id for run in planned.runs} & holding.keys()
    others = list({holding[id].command.id: holding[id] for id in sorted(planned.held)}.values())
    if not others:
        return None
    more = f", and {counted(len(others) - 1, 'other')}" * (len(others) > 1)
    cause = f"the pause {others[0].command.id} on {_whom(others[0])}{more}"
    planned.warnings.append(f"{counted(len(planned.held), 'run')} will stay paused, by {cause}")
    return others[0]


def _warn_of_throttle(planned: Plan) -> None:
    control, processes = planned.control, len({run.emitter for run in planned.runs})
    if control.dependency and not planned.runs:
        planned.warnings.append(f"no open run has used {control.dependency}; check the name")
    if control.rate and processes > 1:
        total = describe_rate(control.rate * processes)
        planned.warnings.append(f"the rate is for each process, and {processes:,} have such runs: up to {total} in all")


def _whom(held: CommandInForce) -> str:
    return describe_target(Control(namespace=held.namespace, **msgspec.structs.asdict(held.command.target)))


async def _plan_release(client: Client, planned: Plan, processors: Processors) -> Plan:
    """The order is made to name what it lifts, so that its record is found by that."""
    control, id = planned.control, planned.control.command_id or ""
    status = within(await read_status(client), control.namespace)
    if breaker := next((one for one in status.breakers if is_breakers(one, id) or one.released_by == id), None):
        target = Target(dependency=breaker.dependency)
        runs = await read_runs(client, breaker.namespace, target, processors)
        _aim(planned, "throttle", target, runs.reached("throttle", target))
        planned.control = replace(control, namespace=breaker.namespace, dependency=breaker.dependency)
        planned.about, planned.answered = f"the breaker on {breaker.dependency}", False
        if breaker.released_by != id:
            off_for = describe_seconds(control.duration or OVERRULED_FOR)
            planned.warnings.append(
                f"all its callers return at once, and it stays off for {off_for}, "
                f"however badly {breaker.dependency} fails, unless you re-arm it"
            )
    elif held := next((one for one in status.commands if one.command.id == id), None):
        command = held.command
        planned.control = replace(control, namespace=held.namespace, **msgspec.structs.asdict(command.target))
        planned.about = f"the {command.action.replace('_', '-')} on {_whom(held)}"
        if command.action != "cancel":
            runs = await read_runs(client, held.namespace, command.target, processors)
            since = held.expires_at - (command.duration or 0.0)
            _aim(planned, command.action, command.target, runs.reached(command.action, command.target, since))
            planned.answered = command.action not in STOPS
            if command.action == "pause":
                _note_held(planned, runs, _pauses(status, held.namespace), [held])
    elif silence := next((one for one in status.silences if one.id == id), None):
        named = msgspec.structs.asdict(_target(silence.control))
        planned.control = replace(control, namespace=silence.control.namespace, **named)
        planned.about = f"the silence on {describe_matcher(silence.control)}"
        await _aim_silence(client, planned, silence.control, processors)
    elif processors.running and not status.left_out:
        raise Refused(f"{id} is not in force; `halfhalt commands` lists what is")
    return planned
