"""The webhook, against a loopback receiver; and the metrics that alerts rest on."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from structlog.testing import capture_logs

from halfhalt_processor.alerts import shapes, webhook
from halfhalt_processor.alerts.digest import MAX_EXAMPLES, MAX_GROUPS, Digest
from halfhalt_processor.alerts.webhook import ATTEMPTS, Webhook, check_url
from halfhalt_processor.daemon import meter
from halfhalt_processor.daemon.metrics import Metrics
from halfhalt_protocol.audit import CommandRecord, FindingRecord, ReceiptRecord
from halfhalt_protocol.commands import Command
from halfhalt_protocol.events import Heartbeat
from halfhalt_protocol.findings import LoopDetected
from halfhalt_protocol.log import Batch
from tests.processor.wire import RUN, until


class Receiver:
    def __init__(self):
        self.bodies = []
        self.statuses = []
        self.answering = asyncio.Event()
        self.answering.set()

    async def handle(self, request):
        self.bodies.append(await request.json())
        await self.answering.wait()
        return web.Response(status=self.statuses.pop(0) if self.statuses else 200, headers={"Location": "/secret"})


@pytest.fixture
async def receiver():
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/secret", receiver.handle)
    async with TestServer(app) as server:
        receiver.url = str(server.make_url("/secret"))
        yield receiver
        receiver.answering.set()


def loop(run="a", agent="coder", message="search repeated"):
    return LoopDetected(id=f"f-{run}", detector="loop", kind="repeat", execution_id=run, agent=agent, message=message)


def found(run="a", **fields):
    return FindingRecord(namespace="default", finding=loop(run), **fields)


def issued(run, action, **fields):
    command = Command(id=f"c-{run}", action=action, finding_id=f"f-{run}")
    return CommandRecord(namespace="default", command=command, **fields)


def messages(metrics, status):
    return metrics.registry.get_sample_value("halfhalt_webhook_messages_total", {"status": status})


async def test_a_thousand_findings_make_one_message_and_silenced_ones_none(receiver):
    hook = Webhook(receiver.url, every=0.01)
    async with hook.sending(Metrics()):
        for run in range(1000):
            hook.recorded(found(str(run)))
            hook.recorded(issued(run, "cancel", withheld="cap" if run >= 10 else None))
        await until(lambda: receiver.bodies)
        hook.recorded(found("muted", silenced_by="c1"))
    (body,) = receiver.bodies
    (group,) = body["groups"]
    assert (body["v"], body["summary"], body["left_out"]) == (1, "halfhalt: 1,000 findings, 10 cancels", 0)
    assert (group["count"], group["commands"], group["withheld"]) == (1000, {"cancel": 10}, {"cancel": 990})
    assert [one["execution_id"] for one in group["examples"]] == [str(n) for n in range(MAX_EXAMPLES)]


@pytest.mark.parametrize(
    ("statuses", "sent"), [([503, 429, 200], 1), ([404], 0), ([307], 0), ([500] * ATTEMPTS, 0)], ids=str
)
async def test_only_what_may_pass_is_retried_and_the_url_stays_secret(receiver, statuses, sent):
    receiver.statuses = list(statuses)
    hook, metrics = Webhook(receiver.url, every=0.001), Metrics()
    with capture_logs() as logs:
        async with hook.sending(metrics):
            hook.recorded(found())
            await until(lambda: messages(metrics, "sent") + messages(metrics, "failed"))
    assert receiver.bodies == receiver.bodies[:1] * len(statuses)
    assert (messages(metrics, "sent"), messages(metrics, "retried")) == (sent, len(statuses) - 1)
    assert len(logs) == 1 - sent and "secret" not in str(logs)


async def test_what_waits_is_sent_at_the_end_unless_the_receiver_hangs(receiver, monkeypatch):
    for patience, status in ((30, "sent"), (0.05, "failed")):
        monkeypatch.setattr(webhook, "_LAST_CHANCE", patience)
        hook, metrics = Webhook(receiver.url, every=3600), Metrics()
        async with hook.sending(metrics):
            hook.recorded(found())
        assert messages(metrics, status) == 1
        receiver.answering.clear()


def test_a_digest_is_bounded_and_leaves_room_for_each_namespace():
    digest = Digest()
    for agent in range(500):
        digest.add("noisy", loop(agent=str(agent)))
    digest.add("quiet", loop())
    assert len(digest.groups) == MAX_GROUPS
    assert "quiet" in {group.namespace for group in digest.groups}
    assert sum(group.count for group in digest.groups) + digest.left_out == 501


def test_an_agents_text_stays_text_in_slack():
    digest = Digest()
    for n in range(100):
        digest.add("default", loop(str(n), f"<!channel> *{n % 30}*", "<https://x.example|click>\n" + "&" * 5000))
    body = shapes.slack(digest, "id")
    assert body["text"] == "halfhalt: 100 findings"
    assert len(body["blocks"]) <= 50 and "<" not in json.dumps(body)
    assert all(one["text"]["type"] == "plain_text" and len(one["text"]["text"]) <= 3000 for one in body["blocks"])


async def test_each_example_links_to_its_page_in_the_dashboard(receiver):
    hook = Webhook(receiver.url, dashboard="https://ops.example/halfhalt/")
    digest = Digest()
    async with hook.sending(Metrics()):
        for run in ("a/b>|<!here>", ""):
            hook.recorded(found(run))
            digest.add("default", loop(run))
    pages = ["run/a%2Fb%3E%7C%3C%21here%3E?namespace=default", "breakers"]
    links = [f"https://ops.example/halfhalt/#/{page}" for page in pages]
    assert receiver.bodies[0]["groups"][0]["links"] == links
    elements = shapes.slack(digest, "id", "https://ops.example/halfhalt")["blocks"][-1]["elements"]
    assert [one["text"] for one in elements] == [f"<{link}|Open example {n}>" for n, link in enumerate(links, 1)]
    assert shapes.generic(digest, "id")["groups"][0]["links"] == []


@pytest.mark.parametrize(
    "text", ["", "hooks.example/secret", "file:///secret", "http://a:x/secret", "http://a/ secret"]
)
def test_a_bad_url_is_refused_without_being_repeated(text):
    with pytest.raises(ValueError, match="not a URL") as caught:
        check_url(text)
    assert "secret" not in str(caught.value)


def test_drops_count_once_and_not_again_after_a_takeover(monkeypatch):
    metrics = Metrics()
    watching = meter.Meter(metrics).watch(None, None)

    def total_after(emitter, dropped):
        watching.applied(Batch(namespace="default", emitter=emitter, events=[Heartbeat(dropped=dropped)]), None)
        return metrics.registry.get_sample_value("halfhalt_emitter_dropped_total")

    monkeypatch.setattr(meter, "_INTRODUCTIONS", 3600)
    assert [total_after("old", dropped) for dropped in (500, 507, 507, 503, 508)] == [0, 7, 7, 7, 8]
    monkeypatch.setattr(meter, "_INTRODUCTIONS", 0)
    assert total_after("new", 100) == 108


def test_reaction_time_runs_from_the_finding_to_the_first_receipt():
    metrics = Metrics()
    watching = meter.Meter(metrics)
    watching.recorded(found(time=10.0))
    watching.recorded(issued("a", "cancel", time=10.25))
    for time in (10.5, 99.0):
        watching.recorded(ReceiptRecord(command_id="c-a", action="cancel", emitter="e", status="applied", time=time))
    assert metrics.registry.get_sample_value("halfhalt_reaction_seconds_sum", {"action": "cancel"}) == 0.5


async def test_the_daemon_climbs_the_ladder_while_its_webhook_hangs(start_daemon, wire, receiver):
    receiver.answering.clear()
    daemon = await asyncio.to_thread(start_daemon, "--webhook", receiver.url, "--webhook-every", "50ms")
    await wire.start(RUN)
    for action in ("nudge", "block", "wrap_up"):

        async def commanded(action=action):
            await wire.repeat(RUN, 1)
            return wire.commands(action)

        await wire.answer((await until(commanded))[0])
        await until(lambda: receiver.bodies)
    await until(lambda: daemon.metric("reaction_seconds_count") == 3)
    receiver.answering.set()
    await until(lambda: any(group["commands"].get("wrap_up") for body in receiver.bodies for group in body["groups"]))
    assert receiver.bodies[0]["groups"][0]["examples"][0]["execution_id"] == RUN
