"""Real `tokenmill worker` daemons."""

import gzip
import hashlib
import json
import os
import random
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


def site_environment(folder: Path, module: str) -> dict[str, str]:
    """Settings under which every Python process first calls `install()` of a module of the tests."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sitecustomize.py").write_text(f"import {module}\n{module}.install()\n")
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parents[2])])}


def write_corpus(folder: Path, *, files: int, documents: int) -> None:
    """Seeded JSONL, with every third file compressed."""
    folder.mkdir(parents=True)
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlué語", k=chance.randint(1, 9))) for _ in range(2000)]
    for number in range(files):
        texts = (" ".join(chance.choices(words, k=chance.randrange(80))) for _ in range(documents))
        data = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
        if number % 3 == 2:
            (folder / f"{number}.jsonl.gz").write_bytes(gzip.compress(data))
        else:
            (folder / f"{number}.jsonl").write_bytes(data)


def arrays(out: Path) -> dict[str, str]:
    """A hash of each array file of a dataset, by name."""
    found = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in out.glob("shards/*.npy")}
    assert found, f"{out} holds no arrays"
    return found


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
