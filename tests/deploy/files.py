"""What the compose files and the manifests would run, in a form that runs here."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.shipped import DEPLOY

ROOT = DEPLOY.parent


def run(*command, **variables):
    """With no variables but these. Returns all that it printed."""
    done = attempt(*command, **variables)
    assert done.returncode == 0, done.stdout
    return done.stdout


def attempt(*command, **variables):
    environment = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run(command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def new_secrets():
    return dict(line.split("=") for line in run(DEPLOY / "new-secrets").splitlines())


def compose_command(path):
    return "docker-compose", "--env-file", Path(__file__).with_name("empty.env"), "-f", path, "config"


def services(path, **variables):
    return yaml.safe_load(run(*compose_command(path), **variables).replace("$$", "$"))["services"]


def manifests():
    return [one for path in sorted(DEPLOY.glob("kubernetes/*.yaml")) for one in yaml.safe_load_all(path.read_text())]


def resource(kind, name):
    (found,) = (one for one in manifests() if (one["kind"], one["metadata"]["name"]) == (kind, name))
    return found


@dataclass
class Container:
    arguments: list[str]
    variables: dict[str, str]
    probes: list[str]
    """The paths that are asked for over HTTP."""


def from_compose(secrets):
    """The nodes by their host names, and a processor."""
    containers = {
        name: Container(one["command"], one["environment"], _paths(one["healthcheck"]))
        for name, one in services(DEPLOY / "compose.cluster.yml", **secrets).items()
    }
    return {name: one for name, one in containers.items() if name.startswith("nats")}, containers["processor-0"]


def from_kubernetes(secrets):
    nodes = resource("StatefulSet", "nats")
    pods = [f"nats-{number}" for number in range(nodes["spec"]["replicas"])]
    hosts = {f"{pod}.{nodes['spec']['serviceName']}": _container(nodes, pod, secrets) for pod in pods}
    return hosts, _container(resource("Deployment", "halfhalt"), "halfhalt-0", secrets)


def gateways(secrets):
    """By the file that each is from."""
    files = {"compose": ROOT / "docker-compose.yml", "cluster": DEPLOY / "compose.cluster.yml"}
    composed = {name: services(path, **secrets)["gateway"] for name, path in files.items()}
    lines = re.findall(r'^(\w+)="?(.*?)"?$', (DEPLOY / "systemd/gateway.env").read_text(), re.MULTILINE)
    command = re.search(r"ExecStart=\S+ (.*)", (DEPLOY / "systemd/halfhalt-gateway.service").read_text())[1]
    return {
        **{
            name: Container(one["command"], one["environment"], _paths(one["healthcheck"]))
            for name, one in composed.items()
        },
        "kubernetes": _container(resource("Deployment", "halfhalt-gateway"), "halfhalt-gateway-0", secrets),
        "systemd": Container(
            command.split(), dict(lines) | {"NATS_PASSWORD": secrets["AGENT_DEFAULT_PASSWORD"]}, ["/-/ready"]
        ),
    }


def _container(workload, pod, secrets):
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    variables = {}
    for one in container["env"]:
        match one:
            case {"value": value}:  # as in Kubernetes, $(NAME) sees only the variables before it
                variables[one["name"]] = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], value)
            case {"valueFrom": {"secretKeyRef": {"name": "halfhalt", "key": key}}}:
                variables[one["name"]] = secrets[key]
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                variables[one["name"]] = pod
    probes = [container[f"{kind}Probe"] for kind in ("startup", "readiness", "liveness")]
    return Container(container["args"], variables, [path for probe in probes for path in _paths(probe)])


def _paths(probe):
    return [probe["httpGet"]["path"]] if "httpGet" in probe else re.findall(r"127\.0\.0\.1:\d+(/[\w/?=-]+)", str(probe))
