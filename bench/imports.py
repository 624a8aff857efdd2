"""The time that `import halfhalt` takes in a new interpreter."""

import os
import subprocess
import sys
from functools import partial

from bench.rig import running_broker
from bench.table import Effort, Row, main, millis

_TIMED = "import time; began = time.perf_counter(); {}; print(time.perf_counter() - began)"


def timed(statement: str) -> tuple[float]:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # installed packages have their bytecode
    return (float(subprocess.check_output([sys.executable, "-c", _TIMED.format(statement)], env=environment)),)


def measure(effort: Effort) -> list[Row]:
    with running_broker() as broker:
        statements = ("import halfhalt", f"import halfhalt; halfhalt.connect({broker.url!r})", "import nats, msgspec")
        (ours,), (connected,), (theirs,) = effort.interleave(11, *(partial(timed, one) for one in statements))
    beside = f"importing nats-py and msgspec: {millis(theirs)}"
    return [
        Row("`import halfhalt`", millis(ours), beside, ours / theirs, "1.5 or less", ours / theirs <= 1.5),
        Row("The same with `connect()`, which imports nats-py", millis(connected), beside, connected / theirs),
    ]


if __name__ == "__main__":
    main(measure)
