"""The workers and servers that all pipelines share, and the ways to give them a job."""

import io
import json
import shlex
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from tests.seams.model import Dataset, Job
from tests.seams.vocabularies import Vocabulary, build_all
from tests.support.fleet import Daemon
from tests.support.redis import RedisServer, eventually
from tests.support.serve import Server
from tokenmill import Client, TokenmillError, cli

# How often each is drawn. A local command starts workers of its own, which takes as long as a whole pipeline.
WAYS = {
    "local client": 16,
    "local command": 1,
    "local http": 6,
    "fleet client": 6,
    "fleet client, after a cancelled run": 4,
    "fleet command": 10,
    "fleet http": 6,
}
# For a command whose names differ from its own: the client's method, the endpoint, and the field with the inputs.
_NAMES = {
    "tokenize": ("tokenize_dataset", "datasets", "inputs"),
    "score": ("score_dataset", "score-datasets", "inputs"),
    "embed": ("embed_dataset", "embed-datasets", "inputs"),
    "export": ("export", "exports", "source"),
}
_TIMEOUT = 120


class JobFailedError(Exception):
    """With the message that the user got."""


class Outcome(NamedTuple):
    result: dict[str, Any]
    # If a server knows the job.
    server: Server | None = None
    job_id: str = ""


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
        self._url, self._fleet = redis.url, stack.enter_context(Client(redis.url))
        roots = ["--root", folder, "--root", bucket]
        self._server = stack.enter_context(Server("--redis", redis.url, *roots, cwd=folder))
        self._local_server = stack.enter_context(Server("--model", paths["decoder"], *roots, cwd=folder))
        # A client for each model, so that none has to drop its workers for another's.
        self._local = {name: stack.enter_context(Client(workers=2)) for name in [*paths, None]}

    def run(self, job: Job, way: str) -> Outcome:
        print(f"tokenmill {shlex.join(arguments(job, is_local=True))}  # {way}")
        is_local, model = way.startswith("local"), job.options.get("model")
        if way.endswith("command"):
            where = ["--workers=1"] if is_local else ["--redis", self._url]
            return Outcome(json.loads(command(*arguments(job, is_local=is_local), "--json", *where)))
        if way == "fleet http":
            return _post(self._server, job, _fields(job, is_local=False))
        if way == "local http" and model in (None, self.vocabularies["decoder"]):
            fields = {name: value for name, value in _fields(job, is_local=True).items() if name != "model"}
            return _post(self._local_server, job, fields)
        try:
            if is_local:
                return Outcome(_submit(self._local[model and model.name], job).result(_TIMEOUT))
            if way.endswith("cancelled run"):
                first = _submit(self._fleet, job)
                eventually(lambda: first.status().phase or first.status().ended, "the job's first phase")
                first.cancel()
            submitted = _submit(self._fleet, job)
            return Outcome(submitted.result(_TIMEOUT), self._server, submitted.id)
        except TokenmillError as error:
            raise JobFailedError(str(error)) from None

    def check_logs(self) -> None:
        """A job that fails must fail with a message, not by a crash."""
        crashes = {line for line in self._daemon.log().splitlines() if "Traceback" in line} - self._crashes
        self._crashes |= crashes
        assert not crashes


def _submit(client: Client, job: Job) -> Any:
    method = getattr(client, _names(job)[0])
    return method([each.folder for each in job.inputs], **_fields(job, is_local=client.is_local))


def _post(server: Server, job: Job, fields: dict[str, Any]) -> Outcome:
    _, path, inputs_field = _names(job)
    reply = server.http.post(f"/api/{path}", json={inputs_field: [each.folder for each in job.inputs], **fields})
    if reply.is_client_error:
        raise JobFailedError(reply.json()["error"]["message"])
    status = server.ended(reply.raise_for_status().json())
    if status["state"] != "done":
        raise JobFailedError(status["error"])
    return Outcome(server.get(f"/api/jobs/{status['id']}/result"), server, status["id"])


def _names(job: Job) -> tuple[str, str, str]:
    return _NAMES.get(job.command, (job.command, job.command, "sources"))
