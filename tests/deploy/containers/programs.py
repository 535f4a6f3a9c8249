"""Debian's container programs, unpacked into the download cache.

Installing them would start Docker's service, which adds a bridge and firewall rules to the machine.
"""

import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.llama_source import DOWNLOADS, locked

CACHE = DOWNLOADS / "containers"
UNPACKED = CACHE / "tools"
_PACKAGES = ["docker.io", "buildah", "debootstrap"]


def output(*command: object) -> str:
    return subprocess.run([*map(str, command)], stdout=subprocess.PIPE, text=True, check=True).stdout


def unpack() -> None:
    """Fetch the packages, and those of their dependencies that the machine lacks."""
    with locked(UNPACKED):
        if UNPACKED.exists():
            return
        plan = output("apt-get", "install", "--simulate", "--no-install-recommends", *_PACKAGES)
        # An upgrade has the installed version in brackets, and is left out.
        missing = re.findall(r"(?m)^Inst (\S+) \(", plan)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            subprocess.run(["apt-get", "download", *{*_PACKAGES, *missing}], cwd=scratch, check=True)
            for package in Path(scratch).glob("*.deb"):
                output("dpkg", "--extract", package, Path(scratch, "unpacked"))
            Path(scratch, "unpacked").rename(UNPACKED)


def as_if_installed(command: Sequence[object], *setup: str) -> list[str]:
    """A command that finds those programs in /usr, and runs after some lines of shell. Its mounts are its own."""
    overlay = f"mount -t overlay -o lowerdir={shlex.quote(str(UNPACKED))}/usr:/usr overlay /usr"
    script = "; ".join([overlay, "export PATH=/usr/sbin:/usr/bin:/sbin:/bin", *setup, 'exec "$@"'])
    return ["unshare", "--mount", "sh", "-ec", script, "sh", *map(str, command)]
