"""`halfhalt wrong`."""

import asyncio
import os
from collections import Counter

import click
import msgspec
from nats.aio.client import Client

from halfhalt._transports.policy_file import load_policy
from halfhalt_detectors.policy import PolicyError
from halfhalt_processor.cli.export import writing
from halfhalt_processor.cli.operator import NAME, NotFound, Operator, operator_command, patiently
from halfhalt_processor.cli.options import DURATION, option
from halfhalt_processor.cli.ordering import issuer_option
from halfhalt_processor.cli.screen import Screen, span
from halfhalt_processor.cli.wording import pasted, terms
from halfhalt_processor.false_alarms import (
    EXPIRED,
    Alarms,
    Marked,
    NoAlarms,
    file_name,
    find_alarms,
    mark,
    propose,
    read_case,
)
from halfhalt_processor.orders import Refused
from halfhalt_processor.reading.export import write_tree
from halfhalt_processor.reading.processors import read_processors
from halfhalt_processor.replay.exported import ExportedTree
from halfhalt_processor.replay.remedy import Remedy
from halfhalt_processor.replay.spool import NoRoom
from halfhalt_processor.terminal import counted


@operator_command(
    'halfhalt wrong 9f2c41d07be3a865 --reason "it checks each host in turn"',
    "halfhalt wrong 9f2c41d07be3a865 --save good-runs/ >> policy.toml",
    json_help="Print one JSON object.",
)
@click.argument("id", type=NAME)
@click.option("-r", "--reason", default="", help="Why, for the audit trail.")
@click.option("--detector", type=NAME, help="Only this one was wrong.")
@click.option("--save", type=NAME, metavar="PATH", help="Save the run as a good case: in this folder, or as this file.")
@option("--policy", "policy_path", metavar="FILE", help="Find the rule for this policy, and not the one in force.")
@click.option("--for", "duration", type=DURATION, default="24h", show_default=True, help="Leave an open run alone.")
@issuer_option
@option("--wait", type=DURATION, default="3s", show_default=True, help="For the processor.")
@click.option("-f", "--force", is_flag=True, expose_value=False, hidden=True)  # as other orders take; it never asks
def wrong(
    operator: Operator,
    id: str,
    reason: str,
    detector: str | None,
    save: str | None,
    policy_path: str | None,
    duration: float,
    issuer: str,
    wait: float,
) -> None:
    """Mark a false alarm, and get a rule against the next.

    ID is a run's, a finding's or its command's; a root's covers its whole tree. What the detectors have in force is
    lifted, and they leave the run alone. The rule is the narrowest under which a replay of the run is quiet. It alone
    goes to standard output, and no policy is changed.
    """
    screen = operator.screen
    try:
        policy = load_policy(policy_path) if policy_path else None
    except PolicyError as error:
        raise Refused(str(error)) from None
    if save and not _is_folder(save) and os.path.isfile(save) and os.path.getsize(save):
        raise Refused(f"{save} exists, so nothing was done; name a new file, or a folder for all such cases")

    async def work(client: Client) -> None:
        processors = await read_processors(client)
        if not processors.running:
            raise Refused(processors.not_sent)

        async def look() -> Alarms:
            try:
                return await find_alarms(client, id, processors, operator.namespace, detector)
            except NoAlarms as error:
                raise NotFound(str(error).replace(";", f"{operator.where};", 1)) from None

        alarms = await patiently(look)
        marked = await mark(client, alarms, issuer, reason, duration, wait)
        if not screen.as_json:
            _tell(screen, marked, duration)
        case, saved = await read_case(client, alarms), None
        remedy = await propose(client, alarms, case, policy)
        if not screen.as_json:
            _advise(screen, remedy)
        try:
            saved = await asyncio.to_thread(_save, case, save) if save else None
        finally:
            if screen.as_json:
                screen.data(msgspec.structs.asdict(marked) | msgspec.structs.asdict(remedy) | {"saved": saved})
        if saved and not screen.as_json:
            check = f"halfhalt replay --expect quiet --policy {pasted(policy_path or 'policy.toml')} {pasted(saved)}"
            screen.note(f"Saved the run. To hold a policy to it: {check}")

    try:
        operator.run(work)
    except NoRoom as error:
        raise Refused(str(error)) from None


def _tell(screen: Screen, marked: Marked, duration: float) -> None:
    found = Counter(one.detector for one in marked.findings)
    what = " and ".join(f"{counted(count, 'finding')} of {name}" for name, count in found.items())
    done = "Recorded a false alarm" if marked.recorded else "This is recorded as a false alarm already"
    screen.note(f"{done}: {what} in run {marked.execution_id}.")
    for command in marked.lifted:
        screen.note(" ".join(filter(None, ("Lifted:", command.action, terms(command)))))
    if marked.silences:
        undo = f"halfhalt release {' '.join(marked.silences)}"
        screen.note(f"The run is left alone by {' and '.join(found)} for up to {span(duration)}. To undo: {undo}")
    if marked.stopped:
        screen.note("The run had been stopped, which cannot be undone. Start it again once the policy allows for it.")


def _advise(screen: Screen, remedy: Remedy) -> None:
    if remedy.rule:
        screen.note("With this at the end of the policy, the run would have been left alone:")
        for line in ["", *remedy.rule.splitlines()]:  # the blank one parts it from a file that it is appended to
            screen.line(line)
        screen.note("")
    for note in remedy.notes:
        screen.note(note)


def _is_folder(path: str) -> bool:
    return path.endswith(os.sep) or os.path.isdir(path)


def _save(case: ExportedTree | None, path: str) -> str:
    if case is None:
        raise Refused(f"nothing was saved: {EXPIRED}")
    if _is_folder(path):
        try:
            os.makedirs(path, exist_ok=True)
        except OSError as error:
            raise Refused(f"cannot write to {path}: {error.strerror}") from None
        path = os.path.join(path, file_name(case))
    with writing(path) as file:
        write_tree(file, case)
    return path
