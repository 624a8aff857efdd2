"""halfhalt with no broker and no daemon, around plain sync code: python examples/local.py"""

import halfhalt


@halfhalt.tool(kind="read")
def read_file(path):
    return f"No such file: {path}"


halfhalt.local()
halfhalt.on(halfhalt.LoopDetected, lambda finding: print("found:", finding.message))

try:
    with halfhalt.execution("reader") as run:
        for _ in range(100):
            run.call("read_file", read_file, {"path": "notes.txt"})
except halfhalt.ExecutionCancelled as cancelled:
    print("cancelled:", cancelled.reason)
