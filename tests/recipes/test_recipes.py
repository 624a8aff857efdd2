"""Each recipe, under its real server or queue, with a real broker and daemon."""

import asyncio
import json
from collections import Counter

import aiohttp

from halfhalt_protocol.audit import FindingRecord, ReceiptRecord
from halfhalt_protocol.events import ExecutionEnded, ExecutionStarted
from tests.processor.wire import until


async def statuses(stored, count):
    return Counter(event.status for _, event in await stored(ExecutionEnded, count))


async def test_a_streamed_reply_ends_once_whether_finished_cancelled_or_abandoned(launch, listener, wire, stored):
    launch("-m", "uvicorn", "streamed_reply:app", "--fd", listener.fileno(), pass_fds=[listener.fileno()])
    async with aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
        async with client.get("/ask?question=walk&words=3") as response:
            assert await response.text() == "walk walk walk "
        async with client.get("/ask?question=trot&words=100000") as response:
            await stored(ExecutionStarted, 2)
            await wire.control("cancel", execution_id=response.headers["X-Run-Id"])
            assert (await response.text()).endswith("\n[This reply was stopped.]\n")
        async with client.get("/ask?question=canter&words=100000") as response:
            await response.content.read(1)
            response.close()
    assert await statuses(stored, 3) == {"completed": 1, "cancelled": 2}


async def test_each_forked_worker_reports_and_obeys(launch, listener, wire, stored):
    fd = listener.fileno()
    launch("-m", "gunicorn", "--preload", "--workers", 2, "--bind", f"fd://{fd}", "prefork:app", pass_fds=[fd])
    async with aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:

        async def ask(question):
            async with client.get(f"/?{question}") as response:
                return response.status, response.headers.get("Retry-After")

        # The pause holds one worker, so the next request must go to the other.
        await wire.control("pause", agent="support", duration=600)
        looping = asyncio.gather(ask("missing"), ask("missing"))
        assert len({emitter for emitter, _ in await stored(ExecutionStarted, 2)}) == 2
        await wire.control("resume", agent="support")
        assert await looping == [(422, None)] * 2
        assert await ask("horses") == (200, None)

        await wire.control("throttle", agent="support", duration=600)

        async def refused():
            return (await ask("horses"))[1]

        assert 400 < int(await until(refused)) <= 700


async def test_the_queue_retries_a_failure_and_not_a_cancelled_run(launch, run, stored):
    # One worker takes jobs in order, so any retry of the first comes before the last retry of the second.
    ids = await run("-c", "from job_queue import research as r; print(r('missing').id, r('').id, r('horses').id)")
    launch("-m", "huey.bin.huey_consumer", "job_queue.huey", "--worker-type", "process")
    assert await statuses(stored, 6) == {"cancelled": 1, "error": 4, "completed": 1}
    attempts = Counter(event.correlation_id for _, event in await stored(ExecutionStarted, 6))
    assert [attempts[id] for id in ids.split()] == [1, 4, 1]


async def test_a_function_that_is_killed_on_return_has_reported_its_end(run, stored):
    assert "One page about horses" in await run("short_lived.py", "horses")
    assert "stopped" in await run("short_lived.py", "missing")
    assert await statuses(stored, 2) == {"completed": 1, "cancelled": 1}


async def test_an_approval_in_another_process_continues_the_session(run, wire, stored, tmp_path):
    ticket = tmp_path / "ticket.json"
    await run("approval.py", "ask", ticket)
    assert await run("approval.py", "approve", ticket) == "Refunded order 1042.\n"
    assert await statuses(stored, 2) == {"completed": 2}
    sessions = [event.session_id for _, event in await stored(ExecutionStarted, 2)]
    assert sessions == [json.loads(ticket.read_text())["session_id"]] * 2
    assert await wire.records((FindingRecord, ReceiptRecord)) == []
