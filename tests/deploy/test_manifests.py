"""The files in deploy/ and the workflows, checked by the tools that will read them."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import manifests
from tests.support.cli import SCRIPT
from tests.support.kubernetes import ApiServer, running_api_server
from tests.support.manifests import COMPOSE_SETTINGS, DEPLOY, SECRETS
from tests.support.programs import program
from tokenmill import __version__

OVERLAYS = sorted(path.name for path in (DEPLOY / "kubernetes/overlays").iterdir())
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the tool is made only for Linux")


@pytest.fixture
def deploy(tmp_path: Path) -> Path:
    return manifests.copy_deploy(tmp_path)


@pytest.fixture(scope="module")
def api_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ApiServer]:
    with running_api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        yield server


@linux_only
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_api_server_accepts_each_overlay(api_server: ApiServer, deploy: Path, overlay: str) -> None:
    objects = [one for one in manifests.kubernetes_objects(deploy, overlay) if "keda.sh" not in one["apiVersion"]]
    apply = ["apply", "--server-side", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    done = api_server.kubectl(*apply, objects=objects)
    assert done.returncode == 0, done.stderr

    # The namespace holds pods to the restricted standard.
    manifests.pods(objects)["worker"]["securityContext"]["runAsUser"] = 0
    refused = api_server.kubectl(*apply, "--dry-run=server", objects=objects)
    assert refused.returncode == 1
    assert "PodSecurity" in refused.stderr


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_is_not_built_without_its_secrets(deploy: Path, overlay: str) -> None:
    done = manifests.kustomize(deploy / "kubernetes/overlays" / overlay)
    assert done.returncode == 1
    assert "secrets.env: no such file" in done.stderr


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_containers_are_read_only_and_bounded_and_their_probes_meet_their_ports(deploy: Path, overlay: str) -> None:
    for name, pod in manifests.pods(manifests.kubernetes_objects(deploy, overlay)).items():
        (container,) = pod["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"]["memory"]
        if name != "redis":
            (port,) = container["ports"]
            assert any(flag.endswith(f"port={port['containerPort']}") for flag in container["args"])
            for probe, path in [("startup", "/healthz"), ("liveness", "/healthz"), ("readiness", "/readyz")]:
                assert container[f"{probe}Probe"]["httpGet"] == {"path": path, "port": port["name"]}


@pytest.mark.parametrize(("overlay", "lists"), [("spot-s3", ["qwen3:8b", "_files"]), ("gpu", ["qwen3:8b+weights"])])
def test_keda_follows_the_model_the_namespace_and_the_secret(deploy: Path, overlay: str, lists: list[str]) -> None:
    file = deploy / "kubernetes/overlays" / overlay / "kustomization.yaml"
    file.write_text(file.read_text().replace("=llama3", "=qwen3:8b").replace("namespace: tokenmill", "namespace: ml"))
    objects = manifests.kubernetes_objects(deploy, overlay)
    specs = {one["kind"]: one.get("spec") for one in objects}

    triggers = [trigger["metadata"] for trigger in specs["ScaledObject"]["triggers"]]
    assert [one["listName"] for one in triggers] == [f"tokenmill:backlog:{name}" for name in lists]
    assert {one["address"] for one in triggers} == {"tokenmill-redis.ml.svc:6379"}
    (secret,) = specs["TriggerAuthentication"]["secretTargetRef"]
    password = manifests.stored_values(objects, "Secret", secret["name"])[secret["key"]]
    assert (secret["parameter"], password) == ("password", SECRETS["TOKENMILL_REDIS_PASSWORD"])


@pytest.mark.parametrize(
    ("labels", "scheduled"),
    [
        ({}, {"redis", "serve"}),
        ({"karpenter.sh/capacity-type": "on-demand"}, {"redis", "serve"}),
        ({"karpenter.sh/capacity-type": "spot"}, {"worker"}),
        ({"eks.amazonaws.com/capacityType": "SPOT"}, {"worker"}),
        ({"cloud.google.com/gke-spot": "true"}, {"worker"}),
        ({"kubernetes.azure.com/scalesetpriority": "spot"}, {"worker"}),
    ],
)
def test_only_workers_go_to_spot_nodes(deploy: Path, labels: dict[str, str], scheduled: set[str]) -> None:
    def fits(pod: dict) -> bool:
        required = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        return any(
            all((labels.get(rule["key"]) in rule["values"]) == (rule["operator"] == "In") for rule in rules)
            for rules in (term["matchExpressions"] for term in required["nodeSelectorTerms"])
        )

    pods = manifests.pods(manifests.kubernetes_objects(deploy, "spot-s3"))
    assert {name for name, pod in pods.items() if fits(pod)} == scheduled


@pytest.mark.parametrize("missing", [*SECRETS, *COMPOSE_SETTINGS])
def test_compose_names_a_missing_setting(deploy: Path, missing: str) -> None:
    manifests.fill_in(deploy / "compose/.env.example", SECRETS | COMPOSE_SETTINGS | {missing: ""})
    done = manifests.compose_config(deploy)
    assert done.returncode == 1
    assert f"{missing} is missing a value: set it in .env" in done.stderr


def test_compose_can_scale_workers_and_publishes_only_on_loopback(deploy: Path) -> None:
    services = manifests.compose_services(deploy)
    assert not services["worker"].keys() & {"ports", "container_name"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


@linux_only
def test_systemd_verifies_the_unit(deploy: Path) -> None:
    unit = deploy / "systemd/tokenmill-worker.service"
    unit.write_text(unit.read_text().replace("/opt/tokenmill/bin/tokenmill", SCRIPT))
    done = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # A key that systemd does not know is only a warning.
    assert unit.name not in done.stderr


def test_actionlint_accepts_the_workflows() -> None:
    workflows = sorted((DEPLOY.parent / ".github/workflows").glob("*.yml"))
    done = subprocess.run([program("actionlint"), *workflows], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_images_are_tagged_with_this_version(deploy: Path) -> None:
    text = "".join(path.read_text() for path in [deploy / "Dockerfile", *deploy.rglob("*.yaml")])
    assert set(re.findall(r"(?:tokenmill:|newTag: )(\d[\d.]+)", text)) == {__version__}
