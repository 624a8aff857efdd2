"""Under gevent and eventlet the host is unharmed, and still guarded."""

import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.broker import wait_until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.mark.parametrize("library", ["gevent", "eventlet"])
@pytest.mark.parametrize(
    ("transport", "patched"),
    [("connect", "first"), ("connect", "after-import"), ("connect", "after-connect"), ("local", "first")],
)
def test_a_patched_script(launch, library, transport, patched):
    assert launch("green.py", library, transport, patched).wait(60) == 0, launch.printed()


@pytest.mark.parametrize("flags", [[], ["--preload"]], ids=str)
def test_gunicorns_gevent_workers(launch, flags):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        fd, port = listener.fileno(), listener.getsockname()[1]
        launch("-m", "gunicorn", "-k", "gevent", "-w", 2, *flags, "--bind", f"fd://{fd}", "web:app", pass_fds=[fd])

        def ask(words):
            with DIRECT.open(f"http://127.0.0.1:{port}/?{words}", timeout=90) as response:
                return response.read().decode()

        assert list(pool.map(ask, ["horses", "missing"] * 2)) == ["found horses", "cancelled"] * 2


@pytest.mark.parametrize("pool", ["gevent", "eventlet", "prefork", "threads"])
def test_celerys_workers(launch, tmp_path, pool):
    launch("-m", "celery", "-A", "jobs", "worker", "-P", pool, "-c", 2, "--without-mingle", "--without-gossip")
    assert launch("-c", "from jobs import job; job.delay('missing'); job.delay('horses')").wait(90) == 0

    for words, expected in (("horses", "found horses"), ("missing", "cancelled")):
        result = tmp_path / words
        assert wait_until(lambda result=result: result.exists() and result.read_text(), timeout=90) == expected
