"""Each file in deploy/ against its own checker, and each checker against a mistake, to show that it looks."""

import re
import shutil

import pytest

from tests.deploy.files import ROOT, attempt, compose_command, from_compose, manifests, new_secrets, resource, run
from tests.support.broker import NATS_SERVER
from tests.support.shipped import DEPLOY

CLUSTER = DEPLOY / "compose.cluster.yml"


def spoilt(path, folder, old, new):
    assert old in path.read_text()
    (copy := folder / path.name).write_text(path.read_text().replace(old, new))
    return copy


@pytest.mark.parametrize("name", ["server.conf", "cluster.conf"])
def test_nats_takes_the_configuration_but_not_without_its_passwords(name):
    variables = from_compose(new_secrets())[0]["nats-0"].variables
    check = NATS_SERVER, "-t", "-c", DEPLOY / "nats" / name
    assert "is valid" in run(*check, **variables)
    del variables["OPERATOR_PASSWORD"]
    refused = attempt(*check, **variables)
    assert refused.returncode and "OPERATOR_PASSWORD" in refused.stdout


def test_the_first_compose_file_needs_no_variable():
    assert run(*compose_command(ROOT / "docker-compose.yml"), "-q") == ""


def test_the_clusters_compose_file_needs_each_secret():
    secrets = new_secrets()
    assert run(*compose_command(CLUSTER), "-q", **secrets) == ""
    for name in secrets:
        refused = attempt(*compose_command(CLUSTER), "-q", **secrets | {name: ""})
        assert refused.returncode and "run new-secrets" in refused.stdout


@pytest.mark.parametrize("version", ["1.28", "1.37"])
def test_the_manifests_fit_the_schema(version, tmp_path):
    check = "kubernetes-validate", "--strict", "-k", version
    assert run(*check, *DEPLOY.glob("kubernetes/*.yaml")).count("passed") == len(manifests())
    assert attempt(*check, spoilt(DEPLOY / "kubernetes/nats.yaml", tmp_path, "fsGroup", "fsgroup")).returncode


def test_each_service_and_budget_finds_its_pods():
    pods = [one["spec"]["template"] for one in manifests() if one["kind"] in ("Deployment", "StatefulSet")]
    for one in manifests():
        if selector := one.get("spec", {}).get("selector"):
            (pod,) = (pod for pod in pods if pod["metadata"]["labels"] == selector.get("matchLabels", selector))
            ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
            assert all(ports[port["targetPort"]] == port["port"] for port in one["spec"].get("ports", []))


@pytest.mark.parametrize("name", ["halfhalt", "halfhalt-gateway"])
def test_a_pod_runs_as_the_images_user_who_is_not_root(name):
    pod = resource("Deployment", name)["spec"]["template"]["spec"]
    last_stage = (DEPLOY / "Dockerfile").read_text().rpartition("FROM ")[2]
    assert int(re.search(r"^USER (\d+)", last_stage, re.MULTILINE)[1]) == pod["securityContext"]["runAsUser"] > 0


@pytest.mark.parametrize("name", ["halfhalt.service", "halfhalt-gateway.service"])
def test_systemd_takes_the_unit(tmp_path, name):
    unit = spoilt(DEPLOY / "systemd" / name, tmp_path, "/opt/halfhalt/bin/halfhalt", shutil.which("halfhalt"))
    check = "systemd-analyze", "verify", "--recursive-errors=no", unit
    assert run(*check) == ""
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    assert run(*check[:-1], spoilt(unit, tmp_path, "\n#LoadCredential", "\nLoadCredential")) == ""
    assert "DynamicUsers" in attempt(*check[:-1], spoilt(unit, tmp_path, "DynamicUser", "DynamicUsers")).stdout


def test_prometheus_takes_the_rules_and_they_fire_when_they_should(tmp_path):
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    (folder / "halfhalt-token").write_text("token")
    run("promtool", "check", "config", folder / "prometheus.yml")
    run("promtool", "check", "rules", folder / "alerts.yml")
    run("promtool", "test", "rules", folder / "alerts_test.yml")
    spoilt(folder / "alerts.yml", folder, "< 17", "< 18")
    assert attempt("promtool", "test", "rules", folder / "alerts_test.yml").returncode


def test_each_alert_has_a_test():
    alerts = re.findall(r"alert: (\w+)", (DEPLOY / "prometheus/alerts.yml").read_text())
    assert set(alerts) == set(re.findall(r'alertname="(\w+)"', (DEPLOY / "prometheus/alerts_test.yml").read_text()))
