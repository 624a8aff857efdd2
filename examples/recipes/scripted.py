"""The recipes' agent. Its scripted model answers at once, unless the question has "missing" in it: then it loops."""

import time


def search(query):
    return "No results." if "missing" in query else f"One page about {query}."


def answer(run, question):
    found = None
    while True:
        with run.step(model="scripted") as step:
            time.sleep(0.05)
            if found and found.startswith("One page"):
                step.record(found)
                run.record(found)
                return found
            step.record("Searching.")
        found = run.call("search", search, {"query": question})
