"""FastAPI with a streamed reply: uvicorn streamed_reply:app, then GET /ask?question=horses"""

import asyncio
import uuid
from contextlib import aclosing, asynccontextmanager

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

import halfhalt


@asynccontextmanager
async def lifespan(app):
    halfhalt.connect()
    yield
    # uvicorn ends by a signal, which skips Python's exit handlers.
    await asyncio.to_thread(halfhalt.disconnect)


app = FastAPI(lifespan=lifespan)


async def stream_model(question, words):
    """Stands for a model's streaming API."""
    for _ in range(words):
        await asyncio.sleep(0.02)
        yield f"{question} "


async def reply(run_id, question, words):
    # The execution is opened in the generator, since the handler has returned before the first word is sent.
    try:
        async with (
            halfhalt.execution("chat", id=run_id, prompt=question) as run,
            run.step(model="scripted") as step,
            aclosing(stream_model(question, words)) as chunks,
        ):
            async for chunk in chunks:
                step.chunk()  # the stream is alive; a cancel is raised here
                yield chunk
    except halfhalt.ExecutionCancelled:
        yield "\n[This reply was stopped.]\n"


@app.get("/ask")
async def ask(question: str, words: int = 20):
    run_id = uuid.uuid4().hex
    return StreamingResponse(reply(run_id, question, words), media_type="text/plain", headers={"X-Run-Id": run_id})
