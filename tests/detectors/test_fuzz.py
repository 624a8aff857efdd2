"""Logs that are valid on the wire and make no sense: clashing ids, rings, extreme numbers, clocks that jump."""

import json
import random

import pytest

from halfhalt_detectors.engine import Engine
from halfhalt_detectors.engine.embedded import Embedded
from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_detectors.limits import Limits
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.control import CONTROL_ACTIONS
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.limits import MAX_NUMBER
from halfhalt_protocol.log import PolicyChanged, Tick

POLICIES = [
    "max_executions = 100",
    "max_executions = 100\nmax_cancels_per_minute = 2\nbudget.steps = 3\nstall.interrupt_after = 5",
    'max_executions = 100\nloop.ladder = ["throttle", "pause"]\nretry_storm.attempts = 2\nbreaker.executions = 2',
]
NUMBERS = [0, 0, 1, 2, 7, 1e-320, 0.5, 4000, MAX_NUMBER]
TEXTS = [None, "", "Nothing.", "Nothing.", "503 Service Unavailable", "401 Unauthorized", {"page": 1}, "a\nb\n" * 40]
KINDS = "execution_started execution_ended step_started step_completed step_failed retry progress waiting user_message"
CALLS = ["tool_started", "tool_completed", "tool_failed"]


class Chaos:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice
        self.ids = [f"e{n}" for n in range(self.pick([3, 8]))]
        self.namespaces = ["default", "b", "c"][: self.pick([1, 3])]
        self.wildness = self.pick([0.03, 0.4])
        self.sent = []
        self.now = 1e6

    def entry(self):
        self.now += self.pick([0, 0, 0.01, 0.01, 0.3, 1, -1]) if self.chance.random() < 0.99 else self.pick([70, 4000])
        agents = {self.events: 25, self.loop: 15, self.beat: 8, self.receipts: 20, self.outage: 3, self.crowd: 2.5}
        weights = agents | {self.order: 10, self.ticks: 15, self.policy: 0.5}
        return self.chance.choices(list(weights), list(weights.values()))[0]()

    def ticks(self):
        self.now += 4
        return Tick()

    def policy(self):
        return PolicyChanged(text=self.pick(POLICIES))

    def batch(self, events, namespace=None, emitter=None):
        message = {"v": 1, "emitter": emitter or self.odd("p1", ["p2", "p3"]), "events": events}
        batch = codec.decode_batch(namespace or self.pick(self.namespaces), json.dumps(message).encode())
        assert not batch.skipped
        return batch

    def odd(self, usual, others):
        return self.pick(others) if self.chance.random() < self.wildness else usual

    def who(self):
        id = self.pick(self.ids)
        return {"execution_id": id, "root_execution_id": self.odd(self.pick([id, "e0"]), self.ids)}

    def event(self, kind, **fields):
        pick = self.pick
        return {
            "type": kind,
            **self.who(),
            "parent_execution_id": pick([None, *self.ids]),
            "agent": pick("ab"),
            "time": self.odd(self.now, NUMBERS),
            "mono": self.odd(self.now, [None, -MAX_NUMBER, *NUMBERS]),
            "tool_name": pick(["search", "write_file", "sleep", ""]),
            "tool_call_id": pick("123"),
            "status": pick(["completed", "cancelled", "?"]),
            "cancelled_by": pick([None, "agent"]),
            "on": pick([None, "person", "throttle"]),
            "kind": self.odd(None, ["write", "poll", "human", "?"]),
            "refused": self.odd(None, ["blocked", "throttled"]),
            "status_code": pick([None, 401, 429, 503, 503]),
            **{
                name: self.odd(0, [1, 2, 3, MAX_NUMBER]) for name in ("seq", "step", "depth", "attempt", "input_tokens")
            },
            **{name: self.odd(None, NUMBERS) for name in ("duration", "deadline", "delay", "retry_after")},
            **{name: pick(TEXTS) for name in ("prompt", "args", "result", "error", "response")},
            **fields,
        }

    def events(self):
        return self.batch([self.event(self.pick([*KINDS.split(), *CALLS])) for _ in range(self.pick([1, 4]))])

    def loop(self):
        same = self.event("") | {"seq": 0, "tool_name": "search", "error": self.pick(TEXTS[4:6])}
        kinds = ["tool_started", self.pick(CALLS[1:])] * 4
        return self.batch([same | {"type": kind} for kind in kinds])

    def outage(self):
        down = {"tool_name": "search", "status_code": 503, "error": TEXTS[4], "seq": 0}
        return self.batch([self.event("tool_failed", **down) for _ in range(30)])

    def crowd(self):
        root, ids = self.pick([None, *self.ids]), [f"x{self.chance.randrange(500)}" for _ in range(90)]
        events, ending = [], self.pick([0, 0.5, 1])
        for id, parent in zip(ids, [self.pick(self.ids), *ids], strict=False):
            who = {"execution_id": id, "root_execution_id": root or id, "parent_execution_id": parent}
            events.append({"type": "execution_started", **who})
            if self.chance.random() < ending:
                events.append({"type": "execution_ended", **who, "status": "cancelled", "cancelled_by": "agent"})
        return self.batch(events)

    def beat(self):
        def part():
            ages = {"calls": {self.pick("123"): self.pick(NUMBERS)}, "loop_lag": self.odd(0, NUMBERS)}
            return self.who() | ages | {"step_silence": self.odd(None, NUMBERS)}

        beat = {"type": "heartbeat", "time": self.odd(self.now, NUMBERS), "mono": self.odd(self.now, NUMBERS)}
        beat["joining"] = len(self.sent) % 3 == 0
        return self.batch([beat | {"executions": [part() for _ in range(4)]}])

    def receipts(self):
        if not self.sent:
            return Tick()
        first, events = self.pick(self.sent[-5:]).address, []
        for sent in self.sent[-20:]:
            if sent.delivery.joined:
                continue
            id, status = (sent.delivery.command or sent.delivery.finding).id, self.odd("applied", ["stale", "?"])
            events.append({"type": "receipt", "id": id, "status": status, "execution_id": sent.address.execution_id})
        return self.batch(events, first.namespace, first.emitter)

    def order(self):
        commands = [sent.delivery.command.id for sent in self.sent[-20:] if sent.delivery.command]
        values = {
            "namespace": self.namespaces,
            "execution_id": self.ids,
            "agent": ["a", "[", "*"],
            "dependency": ["search"],
            "duration": [1e-320, 5, 500],
            "rate": [1e-320, 2],
            "text": ["hurry"],
            "tool_name": ["search"],
            "tool_call_id": ["1"],
            "command_id": commands or ["c1"],
        }
        action = self.pick(CONTROL_ACTIONS)
        while True:
            fields = {name: self.pick(values[name]) for name in self.chance.sample(list(values), self.pick([1, 2, 3]))}
            try:
                return codec.decode_entry(subjects.control(action), json.dumps(fields).encode())
            except ProtocolError:
                continue


def take_over(engines):
    engine, fleet = Engine("0"), FleetEngine(subjects.PARTITIONS[:1])
    engine.restore(engines.engine.snapshot())
    fleet.restore(engines.fleet.snapshot())
    engine.deliveries()
    engines.engine, engines.fleet = engine, fleet


def check_bounds(engine):
    limits = Limits(100)
    for quota, most, count in [
        (engine.runs.quota, limits.executions, sum(len(tree.executions) for tree in engine.runs.trees.values())),
        (engine.dispatcher.quota, limits.commands, len(engine.dispatcher.active)),
        (engine.outbox.quota, limits.deliveries, len(list(engine.outbox))),
    ]:
        assert sum(quota.held.values()) == count <= 2 * most and max(quota.held.values(), default=0) <= most


@pytest.mark.parametrize("seed", range(10))
def test_no_log_faults_or_passes_a_limit_or_sets_a_successor_apart(seed):
    chaos, steady, forgetful = Chaos(seed), Embedded(), Embedded()
    for number in range(300):
        entry = chaos.entry() if number else chaos.policy()
        ours, theirs = (engines.apply(entry, chaos.now) for engines in (steady, forgetful))
        if ours.errors:
            raise ours.errors[0][1]
        sent = steady.deliveries()
        assert (theirs, forgetful.deliveries()) == (ours, sent)
        for record in ours.records:
            codec.decode_record(codec.encode_record(record))
        for one in sent:
            codec.decode_delivery(codec.encode_delivery(one.delivery, json=True))
        chaos.sent += sent
        check_bounds(steady.engine)
        if chaos.chance.random() < 0.1:
            take_over(forgetful)
    assert any(one.delivery.command for one in chaos.sent)

    for seconds in [25 * 3600, *[4] * 250, 25 * 3600]:
        chaos.now += seconds
        assert not steady.apply(Tick(), chaos.now).errors
    assert not (steady.engine.needs_ticks or steady.fleet.needs_ticks or steady.engine.dispatcher.active)
