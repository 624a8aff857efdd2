"""What each app does for a request or a job."""

import time

from django.utils.asyncio import async_unsafe

import halfhalt


@async_unsafe  # as each of Django's queries is
def query(words):
    return "no results" if words == "missing" else f"found {words}"


def research(words, rest=time.sleep):
    """Loops for as long as it finds nothing."""
    try:
        with halfhalt.execution("support") as run:
            while True:
                with run.step():
                    rest(0.02)
                if (result := run.call("search", query, {"words": words})).startswith("found"):
                    return result
    except halfhalt.ExecutionCancelled:
        return "cancelled"
