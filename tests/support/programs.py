"""Programs that tests run: found on PATH, or else installed."""

import itertools
import os
import random
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from tests.support.quick import skip_if_quick
from tools.llama_source import DOWNLOADS, locked


@dataclass(frozen=True)
class Packages:
    """The package that holds a program, for each installer that has one."""

    conda: str | None = None
    apt: str | None = None
    brew: str | None = None


PROGRAMS = {
    "actionlint": Packages(conda="actionlint", brew="actionlint"),
    "chromium": Packages(apt="chromium", brew="chromium"),
    "docker-compose": Packages(conda="docker-compose", apt="docker-compose", brew="docker-compose"),
    "etcd": Packages(conda="etcd", apt="etcd-server", brew="etcd"),
    "kube-apiserver": Packages(conda="kubernetes-server"),
    "kubectl": Packages(conda="kubernetes-client", apt="kubernetes-client", brew="kubernetes-cli"),
    "kustomize": Packages(conda="kustomize", brew="kustomize"),
    "llama-server": Packages(conda="llama.cpp=*=cpu*", brew="llama.cpp"),
    "minio": Packages(conda="minio-server", brew="minio"),
    "munged": Packages(apt="munge"),
    "openssl": Packages(conda="openssl", apt="openssl", brew="openssl"),
    "redis-server": Packages(conda="redis-server", apt="redis-server", brew="redis"),
    "sbatch": Packages(apt="slurm-client"),
    "slurmctld": Packages(apt="slurmctld"),
    "slurmd": Packages(apt="slurmd"),
    "systemd-analyze": Packages(apt="systemd"),
}


@cache
def program(name: str) -> Path:
    """The path of a program in `PROGRAMS`."""
    skip_if_quick()
    prefix = DOWNLOADS / "programs" / name
    failures = []
    with locked(prefix):
        if found := _find(name, prefix):
            return found
        for commands in _installers(PROGRAMS[name], prefix):
            print(f"Installing {name}: {' '.join(commands[-1])}", file=sys.stderr)
            for command in commands:
                run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if found := _find(name, prefix):
                return found
            failures.append(f"\n`{' '.join(command)}` said: {run.stderr[-500:]}")
    message = f"The tests need {name}. Put it on PATH, or install micromamba to fetch it.{''.join(failures)}"
    # Some tools come only from conda-forge. A newcomer without it still gets to run all other tests; CI may not skip.
    if not failures and "PYTEST_CURRENT_TEST" in os.environ and not os.environ.get("CI"):
        pytest.skip(message)
    raise RuntimeError(message)


def _find(name: str, prefix: Path) -> Path | None:
    found = shutil.which(name) or shutil.which(name, path=prefix / "bin")
    return Path(found) if found else None


def _installers(packages: Packages, prefix: Path) -> Iterator[list[list[str]]]:
    """The ways to install a package here, those that need no privileges first."""
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if packages.conda and conda:
        yield [[conda, "create", "-y", "-p", str(prefix), "--override-channels", "-c", "conda-forge", packages.conda]]
    if packages.apt and shutil.which("apt-get") and (os.geteuid() == 0 or shutil.which("sudo")):
        apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=120"]
        apt = apt if os.geteuid() == 0 else ["sudo", "-n", *apt]
        yield [[*apt, "update"], [*apt, "install", "-y", "--no-install-recommends", packages.apt]]
    if packages.brew and shutil.which("brew"):
        yield [["brew", "install", packages.brew]]


@cache
def _own_ports() -> Iterator[int]:
    """This test process's share of some ports below those that the system hands out."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(20_000 + worker, 30_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return itertools.cycle(random.SystemRandom().sample(ports, len(ports)))


def free_port() -> int:
    """A port that no other test and no outgoing connection takes, also while its server is down."""
    while True:
        port = next(_own_ports())
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print(program(wanted))
