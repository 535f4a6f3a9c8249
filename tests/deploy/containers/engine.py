"""A Docker engine of the tests' own. It keeps its files in a scratch folder, and sees only the tests' network."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tests.deploy.containers.programs import UNPACKED, as_if_installed, output
from tests.support.redis import eventually

# Set only inside the tests' namespaces. It names the folder that holds the images' archives.
SCRATCH_VARIABLE = "DEPLOY_TESTS_SCRATCH"
# Where containers reach the servers that a test starts. The address exists only in the tests' network.
HOST = "192.0.2.1"

# The engine and containerd write to these folders whatever their settings, so they get throwaway ones.
_SETUP = (
    "mount -t tmpfs tmpfs /run",
    "mount -t tmpfs tmpfs /opt",
    "mkdir /run/etc /run/etc-work /run/bin",
    "mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc",
    # Where the engine finds AppArmor, it loads a profile into the kernel.
    "[ ! -d /sys/kernel/security/apparmor ] || mount -t tmpfs tmpfs /sys/kernel/security",
    "ln -s /usr/sbin/xtables-nft-multi /run/bin/iptables",
    "PATH=/run/bin:$PATH",
)


class Engine:
    def __init__(self, scratch: Path) -> None:
        self.environment = {"DOCKER_HOST": f"unix://{scratch}/docker.sock", "HOME": str(scratch), "PATH": os.defpath}

    def attempt(self, *command: object) -> subprocess.CompletedProcess[str]:
        """Run a client of this engine."""
        words = [*map(str, command)]
        return subprocess.run(words, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def try_docker(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        return self.attempt(UNPACKED / "usr/bin/docker", *arguments)

    def docker(self, *arguments: object) -> str:
        return succeeded(self.try_docker(*arguments))

    def inspect(self, container: str) -> dict[str, Any]:
        return json.loads(self.docker("container", "inspect", container))[0]

    def log(self, container: str) -> str:
        done = self.try_docker("logs", container)
        return done.stdout + done.stderr

    def clear(self) -> None:
        """Remove all but the images, and print the containers' logs for a test that failed."""
        for container in self.docker("ps", "--all", "--format={{.Names}}").split():
            print(f"--- {container}\n{self.log(container)[-4000:]}")
            self.docker("rm", "--force", container)
        self.docker("network", "prune", "--force")
        self.docker("volume", "prune", "--force")


def succeeded(done: subprocess.CompletedProcess[str]) -> str:
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@contextmanager
def running_engine(scratch: Path) -> Iterator[Engine]:
    output("ip", "link", "set", "lo", "up")
    output("ip", "address", "add", HOST, "dev", "lo")
    engine = Engine(scratch)
    (scratch / "daemon.json").write_text("{}")
    flags = {
        "config-file": scratch / "daemon.json",
        "data-root": scratch / "docker",
        "host": engine.environment["DOCKER_HOST"],
        # A relative name keeps the containers within the limits that the tests themselves run under.
        "cgroup-parent": scratch.name,
        "exec-opt": "native.cgroupdriver=cgroupfs",
        "dns": HOST,
    }
    command = as_if_installed(["dockerd", *(f"--{name}={value}" for name, value in flags.items())], *_SETUP)
    with open(scratch / "engine.log", "wb") as log:
        process = subprocess.Popen(command, env=engine.environment, stdout=log, stderr=log)
    try:
        eventually(lambda: process.poll() is not None or engine.try_docker("info").returncode == 0, "the engine")
        assert process.poll() is None, (scratch / "engine.log").read_text()
        for archive in scratch.glob("*.tar"):
            engine.docker("load", "--input", archive)
        yield engine
    finally:
        process.terminate()
        process.wait()


def remove_control_groups(scratch: Path) -> None:
    """Control groups outlive namespaces. One can go as soon as its last process has."""

    def remove(group: Path) -> bool:
        with suppress(OSError):
            group.rmdir()
        return not group.exists()

    for folder, _, _ in os.walk("/sys/fs/cgroup", topdown=False):
        if scratch.name in (group := Path(folder)).parts:
            eventually(lambda group=group: remove(group), f"the removal of {group}")
