"""`halfhalt run` and `halfhalt gateway` as a person types them. Every upstream is on loopback."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from halfhalt_processor.cli import main
from halfhalt_processor.cli.gateway import gateway
from halfhalt_processor.ingress.gateway.launch import Launch, agent_name
from halfhalt_processor.ingress.gateway.upstream import Upstream

ROOT = Path(__file__).parents[3]
HERE = {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}
GATEWAY = "http://127.0.0.1:7"


def start(*command):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=HERE | path, cwd=ROOT, text=True, start_new_session=True, **pipes)


def test_the_readmes_first_example():
    command = re.search(r"^python examples/run/model\.py .*", (ROOT / "README.md").read_text(), re.MULTILINE)[0]
    out, err = (process := start(*shlex.split(command))).communicate()
    assert process.returncode == 124, err
    assert out.splitlines()[-1].startswith("I could not find the Q3 report.")
    for line in err.splitlines():
        assert line in (ROOT / "README.md").read_text()


def test_the_command_has_its_input_output_and_status_and_an_unguarded_one_is_pointed_out():
    process = start("halfhalt", "run", "sh", "-c", 'cat; echo " $OPENAI_BASE_URL"; exit 3')
    out, err = process.communicate("typed")
    assert process.returncode == 3
    assert re.fullmatch(r"typed http://127\.0\.0\.1:\d\d+/openai/v1\n", out)
    assert "nothing was guarded" in err


@pytest.mark.parametrize("together", [False, True])
def test_each_signal_reaches_the_command_once(together):
    script = "trap 'echo int' INT; trap 'echo usr' USR1; echo up; while :; do sleep 0.02; done"
    process = start("halfhalt", "run", "--", "sh", "-c", script)
    try:
        assert process.stdout.readline() == "up\n"
        if together:  # signals that wait are handled in another order than they were sent in
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
        os.killpg(process.pid, signal.SIGINT)  # as Ctrl-C does
        assert process.stdout.readline() == "int\n"
        process.send_signal(signal.SIGUSR1)
        process.send_signal(signal.SIGCONT)
        assert process.stdout.readline() == "usr\n"
    finally:
        process.terminate()
    assert process.communicate()[0] == ""
    assert process.returncode == -signal.SIGTERM


def test_the_gateway_listens_on_loopback_unless_a_host_is_given():
    for given in ([], ["--listen", "9000"], ["--listen", ":9000"]):
        with gateway.make_context("gateway", ["--upstream", "http://127.0.0.1:9", *given]) as context:
            assert context.params["listen"][0] == "127.0.0.1"


@pytest.mark.parametrize(("given", "seconds"), [("10m", 600), ("Off", 0), ("0", 0)])
def test_the_timeout_of_streams_can_be_turned_off(given, seconds):
    with gateway.make_context("gateway", ["--upstream", "http://127.0.0.1:9", "--stream-timeout", given]) as context:
        assert context.params["stream_timeout"] == seconds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --upstream http://127.0.0.1:9 true", "name the variable"),
        ("run --policy missing.toml true", "missing.toml"),
        ("run --observe -s nats://127.0.0.1:9 true", "the daemon's policy decides"),
        ("gateway", "--upstream"),
        ("gateway --upstream 127.0.0.1:9", "scheme and host"),
        ("gateway --upstream http://127.0.0.1:9 --upstream http://127.0.0.1:7", "a name of its own"),
    ],
)
def test_a_mistake_is_named(arguments, message, monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    result = CliRunner().invoke(main, arguments.split(), env=HERE, catch_exceptions=False)
    assert result.exit_code and message in result.output


@pytest.mark.parametrize(
    ("command", "name"),
    [("python -u a/my_agent.py", "my_agent"), ("uv run python -m crew.main", "crew.main"), ("codex exec x", "codex")],
)
def test_runs_are_named_after_the_script(command, name):
    assert agent_name(command.split()) == name


def test_further_variables_are_pointed_at_the_gateway_and_past_a_proxy():
    given = HERE | {"OPENAI_API_BASE": "http://127.0.0.1:8/v1", "https_proxy": "http://127.0.0.1:6", "NO_PROXY": "a"}
    launch = Launch(["agent"], given, {"LLM_URL": Upstream("http://127.0.0.1:5/api")})
    variables = launch.environment(GATEWAY)
    for name, target in [("OPENAI_API_BASE", "8/v1/x"), ("ANTHROPIC_BASE_URL", "9/x"), ("LLM_URL", "5/api/x")]:
        assert (
            str(launch.upstreams.find(f"{variables[name].removeprefix(GATEWAY)}/x")[1]) == f"http://127.0.0.1:{target}"
        )
    assert variables["no_proxy"] == "a,127.0.0.1"


def test_codex_is_pointed_by_its_own_setting(tmp_path):
    (tmp_path / "config.toml").write_text('\ufeff[model_providers.own]\r\nbase_url = "http://127.0.0.1:8/v1"\r\n')
    launch = Launch(["codex", "-c", "model_provider=own", "exec"], HERE | {"CODEX_HOME": str(tmp_path)}, {})
    assert launch.command(GATEWAY)[1:3] == ["-c", f'model_providers.own.base_url="{GATEWAY}/codex/v1"']
    assert str(launch.upstreams.find("/codex/v1/responses")[1]) == "http://127.0.0.1:8/v1/responses"
