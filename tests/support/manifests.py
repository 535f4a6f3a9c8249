"""The processes that the files in deploy/ describe, as the real tools render them."""

import base64
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tests.support.programs import program

DEPLOY = Path(__file__).parents[2] / "deploy"
SECRETS = {"TOKENMILL_REDIS_PASSWORD": "dummy-pass/@#%word", "TOKENMILL_SERVE_TOKEN": "dummy-token-for-the-tests"}
COMPOSE_SETTINGS = {"TOKENMILL_DATA": "/data", "TOKENMILL_USER": "1000:1000", "TOKENMILL_MODEL": "/data/model.gguf"}
IMAGE_ENV = dict(re.findall(r"(\w+)=(/tmp/\S+)", (DEPLOY / "Dockerfile").read_text()))


@dataclass(frozen=True)
class Process:
    command: list[str]
    env: dict[str, str]

    def moved(self, places: Mapping[str, object]) -> "Process":
        """With other paths and endpoints."""
        pattern = re.compile("|".join(map(re.escape, sorted(places, key=len, reverse=True))))

        def move(text: str) -> str:
            return pattern.sub(lambda found: str(places[found[0]]), text)

        return Process([*map(move, self.command)], {name: move(value) for name, value in self.env.items()})

    def with_flags(self, *flags: object) -> "Process":
        return Process([*self.command, *map(str, flags)], self.env)

    def run(self) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command, env=self._environment(), cwd="/", capture_output=True, text=True)

    @contextmanager
    def running(self) -> Iterator[subprocess.Popen[bytes]]:
        """Afterwards, SIGTERM must end it with status 0."""
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(
                self.command, env=self._environment(), cwd="/", stdout=log, stderr=log, preexec_fn=_take_one_core
            )
            try:
                yield process
                process.terminate()
                assert process.wait(120) == 0
            finally:
                process.kill()
                process.wait()
                log.seek(0)
                print(log.read())

    def _environment(self) -> dict[str, str]:
        folders = [Path(sys.executable).parent, program("redis-server").parent, os.defpath]
        path = os.pathsep.join(map(str, folders))
        return {"PATH": path, "HOME": os.devnull, "AWS_EC2_METADATA_DISABLED": "true", **self.env}


def _take_one_core() -> None:
    """In place of a container's quota, so that a large machine does not start a worker for each core."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def copy_deploy(folder: Path) -> Path:
    return shutil.copytree(DEPLOY, folder / "deploy", ignore=shutil.ignore_patterns(".env", "secrets.env"))


def fill_in(example: Path, values: Mapping[str, str]) -> dict[str, str]:
    """Copy NAME.example to NAME, and give values to the settings that it leaves empty."""
    text = re.sub(r"(?m)^(\w+)=$", lambda found: found[0] + values.get(found[1], ""), example.read_text())
    example.with_suffix("").write_text(text)
    return dict(re.findall(r"(?m)^(\w+)=(.*)$", text))


def compose_config(deploy: Path) -> subprocess.CompletedProcess[str]:
    command = [program("docker-compose"), "--file", deploy / "compose/compose.yaml", "config", "--format=json"]
    env = {"HOME": str(deploy), "DOCKER_HOST": f"unix://{deploy}/no-engine"}
    return subprocess.run(command, env=env, capture_output=True, text=True)


def compose_services(deploy: Path) -> dict[str, Any]:
    fill_in(deploy / "compose/.env.example", SECRETS | COMPOSE_SETTINGS)
    done = compose_config(deploy)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def compose_processes(deploy: Path) -> dict[str, Process]:
    return {
        name: _in_image(service["image"], _compose_words(service), _that_are_set(service["environment"]))
        for name, service in compose_services(deploy).items()
    }


def _compose_words(service: dict[str, Any]) -> list[str]:
    """Compose prints each `$` doubled, as its files have it."""
    return [word.replace("$$", "$") for word in (service.get("entrypoint") or []) + service["command"]]


def _that_are_set(env: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in env.items() if value is not None}


def kustomize(overlay: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([program("kustomize"), "build", overlay], capture_output=True, text=True)


def kubernetes_objects(deploy: Path, name: str, secrets: Mapping[str, str] = SECRETS) -> list[dict[str, Any]]:
    overlay = deploy / "kubernetes/overlays" / name
    fill_in(overlay / "secrets.env.example", secrets)
    done = kustomize(overlay)
    assert (done.returncode, done.stderr) == (0, "")
    return list(yaml.safe_load_all(done.stdout))


def pods(objects: list[dict[str, Any]]) -> dict[str, Any]:
    """Each pod's spec, by component."""
    templates = [one["spec"]["template"] for one in objects if one["kind"] in ("Deployment", "StatefulSet")]
    return {one["metadata"]["labels"]["app.kubernetes.io/component"]: one["spec"] for one in templates}


def stored_values(objects: list[dict[str, Any]], kind: str, name: str) -> dict[str, str]:
    (data,) = (one["data"] for one in objects if (one["kind"], one["metadata"]["name"]) == (kind, name))
    return {key: base64.b64decode(value).decode() for key, value in data.items()} if kind == "Secret" else data


def kubernetes_processes(objects: list[dict[str, Any]]) -> dict[str, Process]:
    containers = [one for pod in pods(objects).values() for one in pod.get("initContainers", []) + pod["containers"]]
    return {
        one["name"]: _in_image(one["image"], container_words(objects, one), container_env(objects, one))
        for one in containers
    }


def container_env(objects: list[dict[str, Any]], container: dict[str, Any]) -> dict[str, str]:
    env: dict[str, str] = {}
    for source in container.get("envFrom", []):
        ((field, reference),) = source.items()
        env |= stored_values(objects, {"configMapRef": "ConfigMap", "secretRef": "Secret"}[field], reference["name"])
    for variable in container.get("env", []):
        reference = variable["valueFrom"]["secretKeyRef"]
        env[variable["name"]] = stored_values(objects, "Secret", reference["name"])[reference["key"]]
    return env


def container_words(objects: list[dict[str, Any]], container: dict[str, Any]) -> list[str]:
    """Its command, if it has one, and its arguments."""
    env, words = container_env(objects, container), container.get("command", []) + container["args"]
    return [re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], word) for word in words]


def _in_image(image: str, words: list[str], env: dict[str, str]) -> Process:
    return Process(["tokenmill", *words], IMAGE_ENV | env) if "tokenmill:" in image else Process(words, env)


def systemd_processes(deploy: Path, secrets: Mapping[str, str] = SECRETS) -> dict[str, Process]:
    lines = re.findall(r"(?m)^(\w+)=(.*)$", (deploy / "systemd/tokenmill-worker.service").read_text())
    unit = dict(lines)
    env = dict(pair.split("=") for key, pairs in lines if key == "Environment" for pair in pairs.split())
    env |= fill_in(deploy / "systemd/worker.env.example", secrets)

    def expand(word: str) -> list[str]:
        return env[word[1:]].split() if re.fullmatch(r"\$\w+", word) else [word.replace("$$", "$")]

    return {
        name: Process([part for word in shlex.split(unit[key]) for part in expand(word)], env)
        for name, key in [("check", "ExecStartPre"), ("worker", "ExecStart")]
    }
