"""A real S3 server (MinIO) on loopback."""

import os
import subprocess
import time
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.programs import free_port, program


@dataclass(frozen=True)
class S3Server:
    folder: Path
    # The settings that lead a client to this server, and keep it from looking for credentials anywhere else.
    environment: dict[str, str]

    def new_bucket(self) -> str:
        """An empty bucket's `s3://` address. To MinIO, each folder is a bucket."""
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        (self.folder / name).mkdir()
        return f"s3://{name}"


@contextmanager
def running_s3(folder: Path, host: str = "127.0.0.1") -> Iterator[S3Server]:
    address = f"{host}:{free_port()}"
    key, secret = "dummy-key", "dummy-secret"
    (folder / "data").mkdir(parents=True)
    settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [program("minio"), "server", "--address", address, "--certs-dir", folder / "certs", folder / "data"]
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(
            command, env={"PATH": os.defpath, "HOME": folder, **settings}, stdout=log, stderr=log
        )
    try:
        _wait_until_ready(process, address, folder / "log")
        environment = {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        yield S3Server(folder / "data", environment)
    finally:
        process.kill()
        process.wait()


def _wait_until_ready(process: subprocess.Popen[bytes], address: str, log: Path) -> None:
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urllib.request.urlopen(f"http://{address}/minio/health/cluster", timeout=5):
            return
        time.sleep(0.05)
    raise RuntimeError(f"MinIO did not start:\n{log.read_text()}")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3Server]:
    with running_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3_server: S3Server, monkeypatch: pytest.MonkeyPatch) -> str:
    """An empty bucket's address, with the AWS_* settings in place for this process and those it starts."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server.new_bucket()
