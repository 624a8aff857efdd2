"""A real processor's memory while executions come and go: `python -m tests.processor.soak MINUTES`.

Every run has a new id, tool and process. A fifth never end, and a tenth cancel themselves.
"""

import asyncio
import itertools
import re
import sys
import tempfile
import time

import nats

from halfhalt_processor import summaries
from halfhalt_protocol import codec, subjects
from halfhalt_protocol import events as e
from halfhalt_protocol.content import seal
from tests.support.broker import Broker
from tests.support.daemon import DaemonProcess
from tests.support.feed import ended, event, started

RUNS_PER_SECOND = 200
# Lost runs stay for an hour and cancels for a day. So that minutes show the level, the limits are met sooner.
POLICY = 'max_executions = 400\nlost_after = "10s"'
SUMMARIES_BYTES = 16 * 2**20


def batch(number):
    id = f"run-{number}"
    call = {"tool_name": f"tool-{number}", "tool_call_id": "1", "args": {"page": number}}
    events = [started(id, prompt=f"Task {number}."), event(e.ToolStarted, id, **call)]
    if number % 5:
        events.append(event(e.ToolCompleted, id, result=f"Page {number}.\nIts text.", **call))
        events.append(ended(id, cancelled_by="agent" if number % 10 == 1 else None))
    data = codec.encode_batch(f"process-{number}", (codec.encode_event(seal(one)) for one in events))
    return subjects.events("default", id), data


async def soak(daemon, minutes):
    async with await nats.connect(daemon.url) as client:
        js, numbers, began = client.jetstream(timeout=60), itertools.count(), time.monotonic()
        config = (await js.stream_info(summaries.STREAM)).config
        await js.update_stream(config.evolve(max_bytes=SUMMARIES_BYTES))
        print("minute     runs  resident MB  summaries MB  snapshots MB  evicted  refused  problems")
        for second in range(1, 60 * minutes + 1):
            for number in itertools.islice(numbers, RUNS_PER_SECOND):
                await client.publish(*batch(number))
            await asyncio.sleep(began + second - time.monotonic())
            if second % 60 == 0:
                sizes = [float(re.search(r"\nprocess_resident_memory_bytes (.+)", daemon.get("/metrics")[1])[1])]
                for stream in (summaries.STREAM, "KV_HALFHALT_SNAPSHOTS"):
                    sizes.append((await js.stream_info(stream)).state.bytes)
                counts = [daemon.metric("engine_total", count=f"executions_{how}") for how in ("evicted", "refused")]
                counts.append(daemon.metric("problems_total"))
                cells = [*(f"{size / 1e6:13.1f}" for size in sizes), *(f"{count:8.0f}" for count in counts)]
                print(f"{second // 60:6} {number + 1:8}", *cells, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        broker = Broker(f"{folder}/nats").start()
        daemon = DaemonProcess(broker.url, folder, "--tick", "1s", "--lease", "30s", policy=POLICY)
        try:
            asyncio.run(soak(daemon.start(), int(sys.argv[1])))
        finally:
            daemon.kill()
            broker.kill()
