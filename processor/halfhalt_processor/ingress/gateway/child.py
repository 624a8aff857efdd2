"""Runs a command as if we were not there: in our process group, with our terminal and files, and each signal once."""

import asyncio
import contextlib
import os
import resource
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from typing import NoReturn

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_GRACE = 10.0


class _Witness:
    """An idle process in our group. A signal that has reached it too, as Ctrl-C does, was for the whole group."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", "ulimit -c 0; PATH=/bin:/usr/bin; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
        )

    def dismiss(self) -> int:
        """Returns the signal that had ended it, or 0."""
        self._process.send_signal(signal.SIGCONT)
        self._process.communicate()
        return max(-self._process.returncode, 0)


class Child:
    def __init__(self) -> None:
        self._pid: int | None = None
        self.was_ended = False
        """By us."""

    async def run(self, command: list[str], environment: Mapping[str, str]) -> int:
        """Returns its exit status, or minus the signal that ended it. Raises OSError."""
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[int] = loop.create_future()
        with self._passing_signals(loop):
            process = subprocess.Popen(command, env=environment, close_fds=False)
            self._pid = process.pid
            threading.Thread(
                target=lambda: loop.call_soon_threadsafe(ended.set_result, _wait(process.pid)), daemon=True
            ).start()
            process.returncode = await ended
            self._pid = None
        return process.returncode

    def end(self) -> None:
        if not self.was_ended:
            self.was_ended = True
            self._send(signal.SIGTERM)
            asyncio.get_running_loop().call_later(_GRACE, self._send, signal.SIGKILL)

    def _send(self, number: int) -> None:
        if self._pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)

    @contextlib.contextmanager
    def _passing_signals(self, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        """The handlers stay, so that a second Ctrl-C does not break into our own last moments."""
        witness: _Witness | None = _Witness()
        for_the_group = set[int]()  # two signals that come together may be handled in either order

        def pass_on(number: int) -> None:
            nonlocal witness
            if earlier := witness:
                witness = _Witness()
                for_the_group.add(earlier.dismiss())
                if number not in for_the_group:
                    self._send(number)
                for_the_group.discard(number)

        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, and the command inherits that
                loop.add_signal_handler(number, pass_on, number)
        if _is_in_foreground():
            loop.add_signal_handler(signal.SIGTSTP, lambda: None)  # we stop when the command does
        try:
            yield
        finally:
            last, witness = witness, None
            if last:
                last.dismiss()


def _wait(pid: int) -> int:
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        if _is_in_foreground():  # the shell sees only us, and `fg` wakes the whole group
            os.kill(os.getpid(), signal.SIGSTOP)
    return os.waitstatus_to_exitcode(status)


def _is_in_foreground() -> bool:
    for descriptor in range(3):
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def exit_as(status: int) -> NoReturn:
    """A shell ends its loop at Ctrl-C only if the command has died of the signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to set
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    raise SystemExit(status if status >= 0 else 128 - status)
