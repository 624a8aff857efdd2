"""The files' own commands, variables and probes, run as plain processes. Only addresses and paths are changed."""

import json
import os
import re
import shutil
import subprocess
import urllib.parse
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp.test_utils import TestServer

import halfhalt
from tests.deploy.files import ROOT, from_compose, from_kubernetes, gateways, new_secrets, resource, services
from tests.support.broker import free_port, wait_until
from tests.support.gateway import Agent, stuck
from tests.support.model import Model
from tests.support.shipped import DEPLOY, ShippedServer, cli, get, loop_until_cancelled

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def start(request, tmp_path):
    """Starts a process, whose output goes to the file `output`."""

    def start(*command, **variables):
        with (tmp_path / "output").open("ab") as output:
            process = subprocess.Popen(command, env=os.environ | variables, stdout=output, stderr=output)
        request.addfinalizer(process.wait)
        request.addfinalizer(process.kill)
        return process

    return start


@pytest.mark.parametrize("given", ["", "a-token-of-my-own-choosing"])
def test_the_first_compose_file_starts_with_or_without_a_token(start, broker, tmp_path, given):
    processor, port = services(ROOT / "docker-compose.yml", HALFHALT_HTTP_TOKEN=given)["processor"], free_port()
    here = {"NATS_URL": broker.url, "HALFHALT_HTTP": f"127.0.0.1:{port}"}
    process = start(*processor["entrypoint"], *processor["command"], **processor["environment"] | here)
    wait_until(lambda: get(port, "/-/ready"), 60)
    printed = re.findall(r"its token is (\w+)", output := (tmp_path / "output").read_text())
    (token,) = printed or [given]
    assert get(port, "/metrics", token) and not get(port, "/metrics")
    assert not given or given not in output
    process.terminate()
    assert process.wait(30) == 0


@pytest.mark.parametrize("read", [from_compose, from_kubernetes])
def test_the_cluster_stops_a_loop_through_each_node(read, request, start, tmp_path):
    secrets = new_secrets()
    nodes, processor = read(secrets)
    routes = {f"{host}:6222": f"127.0.0.1:{free_port()}" for host in nodes}
    servers = []
    for host, node in nodes.items():
        variables = node.variables | {"CLUSTER_LISTEN": f'"{routes[f"{host}:6222"]}"'}
        variables["ROUTES"] = re.sub(r"[\w.-]+:6222", lambda route: routes[route[0]], variables["ROUTES"])
        del variables["STORE_DIR"]
        config = node.arguments[1].replace("/etc/halfhalt", str(DEPLOY / "nats"))
        servers.append(server := ShippedServer(tmp_path / host, config, **variables))
        request.addfinalizer(server.kill)
        server.start()
    for server, node in zip(servers, nodes.values(), strict=True):
        assert node.probes
        wait_until(lambda server=server, node=node: all(get(server.monitor, path) for path in node.probes), 90)

    (tmp_path / "policy.toml").write_text(resource("ConfigMap", "halfhalt-policy")["data"]["policy.toml"])
    port = free_port()
    here = {"NATS_URL": ",".join(server.url for server in servers), "HALFHALT_HTTP": f"127.0.0.1:{port}"}
    arguments = [argument.replace("/etc/halfhalt", str(tmp_path)) for argument in processor.arguments]
    start("halfhalt", *arguments, **processor.variables | here)
    wait_until(lambda: all(get(port, path) for path in processor.probes), 90)
    assert get(port, "/metrics", secrets["HALFHALT_HTTP_TOKEN"]) and not get(port, "/metrics")

    for number, server in enumerate(servers):
        halfhalt.connect(server.url.replace("://", f"://agent-default:{secrets['AGENT_DEFAULT_PASSWORD']}@"))
        loop_until_cancelled(id := f"looping-{number}")
        operator = server.url, "findings", "--user", "operator", "--password", secrets["OPERATOR_PASSWORD"]
        wait_until(lambda id=id, operator=operator: id in cli(*operator, "--json", "--timeout", "30s"))
        streams = json.loads(get(server.monitor, "/jsz"))["streams"]
        assert streams == 5, "each node has a copy of each stream"


@pytest.mark.parametrize("file", ["compose", "cluster", "kubernetes", "systemd"])
async def test_the_gateway_wraps_up_a_loop_for_each_provider(file, request, start, tmp_path):
    gateway, own_port, port = gateways(secrets := new_secrets())[file], free_port(), free_port()
    if "NATS_USER" in gateway.variables:
        server = ShippedServer(tmp_path / "nats", str(DEPLOY / "nats/server.conf"), **secrets)
        request.addfinalizer(server.kill)
        url, login = server.start().url, {"NATS_USER": "processor", "NATS_PASSWORD": secrets["PROCESSOR_PASSWORD"]}
    else:
        url, login = request.getfixturevalue("broker").url, {}
    start("halfhalt", "serve", "-s", url, "--http", f"127.0.0.1:{own_port}", **login)
    model = Model(stuck, delay=0.1)
    async with TestServer(model.app) as server, aiohttp.ClientSession() as http:
        upstreams, count = re.subn(
            r"https://[\w.]+", f"http://127.0.0.1:{server.port}", gateway.variables["HALFHALT_UPSTREAM"]
        )
        assert count == len(upstreams.split())
        here = {"NATS_URL": url, "HALFHALT_LISTEN": f"127.0.0.1:{port}", "HALFHALT_UPSTREAM": upstreams}
        process = start("halfhalt", *gateway.arguments, **gateway.variables | here)
        assert gateway.probes
        wait_until(lambda: get(own_port, "/-/ready") and all(get(port, path) for path in gateway.probes), 90)
        for name, api in (("openai", "chat"), ("anthropic", "messages")):
            rig = SimpleNamespace(url=f"http://127.0.0.1:{port}/{name}", http=http, model=model)
            assert await Agent(rig, api).work() == "answered"
    assert {one.path for one in model.requests} == {"/v1/chat/completions", "/v1/messages"}
    process.terminate()
    assert process.wait(30) == 0


def test_prometheus_scrapes_a_processor_and_finds_every_series_that_a_rule_needs(start, broker, tmp_path):
    """A counter that appears only with its first rise would hide that rise from `increase`."""
    token, port, own_port = new_secrets()["HALFHALT_HTTP_TOKEN"], free_port(), free_port()
    start("halfhalt", "serve", "-s", broker.url, "--http", f"127.0.0.1:{port}", HALFHALT_HTTP_TOKEN=token)
    wait_until(lambda: get(port, "/-/ready"), 60)
    config = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus") / "prometheus.yml"
    text = re.sub(r"targets: .*", f'targets: ["127.0.0.1:{port}"]', config.read_text())
    config.write_text(text.replace("interval: 15s", "interval: 2s"))
    config.with_name("halfhalt-token").write_text(f"{token}\n")
    places = f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}"
    start("prometheus", *places, f"--web.listen-address=127.0.0.1:{own_port}")

    def query(expression):
        reply = get(own_port, f"/api/v1/query?query={urllib.parse.quote(expression)}")
        return reply and json.loads(reply)["data"]["result"]

    wait_until(
        lambda: query('up{job="halfhalt"} == 1 and sum by (job, instance) (halfhalt_partitions_owned) == 17'), 90
    )
    selectors = re.findall(r"halfhalt_\w+(?:\{[^}]*\})?", config.with_name("alerts.yml").read_text())
    assert len(selectors) > 10
    for selector in selectors:
        assert len(query(selector)) == selector.count("|") + 1, selector
