"""Nothing is enforced by accident, and no mode changes without a warning."""

import pytest
from structlog.testing import capture_logs

from halfhalt._transports.policy_file import load_policy
from halfhalt_detectors.policy import Policy
from halfhalt_processor.daemon import Daemon, Settings
from halfhalt_processor.policy_change import mode_changes
from tests.processor.wire import count

OBSERVE = 'mode = "observe"\n'
BILLING = '[[rule]]\nagent = "billing-*"\nmode = "observe"\n'
PROD = '[[rule]]\nnamespace = "prod"\nmode = "enforce"\n'


def warned(logs):
    return [line["changes"] for line in logs if (line["event"], line["log_level"]) == ("mode changed", "warning")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["", " \r\n\t\n", '# mode = "observe"\n', 'mode = "obs', "\0" * 20])
def test_an_emptied_or_cut_file_changes_nothing(tmp_path, text, encoding):
    (path := tmp_path / "policy.toml").write_text(text, encoding)
    daemon = Daemon(Settings(), Policy(OBSERVE))
    daemon.reload(lambda: load_policy(path))
    assert (daemon.policy.text, count(daemon, "config_last_reload_successful")) == (OBSERVE, 0)


def test_each_change_of_mode_is_a_warning_however_soon_it_comes():
    daemon = Daemon(Settings(), Policy())
    with capture_logs() as logs:
        for text in ("", OBSERVE, OBSERVE, "version = 1", OBSERVE):
            daemon.reload(lambda text=text: Policy(text))
            assert daemon.policy.text == text
    there, back = "all detectors: enforce -> observe", "all detectors: observe -> enforce"
    assert warned(logs) == [there, back, there]


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        (OBSERVE, OBSERVE + '[loop]\nmode = "nudge"', ["loop: observe -> nudge"]),
        ("[breaker]\nenabled = false", "", ["breaker: off -> enforce"]),
        (PROD + BILLING, PROD, ["mode for agent billing-*: observe -> unset"]),
        ("", '[[rule]]\ntool = "x"\nloop.mode = "observe"', ["loop.mode for tool x: unset -> observe"]),
        (PROD + BILLING, BILLING + PROD, ["rules that set a mode are in another order"]),
        (BILLING, 'mode = "enforce"\nlost_after = "2m"\n[[rule]]\ntool = "x"\nkind = "read"\n' + BILLING, []),
    ],
)
def test_the_changes_are_named(old, new, changes):
    assert mode_changes(Policy(old), Policy(new)) == changes
    assert mode_changes(Policy(old, observe=True), Policy(old + "\n", observe=True)) == []


async def test_a_restart_that_changes_the_mode_is_a_warning(settings):
    with capture_logs() as logs:
        for policy in (Policy(observe=True), Policy(OBSERVE), Policy()):
            async with Daemon(settings(), policy):
                pass
    assert warned(logs) == ["all detectors: observe -> enforce"]
