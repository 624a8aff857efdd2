"""The time that `import halfhalt` takes in a new interpreter, and the size of what is installed and loaded."""

import os
import subprocess
import sys
from functools import partial
from importlib import import_module, metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bench.rig import running_broker
from bench.table import Effort, Row, main, millis, number

_OURS = ("halfhalt", "halfhalt_protocol", "halfhalt_detectors", "halfhalt_processor")
_TIMED = "import time; began = time.perf_counter(); {}; print(time.perf_counter() - began)"


def timed(statement: str) -> tuple[float]:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # installed packages have their bytecode
    return (float(subprocess.check_output([sys.executable, "-c", _TIMED.format(statement)], env=environment)),)


def needed(requirement: Requirement) -> set[str]:
    """The names of a distribution and of all that installing it brings."""
    names = {str(canonicalize_name(requirement.name))}
    for one in map(Requirement, metadata.requires(requirement.name) or ()):
        if not one.marker or any(one.marker.evaluate({"extra": extra}) for extra in ("", *requirement.extras)):
            names |= needed(one)
    return names


def size_of(name: str) -> int:
    """Without bytecode. Our own files are found by their packages, since they may be installed as links."""
    if name == "halfhalt":
        files = [file for package in _OURS for file in Path(import_module(package).__path__[0]).rglob("*")]
    else:
        files = [Path(file.locate()) for file in metadata.files(name) or ()]
    return sum(file.stat().st_size for file in files if file.is_file() and file.suffix != ".pyc")


def loaded_by(statement: str) -> set[str]:
    """The distributions whose modules it loads."""
    script = f"import sys; before = set(sys.modules); {statement}; print(*set(sys.modules) - before)"
    modules, owners = (
        subprocess.check_output([sys.executable, "-c", script], text=True),
        metadata.packages_distributions(),
    )
    return {canonicalize_name(name) for module in modules.split() for name in owners.get(module, ())}


def sizes(connect: str) -> list[Row]:
    libraries = needed(Requirement("halfhalt")) - {"halfhalt"}
    used = sorted(libraries & loaded_by(connect))

    def megabytes(*names: str) -> str:
        return f"{number(sum(map(size_of, names)) / 1e6)} MB"

    return [
        Row(f"Installed, with {len(libraries)} libraries", megabytes("halfhalt", *libraries)),
        Row("Of that: halfhalt itself", megabytes("halfhalt")),
        Row(f"Of that: the libraries that a connected agent loads ({', '.join(used)})", megabytes(*used)),
    ]


def measure(effort: Effort) -> list[Row]:
    with running_broker() as broker:
        statements = ("import halfhalt", f"import halfhalt; halfhalt.connect({broker.url!r})", "import nats, msgspec")
        (ours,), (connected,), (theirs,) = effort.interleave(11, *(partial(timed, one) for one in statements))
        installed = sizes(statements[1])
    beside = f"importing nats-py and msgspec: {millis(theirs)}"
    return [
        Row("`import halfhalt`", millis(ours), beside, ours / theirs, "1.5 or less", ours / theirs <= 1.5),
        Row("The same with `connect()`, which imports nats-py", millis(connected), beside, connected / theirs),
        *installed,
    ]


if __name__ == "__main__":
    main(measure)
