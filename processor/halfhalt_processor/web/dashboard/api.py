"""The routes under /api/v1/. Every answer is JSON, and a failure is `{"error": "the cause and the fix"}`."""

import functools
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from halfhalt_processor.connection import SetupError, Unreachable
from halfhalt_processor.daemon import Daemon
from halfhalt_processor.orders import Refused, give, plan
from halfhalt_processor.reading.runs import find_runs
from halfhalt_processor.reading.status import processors_in, within
from halfhalt_processor.reading.timeline import find_trees, read_timeline
from halfhalt_processor.summaries import INDEXES
from halfhalt_processor.web.dashboard.queries import AuditQuery, Query, RunsQuery, TimelineQuery, TreesQuery, parse
from halfhalt_processor.web.dashboard.reader import Busy, Job, Reader
from halfhalt_processor.web.dashboard.report import false_alarm_job, report_job
from halfhalt_processor.web.dashboard.run_table import page_of_trees
from halfhalt_processor.web.dashboard.view import View
from halfhalt_processor.web.guard import READ_ONLY
from halfhalt_protocol.control import decode_control
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE

READER = web.AppKey("reader", Reader)
DAEMON = web.AppKey("daemon", Daemon)
routes = web.RouteTableDef()


class _Unknown(Exception):
    pass


_STATUSES = {ProtocolError: 400, _Unknown: 404, Refused: 409, Busy: 429, Unreachable: 503, SetupError: 503}
_Planner = Callable[[web.Request], Awaitable[Job]]


def _said(error: Exception, daemon: Daemon) -> str:
    """The CLI's advice to start a daemon is of no use from one that is running."""
    cause, _, fix = str(error).rpartition("; ")
    if "`halfhalt serve`" not in fix:
        return str(error)
    return f"{cause}; this processor is not ready: {daemon.trouble or 'it is starting'}"


def _route(method: str, path: str) -> Callable[[_Planner], Handler]:
    """The decorated function checks a request, and returns the job that answers it."""

    def add(prepare: _Planner) -> Handler:
        @functools.wraps(prepare)
        async def handle(request: web.Request) -> web.Response:
            reader, status = request.app[READER], 200
            try:
                job = await prepare(request)
                body = await (reader.act(job) if method == hdrs.METH_POST else reader.read(request.raw_path, job))
            except tuple(_STATUSES) as error:
                status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
                body = msgspec.json.encode(
                    {"error": _said(error, request.app[DAEMON]).encode(errors="replace").decode()}
                )
            headers = {hdrs.CACHE_CONTROL: "no-store"}
            return web.Response(body=body, status=status, content_type="application/json", headers=headers)

        routes.route(method, f"/api/v1/{path}")(handle)
        return handle

    return add


@_route("GET", "status")
async def status(request: web.Request) -> Job:
    read_only = request.app[READ_ONLY]
    query = parse({"namespace": request.query.get("namespace", "")}, Query)

    async def job(view: View) -> object:
        whole = await view.status()
        named = {one.namespace for one in whole.emitters} | {one.namespace for one in whole.commands}
        named |= {one.namespace for one in whole.breakers} | {one.control.namespace or "" for one in whole.silences}
        more = {"read_only": read_only, "namespaces": sorted(named - {""})}
        return msgspec.structs.asdict(within(whole, query.namespace)) | more

    return job


@_route("GET", "runs")
async def runs(request: web.Request) -> Job:
    query = parse(request.query, RunsQuery)

    async def job(view: View) -> object:
        if query.id:
            processors = await view.processors()
            return page_of_trees(await find_runs(view.client, query.id, query.namespace, processors), query, processors)
        return (await view.runs(query.since)).page(query)

    return job


@_route("GET", "audit")
async def audit(request: web.Request) -> Job:
    query = parse(request.query, AuditQuery)

    async def job(view: View) -> object:
        return await view.audit_page(query)

    return job


@_route("GET", "trees")
async def trees(request: web.Request) -> Job:
    query = parse(request.query, TreesQuery)

    async def job(view: View) -> object:
        indexes = ("execution_id",) if query.exact else INDEXES
        found = await find_trees(view.client, query.id, query.namespace, await view.processors(), indexes)
        return {"trees": [{"namespace": namespace, "root_execution_id": root} for namespace, root in found]}

    return job


@_route("GET", "timeline")
async def timeline(request: web.Request) -> Job:
    query = parse(request.query, TimelineQuery)
    namespace = query.namespace or DEFAULT_NAMESPACE

    async def job(view: View) -> object:
        status = await view.status()
        found = await read_timeline(
            view.client,
            namespace,
            query.root,
            folded=query.folded,
            focus=query.focus,
            processors=processors_in(status),
            window=query.window,
            paging=query.paging,
            status=status,
        )
        if found is None:
            raise _Unknown(f"no tree in the namespace {namespace} has this root; /api/v1/trees finds one by any id")
        return found

    return job


@_route("GET", "report")
async def report(request: web.Request) -> Job:
    return report_job(request.query)


@_route("POST", "false-alarms")
async def false_alarms(request: web.Request) -> Job:
    return false_alarm_job(decode_control("wrong", await request.read()))


@_route("POST", "plans/{action}")
async def plans(request: web.Request) -> Job:
    action = request.match_info["action"]
    control = decode_control(action, await request.read())

    async def job(view: View) -> object:
        planned = await plan(view.client, action, control)
        more = {"descendants": len(planned.descendants), "about": planned.about, "warnings": planned.warnings}
        return {"runs": len(planned.runs)} | {name: value for name, value in more.items() if value}

    return job


@_route("POST", "orders/{action}")
async def orders(request: web.Request) -> Job:
    action = request.match_info["action"]
    control = decode_control(action, await request.read())

    async def job(view: View) -> object:
        outcome = await give(view.client, await plan(view.client, action, control))
        return msgspec.structs.asdict(outcome) | {"ok": outcome.ok}

    return job
