"""`docker compose up` on the real file, with three worker containers."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import pytest

from tests.deploy.containers.engine import Engine, succeeded
from tests.deploy.containers.site import HUB_MODEL, HUB_TOKEN, TOKENIZER, hashes, write_corpus
from tests.support import manifests
from tests.support.http import Hub
from tests.support.manifests import SECRETS
from tests.support.programs import program
from tests.support.real_tokenizers import real_tokenizer
from tests.support.redis import eventually
from tokenmill import Client, Tokenizer
from tokenmill.client import Job

# The image has no such user, so it has no home either.
USER = 1234
NETWORK = "tokenmill_default"


class Compose:
    def __init__(self, engine: Engine, deploy: Path) -> None:
        self.engine = engine
        self._file = deploy / "compose/compose.yaml"

    def __call__(self, *arguments: object) -> str:
        return succeeded(self.engine.attempt(program("docker-compose"), "--file", self._file, *arguments))

    def up(self) -> None:
        """It waits for the file's own health checks."""
        self("up", "--detach", "--wait", "--wait-timeout=300", "--scale=worker=3")

    def give_workers(self, cores: float) -> None:
        self.engine.docker("update", f"--cpus={cores}", *self("ps", "--all", "--quiet", "worker").split())

    def freeze_a_busy_worker(self, client: Client, job: Job[Any], spared: str = "") -> str:
        """Pause a container while it holds a task, so that a fault surely meets work in progress."""

        def busy() -> list[str]:
            return [worker.host for worker in client.fleet().workers if worker.task and worker.host != spared]

        def freeze() -> str | None:
            assert not job.status().ended, "The job ended before the fault."
            for container in busy()[:1]:
                self.engine.docker("pause", container)
                if container in busy():
                    return container
                self.engine.docker("unpause", container)
            return None

        return eventually(freeze, "a busy worker")


@pytest.fixture
def data(tmp_path: Path) -> Path:
    (folder := tmp_path / "data").mkdir()
    os.chown(folder, USER, USER)
    return folder


@pytest.fixture
def compose(engine: Engine, deploy: Path, data: Path, hub: Hub, monkeypatch: pytest.MonkeyPatch) -> Compose:
    settings = {"TOKENMILL_DATA": str(data), "TOKENMILL_USER": f"{USER}:{USER}", "TOKENMILL_MODEL": HUB_MODEL}
    manifests.fill_in(deploy / "compose/.env.example", SECRETS | settings | {"HF_TOKEN": HUB_TOKEN})
    with open(deploy / "compose/.env", "a") as file:
        file.write(f"HF_ENDPOINT={hub.url}\n")
    monkeypatch.setenv("TOKENMILL_REDIS_PASSWORD", SECRETS["TOKENMILL_REDIS_PASSWORD"])
    compose = Compose(engine, deploy)
    compose.up()
    return compose


def steps(client: Client, corpus: Path, folder: Path, model: Path | str) -> dict[str, Callable[[], Job[Any]]]:
    """By the name of the folder that each writes."""
    tokens, unique, rows = folder / "tokens", folder / "unique", folder / "rows"
    return {
        "tokens": lambda: client.tokenize_dataset([corpus], model=model, out=tokens, shard_size=500_000),
        "unique": lambda: client.dedup([tokens], out=unique),
        "rows": lambda: client.export(unique, out=rows, format="parquet", shuffle=1, pack=2048, part_size=1_000_000),
    }


def test_each_step_outlasts_a_kill_a_cut_and_a_restart_of_redis(compose: Compose, data: Path, tmp_path: Path) -> None:
    corpus, engine = write_corpus(data / "corpus.jsonl", 10_000), compose.engine
    with Client(workers=2) as local:
        calm = steps(local, corpus, tmp_path / "calm", real_tokenizer(TOKENIZER))
        results = {name: submit().result() for name, submit in calm.items()}
    assert (results["tokens"]["documents"], results["unique"]["documents"]) == (10_000, 9_000)

    with Client("redis://127.0.0.1:6379") as client:
        for submit in steps(client, corpus, data, "llama3").values():
            # On a fast machine, a task would be over before it could be caught.
            compose.give_workers(cores=0.1)
            job = submit()
            killed = compose.freeze_a_busy_worker(client, job)
            cut_off = compose.freeze_a_busy_worker(client, job, spared=killed)
            engine.docker("kill", killed)
            engine.docker("network", "disconnect", NETWORK, cut_off)
            compose.give_workers(cores=1)
            # It goes on with its task, and can still write to the folder.
            engine.docker("unpause", cut_off)
            assert not job.status().ended
            compose("restart", "redis")
            job.result(600)
            engine.docker("network", "connect", NETWORK, cut_off)
            engine.docker("start", killed)
            eventually(lambda: len({one.host for one in client.fleet().workers if one.model}) == 3, "all workers")

    # Only now, so that a late worker has had every chance to do harm.
    compose("stop")
    for name in results:
        assert hashes(data / name) == hashes(tmp_path / "calm" / name), name
    assert "Traceback" not in compose("logs")
    assert {engine.inspect(one)["State"]["ExitCode"] for one in compose("ps", "--all", "--quiet").split()} == {0}


def test_the_manuals_command_and_the_published_server(compose: Compose, data: Path) -> None:
    (data / "corpus.jsonl").write_text('{"text": "Hello world"}\n')
    compose("run", "--rm", "worker", "tokenize", data / "corpus.jsonl", "--model=llama3", "--out", data / "out")
    assert (data / "out/manifest.json").stat().st_uid == USER

    def tokenize(token: str) -> httpx.Response:
        headers, body = {"Authorization": f"Bearer {token}"}, {"content": "Hello world"}
        return httpx.post("http://127.0.0.1:8080/tokenize", json=body, headers=headers, trust_env=False, timeout=120)

    expected = Tokenizer(real_tokenizer(TOKENIZER)).encode("Hello world", add_special=False)
    assert tokenize(SECRETS["TOKENMILL_SERVE_TOKEN"]).json() == {"tokens": list(expected)}
    assert tokenize("wrong").status_code == 401
