"""An approval that comes the next day, to another process.

python approval.py ask ticket.json
python approval.py approve ticket.json
"""

import json
import sys
import uuid
from pathlib import Path

import halfhalt


def refund(order):
    return f"Refunded order {order}."


def ask(ticket):
    """End the run. One that is left open when its process goes shows as lost."""
    session_id = uuid.uuid4().hex
    with halfhalt.execution("refunds", session_id=session_id, prompt="Refund order 1042") as run:
        ticket.write_text(json.dumps({"session_id": session_id, "args": {"order": 1042}}))
        run.record("Waiting for approval.")
    return f"Waiting for approval. See: halfhalt show {session_id}"


def approve(ticket):
    """A new run in the same session. The night counts against no stall timer or budget."""
    saved = json.loads(ticket.read_text())
    with halfhalt.execution("refunds", session_id=saved["session_id"], prompt="Approved") as run:
        result = run.call("refund", refund, saved["args"], kind="write")
        run.record(result)
    return result


if __name__ == "__main__":
    halfhalt.connect()
    print({"ask": ask, "approve": approve}[sys.argv[1]](Path(sys.argv[2])))
