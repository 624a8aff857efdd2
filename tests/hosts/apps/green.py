"""A patched host: green.py LIBRARY connect|local first|after-import|after-connect. It checks itself."""

import _thread
import importlib
import sys

name, transport, patched = sys.argv[1:]
thread_id, library = _thread.get_ident, importlib.import_module(name)


def patch(when):
    if when == patched:
        importlib.import_module("gevent.monkey").patch_all() if name == "gevent" else library.monkey_patch()


def main():
    patch("first")
    import asyncio
    import logging
    import os
    import time

    import halfhalt.testing

    patch("after-import")
    getattr(halfhalt, transport)(heartbeat=0.1)
    patch("after-connect")
    import subprocess

    from work import research

    threads = {"hook": set(), "log": set(), "callback": set()}
    halfhalt.on(halfhalt.Finding, lambda finding: threads["hook"].add(thread_id()))
    logging.getLogger("halfhalt").addFilter(lambda record: threads["log"].add(thread_id()))

    def compute(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            pass

    time.sleep(0.1)
    assert asyncio.run(asyncio.sleep(0, "slept")) == "slept"
    assert research("horses") == "found horses"
    assert research("missing") == "cancelled"
    assert research("missing", rest=compute) == "cancelled", "a host that never yields is guarded too"

    with halfhalt.execution("paused") as run:
        run.pause()
        library.spawn(lambda: time.sleep(0.1) or run.resume())
        assert run.call("t", lambda: "done") == "done", "other greenlets run while one waits at a gate"

    with halfhalt.execution("hung") as run:
        try:
            with run.tool_call("shell", deadline=0.2) as call:
                child = subprocess.Popen(["sleep", "100"])
                call.on_cancel(lambda: threads["callback"].add(thread_id()) or child.kill())
                child.wait()
            raise AssertionError("the call was not interrupted")
        except halfhalt.ToolInterrupted:
            pass
    assert threads["hook"] == threads["callback"] == {thread_id()} >= threads["log"], threads

    if not (pid := os.fork()):
        os._exit(research("missing") != "cancelled")
    assert os.waitpid(pid, 0)[1] == 0
    assert research("missing") == "cancelled", "the child has left the parent's connection alone"
    assert halfhalt.flush(30)
    if name == "gevent":
        assert library.wait(timeout=30), "nothing of ours keeps the hub busy"


main()
