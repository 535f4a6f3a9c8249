"""A real `tokenmill serve`, on a free loopback port."""

import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import httpx
import pytest

from tests.support.cli import SCRIPT
from tests.support.quick import skip_if_quick
from tests.support.redis import eventually
from tools.llama_source import vocabulary

TOKEN = "dummy-token-for-the-tests"


class Server:
    """`with Server("--model", path, cwd=folder) as server:` answers.

    `http` sends the token that the server made, and never one that it was given. `link` leads to the dashboard.
    """

    def __init__(self, *flags: object, cwd: Path, env: Mapping[str, str] = {}) -> None:
        skip_if_quick()
        self.folder = cwd
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [SCRIPT, "serve", "--port", "0", *map(str, flags)]
        self.process = subprocess.Popen(command, cwd=cwd, env={**os.environ, **env}, stdout=self._log, stderr=self._log)

    def log(self) -> str:
        return os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size, 0).decode()

    def get(self, path: str, **query: object) -> Any:
        return _value(self.http.get(path, params=query))

    def post(self, path: str, **body: object) -> Any:
        return _value(self.http.post(path, content=json.dumps(body)))

    def ended(self, job: Mapping[str, Any]) -> dict[str, Any]:
        path = f"/api/jobs/{job['id']}"
        eventually(lambda: self.get(path)["state"] not in ("queued", "running"), "the job's end")
        return self.get(path)

    def __enter__(self) -> Self:
        try:
            eventually(lambda: "Serving on" in self.log() or self.process.poll() is not None, "the server")
            found = re.search(r"Serving on http://\S+:(\d+)", self.log())
            assert found, self.log()
        except BaseException:
            self.process.kill()
            raise
        self.port = int(found[1])
        self.url = f"http://127.0.0.1:{self.port}"
        made = re.search(r"The dashboard is at (\S+#token=(\w+))", self.log())
        self.link, self.token = made.groups() if made else (self.url, None)
        headers = {"Authorization": f"Bearer {self.token}"} if made else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=120)
        return self

    def __exit__(self, *error: object) -> None:
        self.http.close()
        self.process.terminate()
        assert self.process.wait() == 0, self.log()
        assert "Traceback" not in self.log(), self.log()


def _value(response: httpx.Response) -> Any:
    assert response.is_success, response.text
    return response.json()


def refusal(response: httpx.Response, status: int) -> str:
    """The message of an error with this status."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error["code"] == status
    assert "\n" not in error["message"]
    return error["message"]


@contextmanager
def frozen(process: subprocess.Popen[bytes]) -> Iterator[None]:
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def write_lines(path: Path, *, good: int, bad: int = 0) -> None:
    """JSONL whose first `bad` lines lack the text field."""
    path.write_text('{"<b>other</b>": 1}\n' * bad + '{"text": "Hello world"}\n' * good)


@pytest.fixture(scope="session")
def local_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """Llama 3 on local workers. The model lies outside the root, which is `folder`."""
    with Server("--model", vocabulary("llama-bpe"), cwd=tmp_path_factory.mktemp("served")) as server:
        yield server
