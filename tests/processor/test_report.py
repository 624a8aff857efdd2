"""The ledger over weeks of a log's time, and what the report makes of a holdout."""

import random
import time

import pytest

from bench.intervals import FLEETS, Fleet, trial
from halfhalt_detectors.engine import Engine
from halfhalt_processor import stream_names
from halfhalt_processor.blind_spots import blind_spots_of, describe_all
from halfhalt_processor.daemon import streams
from halfhalt_processor.daemon.bookkeeper import Bookkeeper
from halfhalt_processor.daemon.lease import Lease
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.metrics import Metrics
from halfhalt_processor.ledger import DAY, HOUR, Sample
from halfhalt_processor.reading.comparison import compare
from halfhalt_processor.reading.processors import Processors
from halfhalt_processor.reading.report import read_report
from halfhalt_protocol.log import Batch
from tests.support.fleet import finish
from tests.support.script import World


class Books:
    """One partition's owner, with a log whose times the test chooses."""

    def __init__(self, link):
        self.link, self.now, self.seqs, self.runs, self.capture = link, 0.0, {}, [], "none"
        self.log = []
        self.take_over()

    def take_over(self, snapshot=None):
        self.engine = Engine("0")
        if snapshot:
            self.engine.restore(snapshot)
        self.keeper = Bookkeeper(Metrics(), self.link, self.engine)
        for stored in self.log[self.engine.journal.sequence :]:
            self._read(*stored)

    def run(self, at, agent="coder"):
        self.now = at
        finish(self, f"run-{len(self.log)}", 2, usage={"cost": 0.5, "input_tokens": 10}, agent=agent)

    start = World.start

    def apply(self, entry: Batch):
        self.log.append((entry, len(self.log) + 1, self.now))
        self._read(*self.log[-1])

    def _read(self, entry, sequence, now):
        self.engine.apply(entry, sequence, now)
        self.keeper.applied(entry, self.engine.take())

    async def report(self, period, now, **filters):
        await self.keeper.flush(saving=False)
        self.keeper.close()
        await self.keeper._write(None)
        return await read_report(self.link.client, period, Processors(now=now, all=[], unowned=[]), **filters)


@pytest.fixture
async def books(wire, settings):
    events = await streams.ensure_streams(wire.js, settings())
    lease = Lease(await wire.js.key_value(stream_names.LEASES), "owner", 120)
    await lease.renew()
    return Books(Link(wire.client, wire.js, lease, await wire.js.key_value(stream_names.SNAPSHOTS), events))


async def test_each_period_has_its_own_runs_and_the_oldest_are_let_go(books):
    now = time.time()
    for ago in (50 * DAY, 20 * DAY, 6 * DAY, 2 * DAY, 5 * HOUR, 2 * HOUR, 600, 5):
        books.run(now - ago, "tester" if ago == 2 * DAY else "coder")
        await books.report(60, now)
    for period, runs in ((120, 1), (HOUR, 2), (3 * HOUR, 3), (DAY, 4), (7 * DAY, 6), (30 * DAY, 7), (60 * DAY, 7)):
        found = await books.report(period, now)
        assert [found.total[name] for name in ("runs", "steps", "cost")] == [runs, 2 * runs, runs], period
        assert sum(bar.counts["runs"] for bar in found.bars) == runs
        assert bool(found.gaps) == (period == 60 * DAY)
    assert (await books.report(7 * DAY, now, agent="test*")).total["runs"] == 1


async def test_a_successor_that_reads_the_log_again_counts_nothing_twice(books):
    now = time.time()
    books.run(now - 2 * DAY)
    await books.report(DAY, now)
    snapshot = books.engine.snapshot()
    books.run(now - DAY)
    await books.report(DAY, now)
    books.run(now - 5)  # and its owner dies before it has stored that
    books.take_over(snapshot)
    total = (await books.report(7 * DAY, now)).total
    assert (total["runs"], total["steps"], total["tokens"]) == (3, 6, 60)


async def test_a_crowd_of_agents_shares_a_row_and_the_total_is_whole(books):
    now = time.time()
    for number in range(230):
        books.run(now // 60 * 60 - 60, f"agent-{number}")
    found = await books.report(HOUR, now)
    assert (len(found.agents), found.agents[-1].agent, found.total["runs"]) == (201, None, 230)


def verdicts(guarded, control):
    found = compare(guarded, control)
    return found.completion.verdict, found.cost.verdict


def groups(fleet, guarded, control):
    chance = random.Random(0)
    return fleet.sample(guarded, True, chance), fleet.sample(control, False, chance)


def test_a_saving_is_named_only_once_it_is_measured():
    helped = FLEETS["10% at 10 times, half rescued"]
    assert verdicts(*groups(helped, 2000, 29)) == ("too_few", "too_few")
    assert verdicts(*groups(helped, 2000, 1000)) == ("higher", "lower")
    assert verdicts(*groups(Fleet(0.5), 1000, 1000)) == ("unclear", "unclear")
    assert verdicts(Sample(runs=500, completed=500), Sample()) == ("too_few", "not_measured")


def test_harm_is_shown_as_plainly_as_help():
    assert verdicts(*reversed(groups(FLEETS["10% at 10 times, half rescued"], 2000, 2000))) == ("lower", "higher")


def test_costs_that_are_partly_unknown_are_not_compared():
    guarded, control = groups(Fleet(0.5), 200, 200)
    control.uncosted = 20
    assert verdicts(guarded, control)[1] == "not_measured"


@pytest.mark.parametrize("fleet", ["no effect, heavy tail", "10% at 10 times, half rescued"])
def test_the_intervals_hold_the_truth(fleet):
    seen = trial(FLEETS[fleet], (200, 200), 200)
    for measure in ("completion", "cost"):
        assert seen[measure, "told"] > 150
        assert seen[measure, "missed"] <= 0.08 * seen[measure, "told"]


@pytest.mark.parametrize("observed", [True, False])
def test_a_run_that_is_known_only_from_its_traces_says_so(observed):
    world = World()
    world.start(labels={"via": "otlp"} if observed else {})
    run = world.engines.engine.runs.find("default", "run", "run")[1]
    said = [spot.message for spot in describe_all(blind_spots_of(run))]
    assert ["no command reaches it" in one for one in said] == [True] * observed
