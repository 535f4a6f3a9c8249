"""Real `tokenmill worker` daemons."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil
import pytest

from tests.support.redis import RedisServer, eventually
from tools.llama_source import vocabulary


class Daemon:
    """`with Daemon(url, {"llama3": path}, root=folder) as daemon:` has every worker ready. `flags` come last."""

    def __init__(
        self,
        url: str,
        models: Mapping[str, str | Path],
        *flags: str,
        root: str | Path,
        workers: int = 1,
        env: Mapping[str, str] = {},
    ) -> None:
        self._expected = workers * len(models) + 1
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-m", "tokenmill", "worker", "--root", str(root), "--workers", str(workers)]
        command += [f"--model={name}={path}" for name, path in models.items()]
        self.process = subprocess.Popen(
            [*command, "--log-format=json", "--reconcile=0.2", *flags],
            env={**os.environ, "TOKENMILL_REDIS_URL": url, **env},
            stdin=subprocess.DEVNULL,
            stderr=self._log,
        )

    def log(self) -> str:
        return os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size, 0).decode()

    def entries(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.log().split("\n")[:-1]]

    def await_ready(self) -> Self:
        eventually(lambda: self.log().count('"Ready') >= self._expected or self.process.poll() is not None, "workers")
        assert self.process.poll() is None, self.log()
        return self

    def children(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children() if self.process.poll() is None else []

    def kill(self) -> None:
        """As when the machine goes: nothing gets to say goodbye."""
        self.process.send_signal(signal.SIGSTOP)
        for child in self.children():
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        try:
            return self.await_ready()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, failed: object, *error: object) -> None:
        self.kill()
        if failed:
            print(self.log(), file=sys.stderr)


@dataclass(frozen=True)
class Fleet:
    url: str
    redis: RedisServer
    daemon: Daemon


@pytest.fixture(scope="session")
def fleet(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Fleet]:
    """One worker that serves Llama 3's vocabulary as `llama3`, and may use every test's `tmp_path`. Do not break it."""
    with (
        RedisServer(tmp_path_factory.mktemp("redis")) as redis,
        Daemon(redis.url, {"llama3": vocabulary("llama-bpe")}, root=tmp_path_factory.getbasetemp()) as daemon,
    ):
        yield Fleet(redis.url, redis, daemon)
