"""Builds the images with Buildah, since the tests' engine has no way out to fetch packages.

Layers and llama.cpp's wheel stay in the download cache, so a later build repeats only the stages that changed.
"""

import json
import os
import re
import ssl
import subprocess
import sys
from pathlib import Path

from tests import ROOT
from tests.deploy.containers.programs import CACHE, UNPACKED, as_if_installed, output
from tokenmill import __version__
from tools.portable_llama import build_name

IMAGE = f"tokenmill:{__version__}"
REDIS_IMAGE = "docker.io/library/redis:8-alpine"

_DOCKERFILE = ROOT / "deploy/Dockerfile"
_DEBIAN, _REDIS = "localhost/debian-stand-in", "localhost/redis-stand-in"
_DEBIAN_RECIPE = """
FROM scratch
COPY root /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
"""
# The user and the folder are those of the real image.
_REDIS_RECIPE = f"""
FROM {_DEBIAN}
RUN groupadd --gid 1000 redis && useradd --system --uid 999 --gid redis redis && install -d -o redis -g redis /data \
    && apt-get update && apt-get install -y --no-install-recommends redis-server
WORKDIR /data
"""
_POLICY = f"--signature-policy={UNPACKED}/etc/containers/policy.json"


class Builder:
    """With `pull`, base images come from their registry. Otherwise stand-ins are made."""

    def __init__(self, scratch: Path, *, pull: bool) -> None:
        self._scratch = scratch
        self._pull = pull
        self._mounts = _machine_settings(scratch)

    def save_images(self) -> list[Path]:
        """Archives for `docker load`."""
        if self._pull:
            self._buildah("pull", _POLICY, REDIS_IMAGE)
        else:
            print(
                "Stand-ins made with debootstrap replace the Debian and Redis images. ARGS=--pull takes the real ones."
            )
            self._make_stand_ins()
        self._build_dockerfile(f"--build-context=llama={self._llama_wheel()}", f"--tag={IMAGE}")
        return [self._save(IMAGE, IMAGE), self._save(REDIS_IMAGE if self._pull else _REDIS, REDIS_IMAGE)]

    def _make_stand_ins(self) -> None:
        images = json.loads(output(*self._command("images", "--json"))) or []
        if not any(f"{_DEBIAN}:latest" in (image["names"] or []) for image in images):
            root = self._scratch / "debian/root"
            root.parent.mkdir()
            bootstrap = ["debootstrap", "--variant=minbase", "bookworm", root, *_debian_mirror()]
            subprocess.run(as_if_installed(bootstrap), check=True)
            for package in root.glob("var/cache/apt/archives/*.deb"):
                package.unlink()
            self._build_recipe(_DEBIAN, _DEBIAN_RECIPE, root.parent)
        self._build_recipe(_REDIS, _REDIS_RECIPE, self._scratch / "redis")

    def _llama_wheel(self) -> Path:
        """The folder with the result of the Dockerfile's slowest stage, which runs once for each recipe."""
        (stage,) = re.findall(r"(?s)AS llama-build\n(.*?)\n\n", _DOCKERFILE.read_text())
        folder = CACHE / build_name(re.sub(r"(?m)^#.*\n", "", stage))
        if not any(folder.glob("*.whl")):
            print("Compiling llama.cpp for every kind of processor. This takes long, and is done only once ...")
            self._build_dockerfile("--target=llama", f"--output={folder}")
        return folder

    def _build_dockerfile(self, *flags: str) -> None:
        stand_ins = [] if self._pull else [f"--build-arg={name}_IMAGE={_DEBIAN}" for name in ("BUILD", "RUN")]
        self._build(f"--file={_DOCKERFILE}", *stand_ins, *flags, ROOT)

    def _build_recipe(self, tag: str, recipe: str, context: Path) -> None:
        context.mkdir(exist_ok=True)
        (context / "Dockerfile").write_text(recipe)
        self._build(f"--tag={tag}", context)

    def _build(self, *arguments: object) -> None:
        # With chroot, Buildah sets up no network and no control group.
        flags = ["--isolation=chroot", "--network=host", "--layers", "--format=docker", _POLICY, *self._mounts]
        # It would still leave a lock in /etc/cni.
        flags.append(f"--cni-config-dir={self._scratch}/cni")
        self._buildah("build", *flags, *([] if self._pull else ["--pull-never"]), *arguments)

    def _save(self, image: str, name: str) -> Path:
        archive = self._scratch / f"{re.sub('[/:]', '-', name)}.tar"
        self._buildah("push", "--quiet", _POLICY, image, f"docker-archive:{archive}:{name}")
        return archive

    def _buildah(self, *arguments: object) -> None:
        subprocess.run(self._command(*arguments), check=True)

    def _command(self, *arguments: object) -> list[str]:
        store = [f"--root={CACHE}/images", f"--runroot={self._scratch}/buildah", "--storage-driver=overlay"]
        settings = [f"TMPDIR={self._scratch}", f"CONTAINERS_REGISTRIES_CONF={os.devnull}"]
        # Wherever its store is, Buildah would also leave notes in these folders.
        hidden = [f"mount -t tmpfs tmpfs {folder}" for folder in ("/var/lib", "/run/lock")]
        return as_if_installed(["env", *settings, "buildah", *store, *arguments], *hidden)


def _debian_mirror() -> list[str]:
    """The machine's own, if it has one."""
    return output("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian").split()[:1]


def _machine_settings(scratch: Path) -> list[str]:
    """Flags that lend a build the machine's package index, proxy and certificates. The image does not keep them."""
    apt = re.findall(r"(?m)^Acquire::(?:Check-|https?::).*\n", output("apt-config", "dump"))
    (scratch / "apt.conf").write_text("".join(apt))
    listed = re.findall(r"(?m)^\S+\.([\w-]+)='(.*)'$", output(sys.executable, "-m", "pip", "config", "list"))
    pip = {name: value for name, value in listed if name in ("index-url", "proxy", "trusted-host")}
    pip["cert"] = "/etc/machine-ca.crt"
    (scratch / "pip.conf").write_text("[global]\n" + "".join(f"{name} = {value}\n" for name, value in pip.items()))
    mounts = {
        scratch / "apt.conf": "/etc/apt/apt.conf.d/99machine",
        scratch / "pip.conf": "/etc/pip.conf",
        dict(listed).get("cert") or ssl.get_default_verify_paths().cafile: pip["cert"],
    }
    return [f"--volume={source}:{target}:ro" for source, target in mounts.items()]
