"""One partition's share of 100,000 agents, live: the figures behind the sizing rule."""

import time

from bench.fleet import EVENTS_PER_STEP, STEP_SECONDS, load
from bench.rig import beside, cpu_of, running_broker, running_processor
from bench.table import Effort, Row, main, micros
from halfhalt_protocol.subjects import PARTITIONS

_AGENTS = 100_000


def measure(effort: Effort) -> list[Row]:
    agents = effort.size(_AGENTS // len(PARTITIONS), 50)
    rate = agents * EVENTS_PER_STEP / STEP_SECONDS
    with running_broker() as broker, running_processor(broker) as processor, beside(load, broker.url, rate, "0"):

        def totals() -> tuple[float, ...]:
            return time.monotonic(), processor.metric("events_total"), cpu_of(processor), cpu_of(broker)

        time.sleep(effort.size(2, 0) * STEP_SECONDS)  # until every run has started, and has its summary
        before = totals()
        time.sleep(effort.size(20, 1))
        seconds, events, ours, brokers = (now - then for now, then in zip(totals(), before, strict=True))

    def cost(cpu: float) -> str:
        return f"{micros(cpu / events)} per event, {cpu / seconds:.2f} cores"

    return [
        Row(f"{agents:,} live agents on one partition, {events / seconds:,.0f} events/s: processor", cost(ours)),
        Row("The same: nats-server", cost(brokers)),
    ]


if __name__ == "__main__":
    main(measure)
