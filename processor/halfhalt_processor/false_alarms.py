"""A person's word that a run was doing good work: find its alarms, record them as false, and let the run go on."""

import asyncio
import contextlib
import re
import time
from collections import deque

import msgspec
from msgspec import Struct
from nats.aio.client import Client

from halfhalt_detectors.policy import Policy, PolicyError, registry
from halfhalt_processor import ledger
from halfhalt_processor.orders import Outcome, Plan, Refused, give, plan
from halfhalt_processor.reading.audit import Case, Intervention, join, read_findings, read_orders, read_records
from halfhalt_processor.reading.export import export_tree
from halfhalt_processor.reading.processors import Processors
from halfhalt_processor.reading.runs import OPEN, find_runs
from halfhalt_processor.reading.scan import read_all
from halfhalt_processor.reading.status import read_status
from halfhalt_processor.reading.timeline import find_trees
from halfhalt_processor.replay.exported import ExportedTree
from halfhalt_processor.replay.remedy import Remedy, find_remedy, is_alarm
from halfhalt_protocol.commands import HOLDS, STOPS, Command
from halfhalt_protocol.control import Control
from halfhalt_protocol.findings import AnyFinding
from halfhalt_protocol.subjects import hash_id

SILENCE_FOR = 86400.0
EXPIRED = "the run's events are no longer kept; see --retention and --max-bytes of `serve`"

_MAX_TREES = 100
_MAX_FINDINGS = 500  # of one run, so that they fit into a control message
_LOOK_AGAIN = 0.1


class NoAlarms(Refused):
    pass


class Alarms(Struct, kw_only=True):
    """What is held against a run, or against any run of a tree."""

    namespace: str
    root_execution_id: str
    execution_id: str
    is_open: bool
    cases: list[Case]
    size: int
    """The steps and calls of the whole tree."""


class Marked(Struct, kw_only=True):
    namespace: str
    root_execution_id: str
    execution_id: str
    findings: list[AnyFinding]
    recorded: list[str]
    """The ids of the new records, one for each run. Empty if all had been marked before."""
    lifted: list[Command]
    silences: list[str]
    """The ids of those that keep the same detectors from the run while it goes on."""
    stopped: bool
    """A wrap-up or cancel had ended it, which cannot be undone."""


async def find_alarms(
    client: Client, id: str, processors: Processors, namespace: str | None = None, detector: str | None = None
) -> Alarms:
    """`id` is any that leads to one tree with findings, or a finding's or its command's. A root stands for its tree."""
    trees = (await find_trees(client, id, namespace, processors))[-_MAX_TREES:]
    if not trees:  # the audit trail outlasts the runs

        def is_named(one: AnyFinding) -> bool:
            return id in (one.execution_id, one.root_execution_id) or one.id in (id, id.partition("-")[0])

        named = join(await read_findings(client, is_named, namespace=namespace)).findings
        named = [case for case in named if case.finding.execution_id]  # a breaker's is about no run
        if not named:
            raise NoAlarms(f"no run or finding has the id {id[:300]}; `halfhalt findings` lists what was found")
        trees = list(dict.fromkeys((case.namespace or "", case.finding.root_execution_id) for case in named))
        if id not in (named[-1].finding.execution_id, named[-1].finding.root_execution_id):
            id, detector = named[-1].finding.execution_id, detector or named[-1].finding.detector
    found = [one for tree in trees if (one := await _alarms_in(client, *tree, id, processors, detector)).cases]
    if not found:
        whose = f"`{detector}` has found nothing" if detector else "nothing was found"
        raise NoAlarms(f"{whose} in {id[:300]}, so there is no alarm to mark; `halfhalt show` has its timeline")
    if found[1:]:
        names = ", ".join(f"{one.root_execution_id} in {one.namespace}" for one in found[-3:])
        raise Refused(
            f"{id[:300]} leads to {len(found)} runs with findings, such as {names}; name one, with --namespace"
        )
    return found[0]


async def _alarms_in(
    client: Client, namespace: str, root: str, id: str, processors: Processors, detector: str | None
) -> Alarms:
    runs = await find_runs(client, root, namespace, processors, ("root_execution_id",))
    records = await read_records(client, namespace=namespace, root=root)
    if records:
        records += await read_orders(client, since=records[0].time, namespace=namespace)
    cases = [case for case in join(records).findings if is_alarm(case.finding)]
    ids = {run.execution_id for run in runs} | {case.finding.execution_id for case in cases}
    own = id if id in ids else root
    began = next((run.started_at for run in runs if run.execution_id == own), 0.0)  # an id may have been used before
    return Alarms(
        namespace=namespace,
        root_execution_id=root,
        execution_id=own,
        size=sum(run.steps + run.calls for run in runs),
        is_open=any(run.status in OPEN and own in (root, run.execution_id) for run in runs),
        cases=[
            case
            for case in cases
            if case.time >= began
            and own in (root, case.finding.execution_id)
            and detector in (None, case.finding.detector)
        ],
    )


async def mark(
    client: Client, alarms: Alarms, issuer: str, reason: str, silence_for: float = SILENCE_FOR, wait: float = 5.0
) -> Marked:
    """To lift a command and no more would not do: the run goes on as before, and would soon get the next."""
    namespace, findings = alarms.namespace, [case.finding for case in alarms.cases]
    commands = [one for case in alarms.cases for one in case.commands if not one.withheld]
    status = await read_status(client)
    held = [one for one in commands if one.command.action in HOLDS and not one.ended_at and one.until > status.now]
    ids = {one.id for one in findings}
    stops = [one.command for one in status.commands if one.command.action in STOPS and one.command.finding_id in ids]

    async def order(action: str, control: Control) -> Outcome:
        control = msgspec.structs.replace(control, namespace=namespace, issuer=issuer, reason=reason)
        # A stop may have been lifted by the silence meanwhile, which is no reason to refuse.
        planned = Plan(action=action, control=control) if action == "release" else await plan(client, action, control)
        if not (outcome := await give(client, planned, wait)).ok and outcome.status == "queued":
            raise Refused(f"no processor has read {outcome.id}, or it is of an earlier release; see `halfhalt status`")
        return outcome

    silences = []
    for detector in dict.fromkeys(one.detector for one in findings) if alarms.is_open else ():
        matcher = Control(execution_id=alarms.execution_id, detector=detector, duration=silence_for)
        same = (
            one.id for one in status.silences if _matcher(one.control) == (namespace, alarms.execution_id, detector)
        )
        silences.append(next(same, None) or (await order("silence", matcher)).id)
    for stop in stops:
        await order("release", Control(command_id=stop.id))
    unmarked: dict[str, list[AnyFinding]] = {}
    for case in alarms.cases:
        if not case.false_alarm:
            unmarked.setdefault(case.finding.execution_id, []).append(case.finding)
    marked_before = {case.finding.execution_id for case in alarms.cases if case.false_alarm}
    recorded = []
    for id, own in unmarked.items():
        # What the silence of an earlier marking has kept quiet is the same alarm still.
        if id not in marked_before or any(not case.silenced_by for case in alarms.cases if case.finding in own):
            named = tuple(one.id for one in own[-_MAX_FINDINGS:])
            outcome = await order("wrong", Control(execution_id=id, agent=own[0].agent or None, finding_ids=named))
            recorded.append(outcome.id)
    return Marked(
        namespace=namespace,
        root_execution_id=alarms.root_execution_id,
        execution_id=alarms.execution_id,
        findings=findings,
        recorded=recorded,
        lifted=[*await _lifted(client, alarms, held, wait), *(stops if alarms.is_open else ())],
        silences=silences,
        stopped=not alarms.is_open
        and any(one.command.action in STOPS and one.outcome == "applied" for one in commands),
    )


def _matcher(control: Control) -> tuple[str | None, ...] | None:
    narrower = control.agent or control.tool_name or control.dependency
    return None if narrower else (control.namespace, control.execution_id, control.detector)


async def _lifted(client: Client, alarms: Alarms, held: list[Intervention], wait: float) -> list[Command]:
    """Those that the audit trail shows as lifted, once all are or the time is up."""
    deadline, ids = time.monotonic() + wait, {one.command.id for one in held}
    while ids and alarms.is_open:
        records = await read_records(client, namespace=alarms.namespace, root=alarms.root_execution_id)
        lifted = [one.command for one in join(records).commands if one.command.id in ids and one.lift]
        if len(lifted) == len(ids) or time.monotonic() > deadline:
            return lifted
        await asyncio.sleep(_LOOK_AGAIN)
    return []


async def read_case(client: Client, alarms: Alarms) -> ExportedTree | None:
    """The run's tree as a good one, for `replay` and `calibrate`. None if its events have expired."""
    first, trees = alarms.cases[0].time, deque[ExportedTree](maxlen=1)
    async with contextlib.aclosing(export_tree(client, alarms.namespace, alarms.root_execution_id)) as reading:
        async for tree in reading:
            if tree.batches[0].time <= first:
                trees.append(tree)
    return msgspec.structs.replace(trees[0], outcome="success") if trees else None


def file_name(case: ExportedTree) -> str:
    """With a hash, since the id is the agent's own and may have been used by other runs."""
    name = re.sub(r"[^A-Za-z0-9]+", "-", f"{case.agent} {case.id}").strip("-")[:80] or "run"
    return f"{name}-{hash_id(repr((case.namespace, case.id, case.batches[0].time)))[:6]}.jsonl"


async def read_policy(client: Client) -> Policy:
    """The one in force, with the detectors that are installed here."""
    messages = await read_all(client, ledger.STREAM, ledger.subject_of(ledger.POLICY_KEY))
    try:
        text = msgspec.json.decode(messages[-1].data if messages else b"", type=ledger.StoredPolicy).text
    except msgspec.DecodeError:
        text = None
    if text is None:
        raise Refused("the processors have not stored their policy; name its file with --policy")
    try:
        return Policy(text, detectors=registry.installed())
    except (PolicyError, registry.DetectorError) as error:
        raise Refused(f"the policy in force cannot be used here: {error}") from None


async def propose(
    client: Client, alarms: Alarms, case: ExportedTree | None, policy: Policy | None = None, seconds: float = 60.0
) -> Remedy:
    try:
        if case is None:
            raise Refused(EXPIRED)
        policy = policy or await read_policy(client)
    except Refused as error:
        return Remedy(rule=None, notes=[f"No rule can be checked: {error}."])
    # On a thread, since the broker drops a client that does not answer its pings.
    return await asyncio.to_thread(find_remedy, case, policy, [one.finding for one in alarms.cases], seconds)
