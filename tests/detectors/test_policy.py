import contextlib
import json
import re
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from halfhalt._transports.policy_file import load_policy
from halfhalt_detectors import Duration, Settings
from halfhalt_detectors.fleetwide.settings import FLEET_SECTIONS
from halfhalt_detectors.policy import MAX_POLICY_BYTES, Policy, PolicyError
from halfhalt_detectors.policy.registry import BUILT_IN, RESERVED
from halfhalt_detectors.policy.values import fields
from halfhalt_processor.cli import main
from halfhalt_processor.policy_lint import lint

EXAMPLE = Path(__file__).parents[2] / "examples" / "policy.toml"


def settings(text, namespace="default", agent="a", tool=None, **options):
    return Policy(text, **options).resolve(namespace, agent, tool).settings


def test_later_rules_override_earlier_ones_key_by_key():
    text = """
        stall.report_after = "1m"
        [[rule]]
        namespace = "team-*"
        stall = { report_after = "2m", interrupt_after = "1h" }
        [[rule]]
        agent = ["builder", "tester"]
        tool = "make"
        stall.report_after = "3m"
    """
    assert settings(text)["stall"].report_after == 60
    assert settings(text, "team-a", "builder")["stall"].report_after == 120
    both = settings(text, "team-a", "tester", "make")["stall"]
    assert (both.report_after, both.interrupt_after) == (180, 3600)
    assert settings(text, "team-a", "Tester", "make")["stall"].report_after == 120


def test_modes_by_namespace_agent_and_detector():
    text = 'mode = "nudge"\nstall.mode = "observe"\n[[rule]]\nagent = "b"\nmode = "enforce"\nloop.mode = "observe"'
    assert [settings(text)[name].mode for name in ("loop", "stall")] == ["nudge", "observe"]
    assert [settings(text, agent="b")[name].mode for name in ("loop", "stall")] == ["observe", "enforce"]
    assert {section.mode for section in settings(text, agent="b", observe=True).values()} == {"observe"}


def test_letter_case_of_keys_and_words_is_free():
    shouted = Policy('MODE = " Nudge"\n[Loop]\nLadder = ["NUDGE", "Pause"]\n[[RULE]]\nTool = "Get"\nKind = "Poll"')
    plain = Policy('mode = "nudge"\n[loop]\nladder = ["nudge", "pause"]\n[[rule]]\ntool = "Get"\nkind = "poll"')
    assert shouted.resolve("n", "a", "Get") == plain.resolve("n", "a", "Get")
    assert shouted.resolve("n", "a", "Get").kind == "poll"


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(90, 90), ("250ms", 0.25), ("1h30m", 5400), ("5 Min", 300), ("2 hours", 7200), ("1.5", 1.5)],
)
def test_durations(written, seconds):
    assert Duration.parse(written) == seconds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[loop]\nthreshold = 4", "unknown key `loop.threshold`; did you mean `loop.thresholds`?"),
        ("[retry-storm]", "did you mean `retry_storm`?"),
        ("max_steps = 5", "did you mean `budget.steps`?"),
        ('[stall]\nlost_after = "1m"', "`stall.lost_after`; it belongs at the top of the file"),
        ('agent = "a"', "it belongs in a [[rule]]"),
        ('ladder = ["nudge"]', "as in `loop.ladder`"),
        ("[weather]", "the keys here are version, mode"),
        ('mode = "enforse"', '`mode` cannot be "enforse"; did you mean "enforce"?'),
        ('mode = "off"', '`mode` must be one of "enforce", "nudge", "observe", not "off"'),
        ('[[rule]]\n[[rule]]\nloop.ladder = ["cancle"]', 'rule 2: `loop.ladder` cannot be "cancle"; did you mean'),
        ('loop.ladder = "nudge, cancel"', 'did you mean ["nudge", "cancel"]?'),
        ("loop.ladder = []", "`loop.ladder` must not be empty"),
        ('loop.enabled = "no"', "did you mean false?"),
        ('budget.steps = "50"', "did you mean 50?"),
        ("budget.steps = -1", "`budget.steps` must be a whole number of at least 0, not -1"),
        ("budget.cost = nan", "`budget.cost` must be a finite number"),
        (f"max_cancels_per_minute = {10**30}", "at most 15 digits"),
        ('stall.report_after = "soon"', '`stall.report_after` must be a duration above zero, such as "30s"'),
        ("stall.report_after = 0", "a duration above zero"),
        ("stall.report_after = 5m", "go in plain quotes"),
        ('mode = "nudge"\n[loop', "not valid TOML"),
        ('[rule]\nagent = "a"', "double brackets"),
        ("loop = false", "`loop.enabled = false`"),
        ('mode = "nudge"\nMode = "observe"', "spell it one way"),
        ("version = 2", "`version` must be 1"),
        ("[[rule]]\nloop.thresholds = [1]", "rule 1: `loop`: `thresholds` has 1 values"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("#" * (MAX_POLICY_BYTES + 1), "may have 256 KiB", id="large"),
    ],
)
def test_an_error_names_the_key_and_the_fix(text, message):
    with pytest.raises(PolicyError, match=re.escape(message)):
        Policy(text)


CLASH = '[[rule]]\nagent = "a"\nloop.ladder = ["cancel"]\n[[rule]]\ntool = "t"\nloop.thresholds = [1, 2, 3]'


def test_rules_that_clash_only_together_make_the_detector_observe():
    both = settings(CLASH, tool="t")
    assert (both["loop"].mode, both["stall"].mode) == ("observe", "enforce")
    assert settings(CLASH, tool="other")["loop"].mode == "enforce"


_KEYS = sorted({*RESERVED, *(f"{d.name}.{key}" for d in BUILT_IN for key in d.settings.__struct_fields__), "loop"})
_SCALARS = st.sampled_from([0, 1, -1, 2.5, 1e300, True, "", "a", "*", "[", "5m", "Nudge", "cancel", "poll"])
_LINES = st.just("[[rule]]") | st.builds(
    lambda key, value: f"{key} = {json.dumps(value)}", st.sampled_from(_KEYS), _SCALARS | st.lists(_SCALARS, max_size=3)
)


@given(st.lists(_LINES, max_size=40))
def test_any_text_is_refused_clearly_or_works_for_every_name(lines):
    text = ""
    for line in lines:  # keeps the lines that are accepted, so that valid policies grow long
        with contextlib.suppress(PolicyError):
            text = Policy(f"{text}{line}\n").text
    policy = Policy(text)
    lint(policy)
    for tool in (None, "a", "["):
        resolved = policy.resolve("a", "a", tool).settings
        assert all(type(resolved[detector.name]) is detector.settings for detector in BUILT_IN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    text = '# für alle\nmode = "nudge"\n'
    (tmp_path / "p.toml").write_bytes(text.replace("\n", newline).encode(encoding))
    assert load_policy(tmp_path / "p.toml").text == text


@pytest.mark.parametrize(
    ("data", "message"), [(None, "cannot read it"), (b"\n# f\xfcr", "line 2 is not UTF-8"), (b"mod = 1", "unknown key")]
)
def test_a_files_errors_name_it(tmp_path, data, message):
    if data:
        (tmp_path / "p.toml").write_bytes(data)
    with pytest.raises(PolicyError, match=f"p.toml: {message}"):
        load_policy(tmp_path / "p.toml")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('[[rule]]\nagent = "a"\n[loop]\nenabled = false', "rule 1: it sets nothing"),
        ('[[rule]]\nkind = "poll"', "rule 1: `kind` has no `tool`"),
        ('[[rule]]\ntool = "t"\nbudget.steps = 3', "rule 1: `budget` is for whole runs"),
        ('budget.ladder = ["cancel", "nudge"]\n[[rule]]\nmode = "nudge"', "`budget.ladder` goes on after `cancel`"),
        (
            '[[rule]]\nagent = "ab"\nloop.mode = "nudge"\n[[rule]]\nagent = "a*"\nmode = "observe"',
            "rule 1 has no effect",
        ),
        (CLASH, "rules 1 and 2 together: `loop`"),
    ],
)
def test_lint_finds_what_was_not_meant(text, warning):
    [found] = lint(Policy(text))
    assert found.startswith(warning)


@pytest.mark.parametrize(
    "text",
    [
        '[[rule]]\nagent = "a*"\nmode = "observe"\n[[rule]]\nagent = "ab"\nmode = "nudge"',
        '[[rule]]\nagent = "a"\nmode = "observe"\n[[rule]]\ntool = "*"\nmode = "nudge"',
        CLASH.replace('tool = "t"', 'agent = "b"'),
    ],
)
def test_lint_passes_the_look_alikes(text):
    assert lint(Policy(text)) == []


def check(tmp_path, text, *options):
    (tmp_path / "p.toml").write_text(text)
    return CliRunner().invoke(main, ["check", str(tmp_path / "p.toml"), *options])


def test_check_exits_3_on_findings_and_1_without_a_file(tmp_path):
    assert check(tmp_path, "").exit_code == 0
    wrong = check(tmp_path, '"\\u001b[2Jmod" = 1')
    assert (wrong.exit_code, "p.toml: error: unknown key" in wrong.stderr, "\x1b" in wrong.stderr) == (3, True, False)
    doubtful = check(tmp_path, CLASH, "--json")
    assert (doubtful.exit_code, len(json.loads(doubtful.stdout)["warnings"])) == (3, 1)
    assert CliRunner().invoke(main, ["check", str(tmp_path / "none.toml")]).exit_code == 1


def test_check_prints_resolved_settings_that_are_a_policy_themselves(tmp_path):
    shown = check(
        tmp_path, EXAMPLE.read_text(), "--namespace", "staging-1", "--agent", "builder", "--tool", "run_tests"
    )
    assert shown.stdout.startswith("# Rules that apply: 1, 3\n")
    assert settings(shown.stdout) == settings(EXAMPLE.read_text(), "staging-1", "builder", "run_tests")


def test_version_1_of_the_policy_stays_readable():
    policy = load_policy(Path(__file__).parents[1] / "golden" / "policy-v1.toml")
    resolved = policy.resolve("team-a", "builder", "make")
    assert (policy.max_cancels_per_minute, resolved.kind, resolved.conflicts) == (5, "write", ())
    assert (resolved.settings["loop"].mode, resolved.settings["budget"].time) == ("enforce", 5400)


def test_the_example_states_the_defaults():
    example, default = load_policy(EXAMPLE), Policy()
    assert lint(example) == []
    assert example.merge(()).settings == default.merge(()).settings
    assert (example.lost_after, example.max_cancels_per_minute) == (default.lost_after, default.max_cancels_per_minute)

    common, *own = re.findall(r"(?:^#   \w+ = .*\n)+", example.text, re.MULTILINE)
    assert settings("[loop]\n" + (common + "".join(own)).replace("#", "")) == settings("")
    assert tomllib.loads(common.replace("#", "")).keys() == {*Settings.__struct_fields__} - {"ladder"}


@pytest.mark.parametrize("page", [EXAMPLE, EXAMPLE.parents[1] / "docs" / "policy.md"], ids=lambda page: page.name)
def test_every_setting_is_described(page):
    keys = {key for detector in BUILT_IN for key in fields(detector.settings)} | {*RESERVED}
    keys |= {key for section in FLEET_SECTIONS.values() for key in fields(section)}
    assert [key for key in keys if not re.search(rf"\b{key}\b", page.read_text())] == []
