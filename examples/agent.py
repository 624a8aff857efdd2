"""An agent loop with halfhalt in it. The model is scripted to repeat itself until it is nudged.

halfhalt dev                # in one terminal
python examples/agent.py    # in another; with --stubborn the model ignores its nudges
"""

import asyncio
import sys
import uuid

import halfhalt


async def search(query):
    return "No results."


TOOLS = {"search": search}


async def ask_model(history, nudges):
    """Stands for a call to a model API. Returns the text and the tool calls."""
    await asyncio.sleep(0.3)
    if (nudges and "--stubborn" not in sys.argv) or len(history) > 60:
        return "I could not find that figure.", []
    return "", [{"id": uuid.uuid4().hex, "name": "search", "args": {"query": "acme q3 revenue"}}]


async def answer(question):
    history = [question]
    async with halfhalt.execution("researcher", prompt=question) as run:
        while True:
            async with run.step(model="scripted") as step:
                for nudge in step.nudges:
                    print("nudge:", nudge)
                text, calls = await ask_model(history, step.nudges)
                step.record(text)
            if not calls:
                run.record(text)
                return text
            for call in calls:
                # A refusal comes back as text, for the model to read like any result.
                result = await run.acall(call["name"], TOOLS.get(call["name"]), call["args"], tool_call_id=call["id"])
                print("result:", result)
                history.append(result)


if __name__ == "__main__":
    halfhalt.connect()
    try:
        print("answer:", asyncio.run(answer("What was Acme's revenue in Q3?")))
    except halfhalt.ExecutionCancelled as cancelled:
        print("cancelled:", cancelled.reason)
