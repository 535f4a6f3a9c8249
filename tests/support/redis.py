"""A real Redis on a free loopback port."""

import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import pytest
from redis import Redis

from tests.support.programs import free_port, program

T = TypeVar("T")


def eventually(condition: Callable[[], T], what: str = "the condition", timeout: float = 120) -> T:
    """The condition's first true value. The timeout only ends a test that has already failed."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s in vain for {what}"
        time.sleep(0.02)
    return value


class RedisServer:
    """With `persistent` it keeps its data when it is killed and started again. `config` is redis.conf's text."""

    def __init__(self, folder: Path, *, persistent: bool = False, config: str = "", sentinel: bool = False) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._log = folder / "redis.log"
        settings = folder / "redis.conf"
        storage = "" if sentinel else f'save ""\nappendonly {"yes" if persistent else "no"}\n'
        settings.write_text(f'bind 127.0.0.1\nport {self.port}\ndir "{folder}"\n{storage}{config}\n')
        self._command = [program("redis-server"), settings, *["--sentinel"] * sentinel]
        self._ready_line = "Sentinel ID is" if sentinel else "Ready to accept connections"

    def start(self) -> Self:
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
        eventually(lambda: self._ready_line in self._log.read_text() or self.process.poll() is not None, "Redis")
        assert self.process.poll() is None, self._log.read_text()
        return self

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def client(self, **options: Any) -> Any:
        return Redis("127.0.0.1", self.port, protocol=2, **options)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.kill()


@pytest.fixture
def redis_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RedisServer]:
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server
