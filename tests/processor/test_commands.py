"""From events to commands, with a daemon in this process."""

import json

import pytest
from structlog.testing import capture_logs

from halfhalt_detectors.policy import Policy
from halfhalt_processor.daemon import Daemon, Observer
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import CommandRecord, FindingRecord, ReceiptRecord
from halfhalt_protocol.log import Batch
from tests.processor.wire import RUN, count, id_in, until


async def test_a_loop_climbs_the_ladder_to_a_wrap_up(settings, wire):
    with capture_logs() as logs:
        async with Daemon(settings()) as daemon:
            await wire.start(RUN)
            for action in ("nudge", "block", "wrap_up"):
                await wire.repeat(RUN, 30)
                await wire.answer(await wire.command(action))
            await until(lambda: count(daemon, "command_outcomes_total", action="wrap_up", status="applied"))

    assert [record.command.id for record in await wire.records(CommandRecord)] == wire.automatic()
    assert [record.status for record in await wire.records(ReceiptRecord)] == ["applied"] * 3
    assert count(daemon, "findings_total", detector="loop", silenced="false") == 3
    assert count(daemon, "events_total") == 1 + 180 + 3
    told = [line["event"] for line in logs if line["event"] in ("finding", "command", "outcome")]
    assert told == ["finding", "command", "outcome"] * 3


async def test_a_command_is_resent_until_its_receipt(settings, wire):
    async with Daemon(settings()):
        await wire.start(RUN)
        id = await wire.control("cancel", execution_id=RUN, reason="enough")
        await until(lambda: len(wire.commands("cancel")) >= 3)
        assert {(command.id, command.reason) for command in wire.commands()} == {(id, "enough")}

        await wire.answer(wire.commands()[0])
        await until(lambda: wire.records(ReceiptRecord))
        await wire.control("nudge", execution_id=RUN, text="resent along with whatever else is open")
        await wire.command("nudge")
        copies = len(wire.commands("cancel"))
        await until(lambda: len(wire.commands("nudge")) >= 3)
        assert len(wire.commands("cancel")) == copies


async def test_an_agent_that_writes_json_is_answered_in_json(settings, wire):
    event = {"type": "execution_started", "execution_id": RUN, "root_execution_id": RUN}
    async with Daemon(settings()):
        batch = {"v": 1, "emitter": wire.emitter, "events": [event]}
        await wire.js.publish(subjects.events("default", RUN), json.dumps(batch).encode())
        await wire.control("pause", execution_id=RUN)
        await wire.command("pause")
    assert json.loads(wire.messages[0])["command"]["action"] == "pause"


async def test_a_run_that_recovered_while_the_daemon_was_down_is_sent_nothing(settings, wire):
    async with Daemon(settings()):
        await wire.start(RUN)
    await wire.repeat(RUN, 700)  # more than one pull, so the verdict is reached well before the end of the log
    await wire.start(RUN)
    async with Daemon(settings()):
        await wire.settle(RUN)
    assert [record.status for record in await wire.records(ReceiptRecord)][:1] == ["withdrawn"]
    assert wire.automatic() == []


async def test_the_new_policy_rules_before_anything_is_sent(settings, wire):
    async with Daemon(settings()):
        await wire.start(RUN)
    await wire.repeat(RUN, 700)  # so that the old policy reaches its verdict well before the new one is read
    async with Daemon(settings(), Policy(observe=True)):
        await wire.repeat(RUN, 30)
        await wire.settle(RUN)
    assert "observe" in [record.withheld for record in await wire.records(CommandRecord)]
    assert wire.automatic() == []


async def test_malformed_messages_are_counted_and_skipped(settings, wire):
    subject = subjects.events("default", RUN)
    bad = [
        (subject, b""),
        (subject, b"\xc1 not msgpack"),
        (subject, b'{"v": 99, "emitter": "wire", "events": []}'),
        (subject, b"x" * (wire.client.max_payload - 10)),  # larger than a whole pull
        ("halfhalt.events.3.too-short", b"{}"),
        (subjects.internal("3"), b"{}"),
        (subjects.control("cancel"), b'{"executon_id": "typo"}'),
        (subjects.control("explode"), b"{}"),
    ]
    with capture_logs() as logs:
        async with Daemon(settings()) as daemon:
            for message in bad:
                await wire.js.publish(*message)
            # A subject in Latin-1 and a header cut short, which nats-py would not write.
            await wire.client._send_command(b"PUB halfhalt.events.3.caf\xe9.x 2\r\n{}\r\n")
            await wire.client._send_command(b"HPUB %s 8 8\r\nNATS/1.0\r\n" % subject.encode())
            started = codec.encode_event(wire.started(RUN))
            await wire.js.publish(subject, codec.encode_batch(wire.emitter, [b"\x01", started]))
            await wire.settle(RUN)
            last = await wire.js.publish(subjects.events("default", id_in("4")), b"the last of its partition")
            await until(lambda: count(daemon, "skipped_messages_total") == len(bad) + 3)

    assert count(daemon, "skipped_events_total") == 1
    assert (await wire.head("4"))["sequence"] == last.seq
    assert [line["event"] for line in logs].count("message skipped") == 1
    assert any("executon_id" in line.get("reason", "") for line in logs)


@pytest.mark.parametrize("broken", [False, True])
async def test_an_observer_sees_entries_and_records_and_cannot_stop_the_owner(settings, wire, broken):
    seen, records, saves = [], [], []

    class Watcher(Observer):
        def __init__(self, link, engine):
            self.journal = engine.journal

        def applied(self, entry, output):
            if isinstance(entry, Batch):
                seen.append(self.journal.sequence)
                assert not broken

        def recorded(self, record):
            records.append(record)
            assert not broken

        async def flush(self, saving):
            if saving:
                saves.append((self.journal.partition, self.journal.sequence))

    async with Daemon(settings(), observers=[Watcher]) as daemon:
        first = await wire.start(RUN)
        await wire.repeat(RUN, 30)
        await wire.command("nudge")
        await until(lambda: len(seen) == 31)

    assert seen[0] == first.seq
    assert records == await wire.records() and isinstance(records[0], FindingRecord)
    assert ("3", (await wire.head("3"))["sequence"]) in saves
    assert count(daemon, "problems_total", problem="observer_failed") == (33 if broken else 0)
