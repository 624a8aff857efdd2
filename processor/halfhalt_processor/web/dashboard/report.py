"""The dashboard's answers about the report and about false alarms."""

import io
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from halfhalt_detectors.settings import Duration
from halfhalt_processor.false_alarms import SILENCE_FOR, file_name, find_alarms, mark, propose, read_case
from halfhalt_processor.orders import Refused
from halfhalt_processor.reading.export import write_tree
from halfhalt_processor.reading.report import read_report
from halfhalt_processor.replay.remedy import Remedy
from halfhalt_processor.web.dashboard.queries import Query, parse
from halfhalt_processor.web.dashboard.reader import Job
from halfhalt_processor.web.dashboard.view import View
from halfhalt_protocol.control import Control

# The search replays the run many times, and shares the processor's interpreter with detection.
_MAX_SIZE = 1000  # steps and calls
_SEARCH_FOR = 5.0
_TOO_LONG = "This run is too long to replay inside a processor. `halfhalt wrong` with its id finds the rule."


class ReportQuery(Query, kw_only=True):
    since: Duration = Duration(7 * 86400)
    agent: Annotated[str, Meta(max_length=1000)] | None = None
    """A pattern."""


def report_job(parameters: Mapping[str, str]) -> Job:
    query = parse(parameters, ReportQuery)

    async def job(view: View) -> object:
        return await read_report(view.client, query.since, await view.processors(), query.namespace, query.agent)

    return job


def false_alarm_job(control: Control) -> Job:
    """It answers as `halfhalt wrong --json` does, but with the case itself in place of its path."""

    async def job(view: View) -> object:
        client, processors = view.client, await view.processors()
        if not processors.running:
            raise Refused(processors.not_sent)
        alarms = await find_alarms(client, control.execution_id or "", processors, control.namespace, control.detector)
        marked = await mark(client, alarms, control.issuer, control.reason, control.duration or SILENCE_FOR)
        remedy, saved = Remedy(rule=None, notes=[_TOO_LONG]), None
        if alarms.size <= _MAX_SIZE:
            case = await read_case(client, alarms)
            remedy = await propose(client, alarms, case, seconds=_SEARCH_FOR)
            if case:
                write_tree(file := io.BytesIO(), case)
                saved = {"name": file_name(case), "text": file.getvalue().decode()}
        return msgspec.structs.asdict(marked) | msgspec.structs.asdict(remedy) | {"case": saved}

    return job
