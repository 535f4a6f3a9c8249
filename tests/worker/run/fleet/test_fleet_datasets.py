"""Real datasets through Redis."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil
import pytest

from tests.support import bad_disk
from tests.support.fleet import Daemon, Fleet, arrays, site_environment, write_corpus
from tests.support.http import WebServer
from tests.support.redis import RedisServer, eventually
from tokenmill import Client, open_dataset, storage
from tokenmill.errors import DatasetError, InputError, StorageError, TokenmillError
from tokenmill.jobs import DatasetSpec, MetadataSpec, TokenizeSpec
from tools.llama_source import vocabulary

MODEL = vocabulary("gpt-2")
OPTIONS: dict[str, Any] = {"shard_size": 20_000}
HOLD_AFTER_A_PART = {"BAD_DISK_HOLD": "out/shards/*-000.json"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("fleet") / "corpus"
    write_corpus(folder, files=3, documents=300)
    return folder


@pytest.fixture(scope="module")
def local(corpus: Path) -> Path:
    with Client(workers=1) as client:
        client.tokenize_dataset([corpus], model=MODEL, out=corpus.parent / "local", **OPTIONS).result(120)
    return corpus.parent / "local"


def tokenmill(*arguments: object) -> str:
    command = [sys.executable, "-m", "tokenmill", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_two_daemons_finish_a_detached_job_with_the_files_of_one_local_worker(
    redis_server: RedisServer, corpus: Path, local: Path, tmp_path: Path
) -> None:
    url, out, redis = redis_server.url, tmp_path / "data/out", redis_server.client()
    tokenmill("declare", "m", "--redis", url)
    command = [
        "tokenize",
        corpus,
        "--model=m",
        "--out",
        out,
        "--shard-size=20000",
        "--detach",
        "--json",
        "--redis",
        url,
    ]
    job = json.loads(tokenmill(*command))["job"]
    assert json.loads(tokenmill(*command))["job"] == job
    assert redis.llen("tokenmill:backlog:m") == 2

    # Its disk holds the first daemon up until the second has done a task.
    env = site_environment(tmp_path / "site", bad_disk.__name__) | bad_disk.prepare(tmp_path)
    flags = (url, {"m": MODEL}, f"--root={corpus}")
    with Daemon(*flags, root=tmp_path, env=env | HOLD_AFTER_A_PART) as slow:
        eventually(lambda: list(out.glob("shards/*.json")), "the first daemon's part")
        with Daemon(*flags, root=tmp_path), Client(url) as client:
            eventually(lambda: all(done(redis, worker.id) for worker in client.fleet().workers if worker.model), "both")
            bad_disk.release(tmp_path)
            eventually(lambda: not redis.exists("tokenmill:backlog:m"), "an empty backlog")
            assert client.job(job).result(0)["documents"] == 900
        assert "warning" not in slow.log()
    assert arrays(out) == arrays(local)


def done(redis: Any, worker: str) -> int:
    return int(redis.hget(f"rq:worker:{worker}", "successful_job_count") or 0)


def test_a_full_disk_fails_the_job_and_it_resumes_from_storage(
    redis_server: RedisServer, corpus: Path, local: Path, tmp_path: Path
) -> None:
    out = tmp_path / "data/out"
    env = site_environment(tmp_path / "site", bad_disk.__name__) | bad_disk.prepare(tmp_path)
    daemon = Daemon(redis_server.url, {"m": MODEL}, f"--root={corpus}", root=tmp_path, env=env | HOLD_AFTER_A_PART)
    with daemon, Client(redis_server.url) as client:
        job = client.tokenize_dataset([corpus], model="m", out=out, **OPTIONS)
        first = eventually(lambda: sorted(out.glob("shards/*-000.json")), "a part")[0]
        written = first.stat().st_mtime_ns
        bad_disk.fail_once(tmp_path, "ENOSPC")
        bad_disk.release(tmp_path)
        with pytest.raises(StorageError, match=r"No space left on device.*resume"):
            job.result(120)

        redis_server.client().flushall()
        again = client.tokenize_dataset([corpus], model="m", out=out, **OPTIONS)
        again.result(120)
        assert again.status().size_resumed > 0
    assert first.stat().st_mtime_ns == written
    assert arrays(out) == arrays(local)


def test_two_runs_and_a_late_worker_of_an_overwritten_plan_leave_a_right_dataset(
    redis_server: RedisServer, corpus: Path, local: Path, tmp_path: Path
) -> None:
    out = tmp_path / "data/out"
    env = site_environment(tmp_path / "site", bad_disk.__name__) | bad_disk.prepare(tmp_path)
    flags = (redis_server.url, {"m": MODEL}, f"--root={corpus}", "--lease=600", "--backoff=0.05")
    env |= {"BAD_DISK_HOLD": "out/shards/*.npy"}
    with Daemon(*flags, root=tmp_path, env=env), Client(redis_server.url) as client:
        old = client.tokenize_dataset([corpus], model="m", out=out, append_eos=True, **OPTIONS)
        eventually(lambda: list(out.glob("shards/*.npy")), "the old plan's first file")
        [late] = [psutil.Process(worker.pid) for worker in client.fleet().workers if worker.model]
        late.suspend()
        bad_disk.release(tmp_path)
        with Daemon(*flags, root=tmp_path, workers=2):
            options = {"model": "m", "out": out, **OPTIONS}
            new = client.tokenize_dataset([corpus], overwrite=True, **options)
            eventually(lambda: new.status().shards_total, "the new plan")
            twin = client.tokenize_dataset([corpus], max_rejects=1, **options)
            assert new.result(120)["tokens"] == twin.result(120)["tokens"]
            late.resume()
            with pytest.raises(DatasetError, match="overwritten"):
                old.result(120)
            eventually(lambda: not any(worker.task for worker in client.fleet().workers), "the late worker")
    assert arrays(local).items() <= arrays(out).items()
    assert [ids.tolist() for ids in open_dataset(out)] == [ids.tolist() for ids in open_dataset(local)]


def test_a_daemon_with_a_model_url_and_an_s3_root_keeps_nothing_on_its_disk(
    redis_server: RedisServer, web: WebServer, bucket: str, corpus: Path, local: Path, tmp_path: Path
) -> None:
    (web.folder / "model.gguf").symlink_to(MODEL)
    for path in corpus.iterdir():
        storage.write(f"{bucket}/corpus/{path.name}", path.read_bytes())
    home = tmp_path / "home"
    home.mkdir()
    env = {"HOME": str(home), "TOKENMILL_CACHE": str(tmp_path / "cache")}
    models = {"m": f"{web.url}/model.gguf?signature=s3cret"}
    with Daemon(redis_server.url, models, root=bucket, env=env) as daemon, Client(redis_server.url) as client:
        client.tokenize_dataset([f"{bucket}/corpus"], model="m", out=f"{bucket}/out", **OPTIONS).result(120)
        with pytest.raises(StorageError, match="outside this daemon's roots"):
            client.tokenize_dataset([f"{bucket}/corpus"], model="m", out=tmp_path / "out").result(120)
        shown = daemon.log() + repr(client.fleet()) + storage.read(f"{bucket}/out/plan.json").decode()
    assert [ids.tolist() for ids in open_dataset(f"{bucket}/out")] == [ids.tolist() for ids in open_dataset(local)]
    assert "s3cret" not in shown
    assert os.listdir(home) == []


def test_roots_hold_against_dots_and_links(redis_server: RedisServer, corpus: Path, tmp_path: Path) -> None:
    root, outside = tmp_path / "root", tmp_path / "outside"
    write_corpus(root / "corpus", files=1, documents=3)
    outside.mkdir()
    (root / "exit").symlink_to(outside)
    (root / "link.jsonl").symlink_to(corpus / "0.jsonl")
    with Daemon(redis_server.url, {"m": MODEL}, root=root), Client(redis_server.url) as client:
        # The dispatcher sends paths as they are, where the client would tidy them.
        for spec in [
            DatasetSpec(model="m", inputs=(f"{root}/corpus",), out=f"{root}/../outside"),
            DatasetSpec(model="m", inputs=(f"{root}/corpus",), out=f"{root}/exit/out"),
            DatasetSpec(model="m", inputs=(f"{root}/link.jsonl",), out=f"{root}/out"),
            DatasetSpec(model="m", inputs=(), files_from=f"{root}/link.jsonl", out=f"{root}/out"),
            TokenizeSpec(model="m", documents=["text"], out=f"{root}/exit/small"),
            MetadataSpec(model="m", out=f"{root}/exit/model.json"),
            MetadataSpec(location=str(MODEL)),
        ]:
            with pytest.raises(TokenmillError, match="outside this daemon's roots"):
                client.dispatcher.result(client.dispatcher.submit(spec), 120)
    assert os.listdir(outside) == []


def test_a_rejected_record_fails_the_job_with_its_file_and_line(fleet: Fleet, tmp_path: Path) -> None:
    (tmp_path / "a.jsonl").write_text('{"text": "fine"}\n' * 500 + '{"content": "x"}\n' + '{"text": "fine"}\n' * 500)
    with Client(fleet.url) as client:
        options: dict[str, Any] = {"model": "llama3", "out": tmp_path / "out", "shard_size": 1000}
        with pytest.raises(InputError, match=r"a\.jsonl, line 501"):
            client.tokenize_dataset([tmp_path / "a.jsonl"], **options).result(120)
        manifest = client.tokenize_dataset([tmp_path / "a.jsonl"], max_rejects=1, **options).result(120)
    assert (manifest["documents"], manifest["rejected"]) == (1000, 1)
