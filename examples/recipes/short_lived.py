"""A function whose process is frozen or killed as soon as it returns: python short_lived.py horses"""

import os
import sys

from scripted import answer

import halfhalt

halfhalt.connect()  # outside the handler, so that warm starts share it


def handler(event, context=None):
    try:
        with halfhalt.execution("function", correlation_id=event.get("request_id"), max_wait=2) as run:
            return {"answer": answer(run, event["question"])}
    except (halfhalt.ExecutionCancelled, halfhalt.Throttled) as stopped:
        return {"stopped": str(stopped)}
    finally:
        halfhalt.flush(timeout=float(os.environ.get("FLUSH_SECONDS", 1)))  # or the run would show as lost


if __name__ == "__main__":
    print(handler({"question": sys.argv[1]}), flush=True)
    os._exit(0)  # as the platform does: no exit handlers
