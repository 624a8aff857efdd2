"""With the broker absent, killed, frozen or full, the agent runs on, and what was queued arrives once and in order."""

import time
import tracemalloc

import pytest

import halfhalt
from halfhalt import ExecutionEnded, Heartbeat
from tests.emitter.helpers import python
from tests.support.broker import wait_until
from tests.support.emitter import Log, registry


def work(run, calls, size=10):
    for number in range(calls):
        run.call("t", lambda n: f"{n} " * (size // 4), {"n": number})


def counts(log):
    by_root = {}
    for event in log.events():
        by_root.setdefault(event.root_execution_id, []).append(event.seq)
    return list(by_root.values())


def outage(kind, broker, log):
    """Begin an outage. Returns what ends it."""
    if kind == "full":
        log.update(max_msgs=1, discard="new")
        return log.update
    broker.freeze() if kind == "frozen" else broker.kill()
    return broker.thaw if kind == "frozen" else broker.start


@pytest.mark.parametrize("kind", ["absent", "killed", "frozen", "full"])
def test_what_was_queued_arrives_once_and_in_order(broker, log, kind):
    if kind == "absent":
        mend = outage(kind, broker, log)
    halfhalt.connect(broker.url, linger=0.001)
    with halfhalt.execution("a") as first:
        if kind != "absent":
            assert halfhalt.flush(30)
            mend = outage(kind, broker, log)
        with halfhalt.execution("b", parent={}) as second:
            work(first, 300)
            work(second, 300)
    # A frozen broker is sent each message twice, and has both copies to read when it wakes.
    assert not halfhalt.flush(2.3 if kind == "frozen" else 0.2)
    mend()
    assert halfhalt.flush(60)
    assert counts(log) == [list(range(1, 603))] * 2
    assert registry.transport._queue.bytes == 0


def test_a_broker_that_is_killed_in_mid_stream_loses_and_repeats_nothing(broker, log):
    halfhalt.connect(broker.url, linger=0)
    with halfhalt.execution("a") as run:
        for _ in range(2):
            assert halfhalt.flush(60)
            work(run, 500)
            broker.kill()
            broker.start()
    assert halfhalt.flush(60)
    assert counts(log) == [list(range(1, 2003))]


def test_events_wait_for_the_stream_to_be_made(broker, caplog):
    halfhalt.connect(broker.url)
    with halfhalt.execution("a"):
        pass
    wait_until(lambda: "halfhalt serve" in caplog.text)
    log = Log(broker.url).create()
    assert halfhalt.flush(30)
    assert counts(log) == [[1, 2]]


def test_an_event_that_the_stream_can_never_take_is_dropped_and_the_rest_follow(broker):
    log = Log(broker.url).create(max_msg_size=2000)
    halfhalt.connect(broker.url, capture="full")
    with halfhalt.execution("a", prompt="word " * 1000):
        assert halfhalt.flush(30)
    assert halfhalt.flush(30)
    assert (counts(log), registry.dropped) == ([[2]], 1)


def test_a_full_queue_bounds_memory_counts_its_drops_and_keeps_the_end(broker, log, caplog):
    halfhalt.connect(broker.url, max_queue_bytes=200_000, heartbeat=0.2)
    with halfhalt.execution("a") as run:
        assert halfhalt.flush(30)
        broker.freeze()
        work(run, 5)
        assert not halfhalt.flush(0.1)
        tracemalloc.start()
        try:
            work(run, 3000, size=2000)
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert held < 600_000
    broker.thaw()
    assert halfhalt.flush(60)
    events = log.events()
    assert isinstance(events[-1], ExecutionEnded)
    assert events[-1].seq == 6012 == len(events) + registry.dropped > len(events)
    assert caplog.text.count("events dropped") == 1
    with halfhalt.execution("b"):
        wait_until(lambda: any(beat.dropped == registry.dropped for beat in log.events(Heartbeat)))


@pytest.mark.parametrize("kind", ["absent", "frozen", "full"])
def test_exit_is_prompt_and_says_what_was_lost(broker, log, kind):
    script = """
        import atexit, time
        atexit.register(lambda: print(time.monotonic() - ended))  # runs after halfhalt's
        import halfhalt
        halfhalt.connect()
        for _ in range(200):
            with halfhalt.execution("a"):
                pass
        ended = time.monotonic()
    """
    outage(kind, broker, log)
    began = time.monotonic()
    result = python(script, NATS_URL=broker.url)
    assert float(result.stdout) < 2
    assert time.monotonic() - began < 30, "a thread held the exit"
    assert "events never reached" in result.stderr
