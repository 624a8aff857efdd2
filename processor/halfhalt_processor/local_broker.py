"""Finds nats-server on this machine and runs it on loopback."""

import asyncio
import fcntl
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

HOW_TO_INSTALL = "install it with `apt install nats-server` or `brew install nats-server`, or see https://docs.nats.io"
_HOST = "127.0.0.1"
_START_WITHIN = 60.0
_STOP_WITHIN = 5.0

# The shell becomes the server. Its child waits for our end of a pipe to close, which even kill -9 brings about,
# and then ends their process group and removes the scratch folder ($0).
_TETHERED = """
exec 3<&0
(read -r _ <&3; trap '' TERM; kill 0; sleep 1; rm -rf -- "$0") &
exec "$@" 3<&- </dev/null
"""


class BrokerError(Exception):
    """The local nats-server cannot run. The message names the cause and the fix."""


@dataclass(frozen=True)
class LocalBroker:
    url: str
    process: subprocess.Popen[bytes]


def find_nats_server() -> str | None:
    """Debian installs it in /usr/sbin, which is not on most users' PATH."""
    return shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin")


@asynccontextmanager
async def local_broker(port: int = 0, folder: Path | None = None) -> AsyncIterator[LocalBroker]:
    """Run nats-server with JetStream. Port 0 takes a free one; without a folder the state is thrown away."""
    binary = find_nats_server()
    if binary is None:
        raise BrokerError(f"nats-server is not on PATH or in /usr/sbin; {HOW_TO_INSTALL}")
    _check_port(port)
    with _locked(folder), tempfile.TemporaryDirectory(prefix="halfhalt-") as name:
        scratch = Path(name)
        arguments = ["-js", "-a", _HOST, "-p", str(port or -1), "-sd", str(folder or scratch), "--ports_file_dir", name]
        with open(scratch / "nats.log", "wb") as log:
            # In a session of its own, so that Ctrl-C reaches us first and the daemon can still save its state.
            process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHERED, name, binary, *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            yield LocalBroker(await _url(process, scratch), process)
        finally:
            _stop(process)


@contextmanager
def _locked(folder: Path | None) -> Iterator[None]:
    """nats-server takes no lock, and two servers on one folder would ruin it."""
    if folder is None:
        yield
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise BrokerError(f"cannot keep state in {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BrokerError(f"{folder} is in use by another `halfhalt dev`; stop that, or change --state") from None
        yield


def _check_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise BrokerError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0).lower()}. Choose another with --port, "
            "or, if NATS is already there, use it with `halfhalt serve`"
        ) from None


async def _url(process: subprocess.Popen[bytes], scratch: Path) -> str:
    deadline = time.monotonic() + _START_WITHIN
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return str(json.loads(next(scratch.glob("*.ports")).read_bytes())["nats"][0])
        except (StopIteration, ValueError):  # not written yet
            await asyncio.sleep(0.02)
    said = (scratch / "nats.log").read_text(errors="replace").strip().rpartition("\n")[2]
    raise BrokerError(f"nats-server did not start: {said or 'it said nothing'}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_WITHIN)
    except subprocess.TimeoutExpired:
        process.kill()
    process.communicate()
