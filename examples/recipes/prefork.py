"""Pre-fork workers: gunicorn --preload --workers 4 prefork:app, then GET /?horses"""

from scripted import answer

import halfhalt

halfhalt.connect()  # once, before or after the fork: each worker gets a connection of its own


def app(environ, start_response):
    question = environ["QUERY_STRING"]
    try:
        # With max_wait, a throttle cannot hold a worker until gunicorn kills it.
        with halfhalt.execution("support", prompt=question, max_wait=5) as run:
            status, headers, text = "200 OK", [], answer(run, question)
    except halfhalt.Throttled as throttled:
        status, headers, text = "503 Service Unavailable", [("Retry-After", f"{throttled.retry_after:.0f}")], "Busy."
    except halfhalt.ExecutionCancelled:
        status, headers, text = "422 Unprocessable Content", [], "The agent could not answer this."
    start_response(status, [("Content-Type", "text/plain; charset=utf-8"), *headers])
    return [text.encode()]
