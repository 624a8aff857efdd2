import gzip
import json
import os
import pty
import subprocess
import sys

import pytest

from halfhalt_processor.replay import formats, source
from tests.replay.samples import LOOP, WORK, run

GOOD, BAD = run(WORK, "good", outcome="Success"), run(LOOP, "bad")
TEXT = f"{json.dumps(GOOD)}\n{json.dumps(BAD)}\n"


def rows(result):
    assert result.exit_code == 0, result.stderr
    return [(row["id"], row["calls"], len(row["commands"])) for row in map(json.loads, result.stdout.splitlines())]


def test_json_has_the_documented_fields(halfhalt, write):
    good, bad = map(json.loads, halfhalt("replay", "--json", write(GOOD, BAD)).stdout.splitlines())
    assert (good["id"], good["calls"], good["findings"], good["commands"]) == ("good", 4, [], [])
    assert [command["action"] for command in bad["commands"]] == ["nudge", "block", "wrap_up"]
    assert [(f["call"], f["detector"]) for f in bad["findings"]] == [(c["call"], "loop") for c in bad["commands"]]
    assert bad["saved"]["calls"] == 19 - bad["commands"][-1]["call"]


def test_the_report_says_where_why_and_what_it_saves(halfhalt, write):
    policy = write(b"loop.thresholds = [2, 4, 6]", name="policy.toml")
    result = halfhalt("replay", write(GOOD, BAD), "--policy", policy)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[0].startswith("bad (") and lines[0].endswith("runs.jsonl:2, 20 calls)")
    assert lines[3].startswith("call 7 wrap_up") and "`lookup`" in lines[3]
    assert {"The stop would have saved 13 of 20 calls (65%).", "left alone 1 1", "stopped 1 0"} <= set(lines)
    assert result.stderr == ""


def test_an_agents_text_cannot_drive_the_terminal(halfhalt, write):
    evil = "\x1b[2J\u202e[bold]\ud800"
    result = halfhalt("replay", write(run([(evil, {evil: evil}, evil)] * 20, evil, agent=evil)), "--expect", "quiet")
    assert "wrap_up" in result.stdout and "[bold]" in result.stdout
    assert not {"\x1b", "\u202e"} & set(result.output)


@pytest.mark.parametrize(
    ("expect", "runs", "status"),
    [("quiet", [GOOD], 0), ("quiet", [GOOD, BAD], 1), ("no-cancel", [run(LOOP[:5])], 0), ("caught", [BAD, GOOD], 1)],
)
def test_expect(halfhalt, write, expect, runs, status):
    result = halfhalt("replay", write(*runs), "--expect", expect)
    assert (result.exit_code, f"expected {expect}, but 1 run" in result.stderr) == (status, bool(status))


def test_namespace_and_agent_choose_the_rules(halfhalt, write):
    policy = write(b'[[rule]]\nnamespace = "n"\nagent = "a"\nmode = "nudge"', name="policy.toml")
    command = ("replay", "--json", write(BAD), "--policy", policy, "--namespace", "n")
    assert rows(halfhalt(*command)) == [("bad", 20, 3)]
    assert rows(halfhalt(*command, "--agent", "a")) == [("bad", 20, 1)]


SAVED = {
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "crlf and blank lines": ("\n" + TEXT.replace("\n", "\r\n  \r\n")).encode(),
    "no final newline": TEXT.rstrip().encode(),
    "joined with marks": b"".join(f"{line}\n".encode("utf-8-sig") for line in TEXT.splitlines()),
    "gzip": gzip.compress(TEXT.encode("utf-16")),
    "an indented array": json.dumps([GOOD, BAD], indent=2).encode(),
    "indented, in a row": (json.dumps(GOOD, indent=1) + json.dumps(BAD, indent=1)).encode(),
    "bytes that are not text": TEXT.encode().replace(b"No such", b"No \xff such"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(halfhalt, write, name):
    expected = [("good", 4, 0), ("bad", 20, 3)]
    assert rows(halfhalt("replay", "--json", write(SAVED[name]))) == expected
    assert rows(halfhalt("replay", "--json", "-", input=SAVED[name])) == expected


def test_a_folder_may_hold_other_files(halfhalt, write, tmp_path):
    write(gzip.compress(TEXT.encode()), name="a/deep/runs.JSONL.gz")
    write({"theme": "dark"}, name="a/settings.json")
    write(b"notes", name="a/notes.txt")
    result = halfhalt("replay", "--json", str(tmp_path / "a"))
    assert len(rows(result)) == 2
    assert result.stderr.endswith("settings.json:1: not a format that replay knows; left out\n")


def test_a_last_line_that_is_cut_anywhere_is_a_warning(write):
    last = json.dumps({"id": "é\n", "calls": [{"tool": "t", "t": -1.5e-9, "error": False, "args": [None]}]})
    for size in range(1, len(last)):
        warnings = []
        runs = formats.read(source.Source(write(f"{json.dumps(GOOD)}\n{last[:size]}".encode()), warnings.append))
        assert [run.id for run in runs] == ["good"]
        assert [warning.partition("runs.jsonl")[2] for warning in warnings] == [
            ":2: the last line is cut short, and was left out"
        ]


BROKEN = {
    "cut in the middle": (f"{TEXT}{TEXT[:50]}\n{TEXT}", ":3: not valid JSON"),
    "cut first line": (f"{TEXT[:50]}\n{TEXT}", ":1: not valid JSON"),
    "junk at the end": (f"{TEXT}Done in 3 s\n", ":3: not valid JSON"),
    "indented": ('{\n "calls": [\n  oops\n]}', ":3: not valid JSON: expecting value at column 3"),
    "wrong type": (
        TEXT + '{"calls": [{"tool": 3}]}',
        ":3: not a run: Expected `str | null`, got `int` - at `$.calls[0].tool`",
    ),
    "foreign first line": (f'{{"a": 1}}\n{TEXT}', ":1: not a run"),
    "later version": ('{"v": 2, "calls": []}', ":1: not a run"),
    "nameless call": ('[{"role": "assistant", "tool_calls": [{}]}]', ":1: a tool call in step 1 has no name"),
    "unknown": ('{"a": 1}', ":1: not a format that replay knows. Replay reads runs"),
    "empty": ("", ": the file is empty"),
    "deep": (TEXT + "[" * 50_000, ":3: the JSON is nested too deeply"),
    "long line": (TEXT + json.dumps("x" * 2**20), ":3: one JSON value may have 1 MiB"),
    "long document": ("[\n" + "1,\n" * 2**19, ":1: one JSON value may have 1 MiB"),
    "cut gzip": (gzip.compress(TEXT.encode())[:-20], "the gzip data is damaged or cut short"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_bad_input_is_an_error_with_file_and_line(halfhalt, write, monkeypatch, name):
    monkeypatch.setattr(source, "MAX_VALUE_CHARS", 2**20)
    data, message = BROKEN[name]
    result = halfhalt("replay", "--json", write(data if isinstance(data, bytes) else data.encode()))
    assert result.exit_code == 1
    assert "runs.jsonl" in result.stderr and message in result.stderr


def test_misnamed_content_is_pointed_out(halfhalt, write):
    result = halfhalt("replay", write({"calls": [{"tool": "t", "arguments": {}, "result": ""}]}))
    assert "runs.jsonl:1: a call's `arguments` is not read" in result.stderr


def test_verdicts_come_while_input_is_open_and_progress_goes_to_the_terminal():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "halfhalt_processor", "replay", "--json", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": terminal}
    process = subprocess.Popen(command, **pipes, env={**os.environ, "TERM": "xterm"})
    try:
        process.stdin.write(TEXT.encode())
        process.stdin.flush()
        assert [json.loads(process.stdout.readline())["id"] for _ in range(2)] == ["good", "bad"]
        shown = b""
        while b"2 runs" not in shown:
            shown += os.read(screen, 4096)
    finally:
        process.kill()
        process.communicate()
        os.close(screen)
        os.close(terminal)
