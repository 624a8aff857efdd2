"""ps, show, tail, findings, status and info."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from rich.cells import cell_len

import halfhalt
from halfhalt_processor.cli import main
from halfhalt_processor.cli.screen import Screen
from tests.processor.cli.rig import repeats, search, until_blocked
from tests.support.broker import wait_until

GOLDEN = Path(__file__).parents[2] / "golden/cli-v1.json"
HOSTILE = "[bold red]x[/]\x1b]0;title\x07\x1b[2J\x9b\r\n\u202e:smile:"


def test_ps_filters_and_puts_trouble_first(cli):
    repeats("support", "done", 1, labels={"region": "eu"})
    with (
        halfhalt.execution("support", id="calm", labels={"region": "us"}),
        halfhalt.execution("stubborn", id="stuck") as stuck,
    ):
        until_blocked(stuck)
        table = cli.until("ps", has="[block applied]").splitlines()
        cli.sees("done", status="completed")
        cli.sees("calm")
        assert table[0].startswith("ID") and re.match(r"stuck .* stubborn +running .* loop: `search`", table[1])
        assert "halfhalt show stuck" in cli("ps").stderr
        for filters, ids in {
            "": "stuck calm",
            "--since 1h": "stuck calm done",
            "--troubled": "stuck",
            "--agent sup* --since 1h": "calm done",
            "--label region=eu --since 1h": "done",
            "--label region": "calm",
            "--status Completed": "done",
            "--limit 1": "stuck",
            "--namespace other": "",
        }.items():
            assert cli("ps", "-q", *filters.split()).stdout.split() == ids.split(), filters
        assert cli("ps", "-n", "other").stderr.startswith("No open runs in the namespace other")


def test_show_finds_a_tree_by_any_id_and_explains_each_intervention(cli):
    with halfhalt.execution("lead", id="top", correlation_id="request", session_id="chat", prompt="Find it."):
        repeats("reader", "sibling", 1)
        with halfhalt.execution("stubborn", id="child") as child:
            until_blocked(child)
            shown = cli.until("show", "top", has="block search for 5m: applied")
            cli.until("commands", has="block")
            assert re.search(r"To lift the block: halfhalt release \w+-block", cli("show", "child").stderr)
    for part in (
        r"├ reader +sibling +completed",
        r"└ stubborn +child +running .* loop",
        r"prompt +Find it\.",
        r"┌ repeat +\d+ times",
        r'└ call +search {"query":"needle"} → Nothing\.',
        r"finding loop: `search`",
        r"repeat: score [\d.]+, threshold [\d.]+",
        r'evidence: search {"query":"needle"} \(\d+ times\)',
        r"command nudge: accepted after \S+ \[\w+-nudge\]",
    ):
        assert re.search(part, shown), part
    cli.sees("top", status="completed")
    for id in ("child", "request", "chat"):
        [tree] = cli.json("show", id)
        assert [lane["execution_id"] for lane in tree["executions"]] == ["top", "sibling", "child"]
    assert "Find it." not in cli("show", "child").stdout, "a descendant's id draws only its own timeline"
    assert "repeat  " not in cli("show", "top", "--unfold", "--all").stdout


def test_a_long_run_and_a_long_session_are_cut_unless_all_is_asked_for(cli):
    for number in range(3):
        repeats("chat", f"turn-{number}", 0, session_id="long")
    with halfhalt.execution("chat", id="turn-3", session_id="long") as run:
        for number in range(100):
            run.call(f"tool{number}", lambda number=number: f"{number} " * number)
            run.progress()
    cli.sees(*(f"turn-{number}" for number in range(4)), status="completed")
    short, whole = cli("show", "long"), cli("show", "long", "--all").stdout
    assert "3 of 4 trees" in short.stderr and "left out: 120 rows" in short.stdout
    assert [short.stdout.count(f"turn-{number}") for number in range(4)] == [1, 2, 2, 2], "all are listed"
    assert "tool30" not in short.stdout and "tool99" in short.stdout
    assert "turn-0" in whole and "tool30" in whole


def test_findings_include_what_observe_mode_would_have_done(cli):
    repeats("watched", "loop", 14)
    repeats("watched", "fine", 1)
    table = cli.until("findings", has="would cancel")
    assert re.findall(r"would \w+", table) == ["would nudge", "would block", "would cancel"]
    assert [case["commands"][0]["withheld"] for case in cli.json("findings", "loop")] == ["observe"] * 3
    assert cli("findings", "--action", "cancel", "-q").stdout == "loop\n"
    assert "would have sent 1 nudge, 1 block, 1 cancel" in cli("findings", "--summary").stdout
    assert "cancel: not sent (observe mode)" in cli("show", "loop").stdout
    cli.sees("fine", status="completed")
    for filters in ("fine", "--detector stall", "--agent other"):
        assert cli("findings", *filters.split()).stderr.startswith("No findings")


def test_tail_of_a_run_has_causes_before_effects_and_ends_with_it(cli):
    repeats("watched", "other", 12)
    with halfhalt.execution("stubborn", id="mine") as run:
        until_blocked(run)
        cli.until("findings", "mine", has="block applied")
    lines = cli("tail", "mine").stdout.splitlines()
    assert {line.split()[1] for line in lines} == {"mine"}
    kinds = list(dict.fromkeys(line.split()[3] for line in lines))
    assert kinds == ["start", "call", "result", "finding", "command", "receipt", "end"]


def test_status_shows_processors_emitters_and_an_open_breaker_which_release_closes(cli):
    class Unavailable(Exception):
        status_code = 503

    for number in range(8):
        with halfhalt.execution("buyer", max_wait=0) as run:
            for attempt in range(4):
                call = run.tool_call("pay", {"order": number, "try": attempt}, dependency="bank")
                with contextlib.suppress(Unavailable, halfhalt.Throttled), call:
                    raise Unavailable("503")
    with halfhalt.execution("idle", id="idle"):
        shown = cli.until("status", has="bank is open")
        assert re.search(r"alive .* all 17", shown) and re.search(r"bank .* open .* `bank` failed", shown)
        assert "no drops" in cli.until("status", has="DROPPED")
        [status] = cli.json("status")
        assert len({one["owner"] for one in status["partitions"]} - {None}) == len(status["emitters"]) == 1
        assert "the breaker on bank: done" in cli("release", "bank", "-f").stdout
        cli.until("status", has="Released by an operator")


def test_info_says_where_settings_came_from_and_shows_no_secret(cli):
    url = cli.url.replace("//", "//name:hunter2@")
    result = cli("info", "--timeout", "20s", "--json", NATS_URL=url, NATS_PASSWORD="hunter2")
    report = json.loads(result.stdout)
    sources = {one["option"]: one["source"] for one in report["settings"]}
    assert (sources["--server"], sources["--timeout"], sources["--password"]) == ("NATS_URL", "flag", "NATS_PASSWORD")
    assert "hunter2" not in result.output and len(report["streams"]) == 3
    assert re.search(r"HALFHALT_AUDIT .* 30d", cli("info").stdout)


@pytest.fixture
def hostile(cli):
    """A run in which every text is an attack on the terminal, or just long and wide."""
    id, wide = "-id\x1b[2J", "漢字" * 100
    with halfhalt.execution("watched", id="top", prompt=HOSTILE, labels={HOSTILE: wide}, session_id=HOSTILE) as top:
        for _ in range(5):
            top.call(HOSTILE, lambda **_: HOSTILE + wide, {HOSTILE: wide})
        with halfhalt.execution(HOSTILE + wide, id=id) as run, run.tool_call(HOSTILE, {}):
            cli.until("ps", has="-id")
            cli.until("findings", has="would nudge")
            asked = cli("throttle", "--rate", "99", "-r", HOSTILE, "--", id, typed="y\n")
            assert asked.output.replace("\n", "").isprintable()
            cli.until("commands", has="throttle")
            yield


VIEWS = ("ps", "show top", "show top --all", "findings", "findings --summary", "commands", "commands --since 1h")


def test_agents_text_stays_text_and_fits_narrow_terminals(cli, hostile, monkeypatch):
    for view in (*VIEWS, "ps -q", "ps --json", "show top --json", "export top"):
        output = cli(*view.split(), "--color", "always", TERM="xterm").output
        assert re.sub(r"\x1b\[[0-9;]+m|\n", "", output).isprintable(), view
        assert "[bold red]x[/]" in output or view in ("findings --summary", "ps -q"), view
    assert "\x1b[" in cli("ps", "--color", "always", TERM="xterm", NO_COLOR=None).stdout
    assert "\x1b[" not in cli("ps").output

    for width in (50, 80):
        monkeypatch.setattr(Screen, "width", width)
        for view in (*VIEWS, "status"):
            for line in cli(*view.split()).stdout.splitlines():
                assert cell_len(line) <= width, (view, line)


def test_json_keeps_every_field_that_it_has_had(cli):
    """Scripts rely on these. A field may be added; none may go."""
    with halfhalt.execution("stubborn", id="run") as run:
        until_blocked(run)
        cli.until("commands", has="block")
        wait_until(lambda: cli.json("status")[0]["emitters"])
        printed = {view: cli.json(*view.split()) for view in json.loads(GOLDEN.read_text()) if view != "tail run"}
        search(run)
    printed["tail run"] = cli.json("tail", "run")
    for view, fields in json.loads(GOLDEN.read_text()).items():
        assert set(fields.split()) - set(paths(printed[view])) == set(), view


def paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from paths(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield path + key
            yield from paths(item, f"{path}{key}.")


def test_every_help_has_an_example(cli):
    for name in main.list_commands(None):
        assert re.search(rf"Examples?:.*halfhalt\s+{name}", cli(name, "--help").stdout, re.DOTALL), name
