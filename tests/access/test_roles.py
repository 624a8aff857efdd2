"""deploy/nats/roles.conf on a real server: what each role can do, and what an agent cannot."""

import asyncio
import json

import aiohttp
import nats
import pytest
from click.testing import CliRunner

import halfhalt
from halfhalt._transports.access import Access
from halfhalt_processor.cli import main
from halfhalt_processor.connection import SetupError, close_connection, open_connection
from halfhalt_processor.ingress.hooks.hook_json import PATH as HOOK_PATH
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.control import Control
from halfhalt_protocol.log import Forwarded, Order
from tests.processor.wire import until
from tests.support.broker import Broker, wait_until
from tests.support.claude_code import Claude
from tests.support.shipped import cli, loop_until_cancelled

OWN = subjects.events("default", "mine")
EVENTS = "HALFHALT_EVENTS"
FORBIDDEN = [
    "halfhalt.control.cancel",
    "halfhalt.commands.other.victim",
    subjects.events("other", "theirs"),
    subjects.internal("0"),
    subjects.internal("fleet"),
    subjects.audit("0", "other", None),
    "halfhalt.processors.changed",
    "_INBOX.halfhalt.other.victim.1",
    "$KV.HALFHALT_LEASES.forged",
    f"$JS.API.STREAM.PURGE.{EVENTS}",
    f"$JS.API.STREAM.MSG.DELETE.{EVENTS}",
]


class User:
    """A plain NATS client, which keeps the server's complaints."""

    async def connect(self, url, **options):
        self.errors = []

        async def note(error):
            self.errors.append(str(error))

        self.client = await nats.connect(url, error_cb=note, allow_reconnect=False, connect_timeout=30, **options)
        return self

    async def refusals(self, expected):
        await until(lambda: len(self.errors) >= expected)
        return [error for error in self.errors if "permissions violation" in error]

    async def store(self, subject=OWN, data=b"{}", **options):
        return json.loads((await self.client.request(subject, data, timeout=30, **options)).data)


@pytest.fixture
async def login(server):
    users = []

    async def connect(name):
        prefix = f"_INBOX.halfhalt.{name.removeprefix('agent-')}.test" if name.startswith("agent-") else "_INBOX"
        users.append(await User().connect(server.url_of(name), inbox_prefix=prefix))
        return users[-1]

    yield connect
    for user in users:
        await user.client.close()


async def stored(processor, stream, matching=">"):
    info = await processor.client.jetstream(timeout=30).stream_info(stream, subjects_filter=matching)
    return info.state.subjects or {}


def test_the_whole_product_works(server, caplog):
    operator = server.url_of("operator")

    def ask(*arguments):
        return cli(operator, *arguments, "--timeout", "30s")

    def order(*arguments):
        return json.loads(ask(*arguments, "--force", "--json", "--wait", "30s"))

    halfhalt.connect(server.url_of("agent-default"), heartbeat=0.1)
    loop_until_cancelled("looping")
    wait_until(lambda: "looping" in ask("findings", "--json"))
    with pytest.raises(halfhalt.ExecutionCancelled, match="wrong ticket"), halfhalt.execution("a", id="held") as run:
        wait_until(lambda: "held" in ask("ps", "--json"))
        order("nudge", "held", "--text", "Try the archive.")
        assert run.take_nudges() == ["Try the archive."]
        pause = order("pause", "held")
        wait_until(lambda: pause["id"] in ask("commands", "--json"))
        order("resume", "held")
        throttle = order("throttle", "--dependency", "search")
        wait_until(lambda: throttle["id"] in ask("commands", "--json"))
        order("release", throttle["id"])
        order("silence", "--agent", "nobody")
        assert ask("status") and "HALFHALT_EVENTS" in ask("info")
        order("cancel", "held", "--reason", "wrong ticket")
        run.call("t", dict)
    assert halfhalt.flush(30)
    assert "search" in ask("show", "looping")
    assert "search" in ask("export", "looping")
    assert "search" in ask("tail", "looping")
    assert "looping" in server.daemon.get("/api/v1/audit")[1]
    assert not caplog.records
    assert server.daemon.metric("problems_total") == 0
    assert "Violation" not in (server.folder / "nats.log").read_text()


async def test_the_processor_may_speak_for_claude_code(server):
    async def send(body):
        headers = {"Content-Type": "application/json"}
        async with aiohttp.request("POST", server.daemon.http + HOOK_PATH, data=body, headers=headers) as response:
            return await response.json()

    async def stopped():
        return await claude.step() == "stopped"

    await (claude := Claude(send)).hook("UserPromptSubmit")
    await until(stopped)


async def test_nobody_gets_in_without_a_password(server):
    for user in (None, "processor", "agent-default"):
        with pytest.raises(nats.errors.Error, match="Authorization Violation"):
            await User().connect(server.url, user=user, password="")


async def test_an_agent_publishes_only_its_own_events(login):
    agent = await login("agent-default")
    others = ["halfhalt.commands.default.colleague", f"$JS.API.CONSUMER.CREATE.{EVENTS}", "$JS.API.INFO"]
    for subject in FORBIDDEN + others:
        await agent.client.publish(subject, b"{}")
    assert (await agent.store())["stream"] == EVENTS
    assert len(await agent.refusals(len(FORBIDDEN + others))) == len(FORBIDDEN + others)


async def test_an_agent_reads_only_its_own_commands(login):
    agent, processor = await login("agent-default"), await login("processor")
    wanted = [">", "halfhalt.>", "halfhalt.commands.*.*", "halfhalt.commands.other.*", "_INBOX.>", "$JS.>", "$SYS.>"]
    wanted += ["_INBOX.halfhalt.other.>", "halfhalt.audit.>", "halfhalt.events.*.other.*", "halfhalt.control.*"]
    for subject in wanted:
        await agent.client.subscribe(subject)
        await agent.client.subscribe(subject, queue="shared")
    own = await agent.client.subscribe("halfhalt.commands.default.*")
    await agent.store()
    assert len(await agent.refusals(2 * len(wanted))) == 2 * len(wanted)
    for namespace in ("other", "default"):
        await processor.client.publish(subjects.commands(namespace, "e"), namespace.encode())
    assert (await own.next_msg(30)).data == b"default"
    assert agent.client.stats["in_msgs"] == 2  # that, and the acknowledgement


@pytest.mark.parametrize("through", ["reply", "Nats-Trace-Dest", "Nats-Schedule-Target"])
async def test_an_agent_cannot_have_the_server_publish_for_it(login, through):
    agent, victim, processor = await login("agent-default"), await login("agent-other"), await login("processor")
    await victim.client.subscribe("halfhalt.commands.other.*")
    await victim.client.subscribe("_INBOX.halfhalt.other.victim.*")
    first = await victim.store(subjects.events("other", "kept"))
    before = await stored(processor, EVENTS, "halfhalt.control.>")
    for subject in FORBIDDEN:
        headers = {through: subject} | ({"Nats-Schedule": "@at 2000-01-01T00:00:00Z"} if "Sch" in through else {})
        await agent.client.publish(OWN, b"{}", **({"reply": subject} if through == "reply" else {"headers": headers}))
    await agent.store()  # acknowledgements leave in order, so the others have had their effect
    await victim.store(subjects.events("other", "kept"))
    assert victim.client.stats["in_msgs"] == 2
    assert await processor.client.jetstream(timeout=30).get_msg(EVENTS, first["seq"])
    assert await stored(processor, EVENTS, "halfhalt.control.>") == before
    for stream in (EVENTS, "HALFHALT_AUDIT", "KV_HALFHALT_LEASES"):
        assert not {FORBIDDEN[2], FORBIDDEN[5], FORBIDDEN[8]} & set(await stored(processor, stream))


async def test_permissions_without_accounts_would_let_a_reply_subject_through(tmp_path):
    """The control for the test above, and the reason for an account for each namespace."""
    agent = {"user": "agent", "password": "a", "permissions": {"publish": ["halfhalt.events.*.default.*"]}}
    (tmp_path / "conf").write_text(json.dumps({"authorization": {"users": [agent, {"user": "p", "password": "p"}]}}))
    broker = Broker(tmp_path, "-c", tmp_path / "conf").start()
    try:
        agent = await User().connect(broker.url, user="agent", password="a")
        processor = await User().connect(broker.url, user="p", password="p")
        await processor.client.jetstream(timeout=30).add_stream(name=EVENTS, subjects=[subjects.ALL_EVENTS])
        theirs = await processor.client.subscribe(subjects.commands("other", "victim"))
        await processor.store()
        await agent.client.publish(OWN, b"{}", reply=theirs.subject)
        assert json.loads((await theirs.next_msg(30)).data)["stream"] == EVENTS
        await asyncio.gather(agent.client.close(), processor.client.close())
    finally:
        broker.kill()


async def test_no_header_removes_or_moves_a_message(login):
    agent, victim, processor = await login("agent-default"), await login("agent-other"), await login("processor")
    js = processor.client.jetstream(timeout=30)
    first = await victim.store(subjects.events("other", "kept"))
    for scope in ("all", "sub"):
        assert "rollup not permitted" in (await agent.store(headers={"Nats-Rollup": scope}))["error"]["description"]
    assert "error" in await agent.store(headers={"Nats-Expected-Stream": "HALFHALT_AUDIT"})
    ack = await agent.store(headers={"Nats-Subject": FORBIDDEN[0], "Nats-Request-Info": '{"acc":"HALFHALT"}'})
    assert (await js.get_msg(EVENTS, ack["seq"])).subject == OWN
    assert await js.get_msg(EVENTS, first["seq"])


async def test_an_order_among_an_agents_events_is_not_obeyed(server, login):
    agent = await login("agent-default")
    halfhalt.connect(server.url_of("agent-other"), namespace="other")
    async with halfhalt.execution("a", id="theirs") as run:
        assert await asyncio.to_thread(halfhalt.flush, 30)
        order = Order(action="cancel", control=Control(namespace="other", execution_id=run.id), id="c1")
        ending = {"type": "execution_ended", "status": "cancelled", "cancelled_by": "agent", "namespace": "other"}
        ending |= {"execution_id": run.id, "root_execution_id": run.id, "time": 1.0, "mono": 1.0}
        for data in (
            codec.encode_entry(Forwarded(origin="fleet", position=(10**9, 0), entry=order)),
            json.dumps({"v": 1, "emitter": "e", "namespace": "other", "events": [ending]}).encode(),
        ):
            await agent.store(subjects.events("default", run.id), data)
        nudge = {"namespace": "other", "execution_id": run.id, "text": "still watched"}
        await (await login("operator")).store("halfhalt.control.nudge", json.dumps(nudge).encode())
        assert await until(run.take_nudges) == ["still watched"]
        assert not run.cancelled


async def test_a_message_id_is_shared_by_all_namespaces(login):
    """A gap that docs/access.md states: ids must be hard to guess."""
    agent, victim = await login("agent-default"), await login("agent-other")
    await agent.store(headers={"Nats-Msg-Id": "guessable-1"})
    assert (await victim.store(subjects.events("other", "kept"), headers={"Nats-Msg-Id": "guessable-1"}))["duplicate"]


async def test_an_operator_cannot_write_past_the_log_by_mistake(login):
    operator = await login("operator")
    forbidden = [*FORBIDDEN[1:], f"$JS.API.STREAM.DELETE.{EVENTS}"]
    for subject in forbidden:
        await operator.client.publish(subject, b"{}")
    assert len(await operator.refusals(len(forbidden))) == len(forbidden)


def test_the_wrong_namespace_is_one_line_in_the_agent(server, caplog):
    halfhalt.connect(server.url_of("agent-default"), namespace="other", heartbeat=0.05)
    with halfhalt.execution("a"):
        wait_until(lambda: (server.folder / "nats.log").read_text().count(".other.process") > 5 and caplog.text)
    (line,) = caplog.messages
    assert "does not allow this user" in line and "HALFHALT_NAMESPACE" in line and "s3cret" not in line
    halfhalt.disconnect(0)


@pytest.mark.parametrize(
    ("user", "command", "denied"),
    [
        ("agent-default", ["ps"], "subscribe to _INBOX.>"),
        ("agent-default", ["serve", "--http", "127.0.0.1:0", "--log-level", "error"], "subscribe to _INBOX.>"),
        ("operator", ["serve", "--http", "127.0.0.1:0", "--log-level", "error"], "publish to $KV.HALFHALT_LEASES."),
    ],
)
def test_the_wrong_role_is_one_line_in_the_cli(server, user, command, denied):
    result = CliRunner().invoke(main, [*command, "-s", server.url_of(user), "--timeout", "10m"], catch_exceptions=False)
    (line,) = result.output.splitlines()
    assert result.exit_code == 1 and "s3cret" not in line
    assert line.startswith(f"Error: NATS does not allow this user to {denied}")


async def test_a_forbidden_request_fails_alone(server):
    client = await open_connection(Access(url=server.url_of("operator")), 30)
    js = client.jetstream(timeout=600)
    refused, info = await asyncio.gather(js.purge_stream(EVENTS), js.stream_info(EVENTS), return_exceptions=True)
    await close_connection(client)
    assert isinstance(refused, SetupError) and f"PURGE.{EVENTS}" in str(refused)
    assert info.config.name == EVENTS
