"""Every shell command in the manual is run, or is listed in plan.py with the reason why not."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs import plan
from tests.docs.pages import PAGES, ROOT, blocks, commands, is_whole
from tests.replay import samples
from tests.support.broker import NATS_SERVER

APART = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# The outer bash stays as process 1, and collects the processes whose parents have gone.
ON_LOOPBACK = ["bash", "-c", 'ip link set lo up &&  "$@"; exit $?', "bash"]


def shell_blocks(page):
    return [block for language, block in blocks(page) if language == "sh"]


def has_code(page):
    return any(language == "sh" or (language == "python" and is_whole(block)) for language, block in blocks(page))


def write_lines(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(value) + "\n" for value in values))


@pytest.fixture
def home(tmp_path):
    """A reader's home, with a checkout and the files that the examples name."""
    work = tmp_path / "halfhalt"
    for folder in ("examples", "deploy", "scripts"):
        shutil.copytree(ROOT / folder, work / folder)
    shutil.copy(ROOT / "Makefile", work)
    shutil.copy(ROOT / "examples/run/agent.py", work / "my_agent.py")
    (work / "policy.toml").write_text('[[rule]]\ntool = "job_status"\nkind = "poll"\n')
    write_lines(work / "runs/runs.jsonl", [samples.run(samples.LOOP), samples.run(samples.WORK)])
    write_lines(work / "good-runs/runs.jsonl", [samples.run(samples.WORK, id=f"good-{n}") for n in range(200)])
    write_lines(tmp_path / ".claude/projects/shop/session.jsonl", samples.claude_code(samples.LOOP))
    return tmp_path


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", filter(has_code, PAGES))
def test_a_reader_can_follow_the_page(page, home):
    folders = [Path(sys.executable).parent, Path(NATS_SERVER).parent, ROOT / ".tools/bin", "/usr/sbin", os.defpath]
    environment = {
        "HOME": str(home),
        "PATH": os.pathsep.join(map(str, folders)),
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(ROOT),
        "OPERATOR_PASSWORD": "for-the-examples",
    }
    with_a_scripted_model = [sys.executable, ROOT / "examples/run/model.py"]
    command = [*APART, *ON_LOOPBACK, *with_a_scripted_model, sys.executable, "-m", "tests.docs.reader", page]
    assert subprocess.run(command, cwd=home / "halfhalt", env=environment).returncode == 0


def test_every_command_is_run_or_listed_and_nothing_listed_is_gone():
    unknown, used = [], set()
    for page in PAGES:
        for block in shell_blocks(page):
            if text := plan.skips_block(block):
                used.add(text)
                continue
            for command in commands(block):
                used.add(listed := plan.find(plan.NOT_RUN, command))
                if not (listed or plan.find(plan.RUN, command)):
                    unknown.append(f"{page}: {command}")
    assert unknown == [], "add each of these to RUN or NOT_RUN in tests/docs/plan.py"
    assert {*plan.NOT_RUN, *plan.BLOCKS_NOT_RUN} - used == set()


def test_a_command_that_is_not_listed_is_not_run():
    assert not plan.find(plan.RUN, "sudo apt-get install halfhalt")
    assert plan.find(plan.RUN, 'NATS_USER=operator TEXT="a b" halfhalt status')


def test_a_loop_and_a_continued_line_are_one_command_each():
    block = "for n in 1 2; do\n    echo $n\ndone\n\n# a comment\nhalfhalt ps \\\n    --troubled\n"
    assert commands(block) == ["for n in 1 2; do\n    echo $n\ndone", "halfhalt ps \\\n    --troubled"]
