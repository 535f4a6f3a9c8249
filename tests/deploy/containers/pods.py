"""Runs an overlay's containers on the engine, each with its own user, root, mounts, limits and probes.

There is no cluster: a Service is a name in the engine's network, and a volume is a folder.
"""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from tests.deploy.containers.engine import Engine
from tests.deploy.containers.images import IMAGE
from tests.support import manifests
from tests.support.redis import eventually

_NETWORK = "cluster"


class Pods:
    def __init__(self, engine: Engine, objects: list[dict[str, Any]], folder: Path) -> None:
        self._engine = engine
        self._objects = objects
        self._folder = folder
        self.specs = manifests.pods(objects)
        engine.docker("network", "create", _NETWORK)

    def start(self, component: str) -> None:
        """Run a pod's init containers, and wait until its container is ready. That one is named as the component."""
        pod = self.specs[component]
        for container in pod.get("initContainers", []):
            self._engine.docker("run", *self.arguments(component, container))
        (container,) = pod["containers"]
        self._engine.docker("run", "--detach", *self.arguments(component, container))
        for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
            if probe := container.get(kind):
                eventually(lambda probe=probe: self._passes(container, probe), f"the {kind} of {component}")

    def address(self, name: str) -> str:
        return self._engine.inspect(name)["NetworkSettings"]["Networks"][_NETWORK]["IPAddress"]

    def claim(self, name: str) -> Path:
        """The folder of a claim that a started pod has mounted."""
        return self._folder / name

    def _volume(self, name: str, group: int) -> Path:
        """A new volume belongs to root, and to the pod's fsGroup."""
        folder = self._folder / name
        if not folder.exists():
            folder.mkdir(parents=True)
            os.chown(folder, 0, group)
            folder.chmod(0o2775)
        return folder

    def arguments(self, component: str, container: dict[str, Any]) -> list[str]:
        """For `docker run`."""
        pod, words = self.specs[component], manifests.container_words(self._objects, container)
        user, rules = pod["securityContext"], container["securityContext"]
        flags = [f"--name={container['name']}", f"--network={_NETWORK}", *_limits(container["resources"]["limits"])]
        flags += [f"--network-alias={name}" for name in self._services(component)]
        flags += [f"--user={user['runAsUser']}:{user['runAsGroup']}", f"--group-add={user['fsGroup']}"]
        flags += [f"--read-only={rules['readOnlyRootFilesystem']}"]
        flags += [f"--security-opt=no-new-privileges={not rules['allowPrivilegeEscalation']}"]
        flags += [f"--cap-drop={name}" for name in rules["capabilities"]["drop"]]
        flags += [f"--env={name}={value}" for name, value in manifests.container_env(self._objects, container).items()]
        claims = {one["name"]: one.get("persistentVolumeClaim", {}).get("claimName") for one in pod.get("volumes", [])}
        for mount in container.get("volumeMounts", []):
            name = claims.get(mount["name"]) or f"{component}-{mount['name']}"
            flags.append(f"--volume={self._volume(name, user['fsGroup'])}:{mount['mountPath']}")
        if "command" in container:
            flags.append(f"--entrypoint={words.pop(0)}")
        return [*flags, IMAGE if "tokenmill:" in container["image"] else container["image"], *words]

    def _services(self, component: str) -> list[str]:
        services = (one for one in self._objects if one["kind"] == "Service")
        label = "app.kubernetes.io/component"
        return [one["metadata"]["name"] for one in services if one["spec"]["selector"][label] == component]

    def _passes(self, container: dict[str, Any], probe: dict[str, Any]) -> bool:
        name = container["name"]
        assert self._engine.inspect(name)["State"]["Running"], self._engine.log(name)
        if "exec" in probe:
            return self._engine.try_docker("exec", name, *probe["exec"]["command"]).returncode == 0
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        with suppress(OSError, httpx.TransportError):
            if "tcpSocket" in probe:
                socket.create_connection((self.address(name), ports[probe["tcpSocket"]["port"]]), 5).close()
                return True
            request = probe["httpGet"]
            url = f"http://{self.address(name)}:{ports[request['port']]}{request['path']}"
            return httpx.get(url, trust_env=False).is_success
        return False


def _limits(limits: dict[str, Any]) -> list[str]:
    """Without swap, as on a node. Unlike --cpus, a quota may exceed the machine's cores."""
    memory = limits["memory"].removesuffix("i")
    quota = [f"--cpu-quota={int(limits['cpu']) * 100_000}"] if "cpu" in limits else []
    return [f"--memory={memory}", f"--memory-swap={memory}", *quota]
