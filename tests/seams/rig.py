"""The workers and servers that all pipelines share, and the ways to give them a job."""

import io
import json
import shlex
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from tests.seams.model import Dataset, Job
from tests.seams.vocabularies import Vocabulary, build_all
from tests.support.fleet import Daemon
from tests.support.redis import RedisServer
from tests.support.serve import Server
from tokenmill import Client, TokenmillError, cli

# How often each is drawn. A local command starts workers of its own, which takes as long as a whole pipeline.
WAYS = {"local client": 10, "local command": 1, "fleet client": 4, "fleet command": 6, "fleet http": 4}
# The command, and for those that differ from it the client's method, the path, and the field with the inputs.
_NAMES = {
    "tokenize": ("tokenize_dataset", "datasets", "inputs"),
    "score": ("score_dataset", "score-datasets", "inputs"),
    "embed": ("embed_dataset", "embed-datasets", "inputs"),
    "export": ("export", "exports", "source"),
}
_TIMEOUT = 120


class JobFailedError(Exception):
    """With the message that the user got."""


def command(*arguments: object) -> str:
    """Run the command line in this process, and return what it printed."""
    output, errors = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.TextIOWrapper(io.BytesIO(), "utf-8")
    with redirect_stdout(output), redirect_stderr(errors):
        code = cli.main(list(map(str, arguments)))
    if code == 130:
        raise KeyboardInterrupt
    if code:
        raise JobFailedError(errors.buffer.getvalue().decode())
    return output.buffer.getvalue().decode()


def arguments(job: Job, *, is_local: bool) -> list[str]:
    words = [job.command, *(each.folder for each in job.inputs)]
    for name, value in _fields(job, is_local=is_local).items():
        flag = "as" if name == "column" else name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif name == "weights":
            words.append(f"--{flag}={','.join(map(str, value))}")
        else:
            words += [f"--{flag}={each}" for each in (value if isinstance(value, list) else [value])]
    return words


def _fields(job: Job, *, is_local: bool) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, Vocabulary):
            return str(value.path) if is_local else value.name
        if isinstance(value, list):
            return list(map(plain, value))
        return value.folder if isinstance(value, Dataset) else value

    return {name: plain(value) for name, value in job.options.items()}


class Rig:
    """Jobs may use `folder` and `bucket`. Everything stops with `stack`."""

    def __init__(self, folder: Path, bucket: str, stack: ExitStack) -> None:
        self.folder, self.bucket = folder, bucket
        self.vocabularies = build_all(folder)
        redis = stack.enter_context(RedisServer(folder / "redis"))
        paths = {name: each.path for name, each in self.vocabularies.items()}
        self._daemon = stack.enter_context(Daemon(redis.url, paths, "--root", bucket, "--reconcile=2", root=folder))
        self._crashes: set[str] = set()
        self.url, self.fleet = redis.url, stack.enter_context(Client(redis.url))
        flags = ["--redis", redis.url, "--root", folder, "--root", bucket]
        self.server = stack.enter_context(Server(*flags, cwd=folder))
        # A client for each model, so that none has to drop its workers for another's.
        self._local = {name: stack.enter_context(Client(workers=2)) for name in [*paths, None]}

    def run(self, job: Job, way: str) -> tuple[dict[str, Any], str | None]:
        """The job's result, and its id if the server knows it."""
        is_local, inputs = way.startswith("local"), [each.folder for each in job.inputs]
        print(f"tokenmill {shlex.join(arguments(job, is_local=True))}  # {way}")
        fields = _fields(job, is_local=is_local)
        method, path, inputs_field = _NAMES.get(job.command, (job.command, job.command, "sources"))
        if way.endswith("command"):
            where = ["--workers=1"] if is_local else ["--redis", self.url]
            return json.loads(command(*arguments(job, is_local=is_local), "--json", *where)), None
        if way.endswith("http"):
            return self._post(f"/api/{path}", {inputs_field: inputs, **fields})
        model = job.options.get("model")
        client = self._local[model and model.name] if is_local else self.fleet
        try:
            submitted = getattr(client, method)(inputs, **fields)
            return submitted.result(_TIMEOUT), None if is_local else submitted.id
        except TokenmillError as error:
            raise JobFailedError(str(error)) from None

    def check_logs(self) -> None:
        """A job that fails must fail with a message, not by a crash."""
        crashes = {line for line in self._daemon.log().splitlines() if "Traceback" in line} - self._crashes
        self._crashes |= crashes
        assert not crashes

    def _post(self, path: str, body: dict[str, Any]) -> tuple[dict[str, Any], str]:
        reply = self.server.http.post(path, json=body)
        if reply.is_client_error:
            raise JobFailedError(reply.json()["error"]["message"])
        status = self.server.ended(reply.raise_for_status().json())
        if status["state"] != "done":
            raise JobFailedError(status["error"])
        return self.server.get(f"/api/jobs/{status['id']}/result"), status["id"]
