"""A real Kubernetes API server and its etcd, on loopback, with no nodes."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tests.support.programs import free_port, program
from tests.support.redis import eventually


@dataclass(frozen=True)
class ApiServer:
    folder: Path
    port: int

    def kubectl(self, *arguments: str, objects: list[dict[str, Any]] | None = None) -> subprocess.CompletedProcess[str]:
        access = [f"--server=https://127.0.0.1:{self.port}", "--token=dummy-token", "--insecure-skip-tls-verify"]
        return subprocess.run(
            [program("kubectl"), *access, *arguments],
            input=yaml.safe_dump_all(objects or []),
            env={"HOME": str(self.folder)},
            capture_output=True,
            text=True,
        )


@contextmanager
def running_api_server(folder: Path) -> Iterator[ApiServer]:
    server, key = ApiServer(folder, free_port()), folder / "accounts.key"
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    subprocess.run([program("openssl"), "genrsa", "-out", key], check=True, capture_output=True)
    (folder / "tokens.csv").write_text("dummy-token,tester,1\n")
    flags = {
        "etcd": {
            "data-dir": folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        },
        "kube-apiserver": {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": server.port,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "service-account-issuer": "tests",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
        },
    }
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        processes = []
        for name, settings in flags.items():
            command = [program(name), *(f"--{flag}={value}" for flag, value in settings.items())]
            processes.append(stack.enter_context(subprocess.Popen(command, env={}, stdout=log, stderr=log)))
            stack.callback(processes[-1].kill)

        def ready() -> bool:
            assert all(process.poll() is None for process in processes), (folder / "log").read_text()[-2000:]
            return server.kubectl("get", "--raw=/readyz").returncode == 0

        eventually(ready, "the API server")
        yield server
