"""One fault at a time, on real daemons and workers that run the scripted job."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.support import scripted
from tests.support.fleet import Daemon, site_environment
from tests.support.redis import RedisServer, eventually
from tests.support.scripted import release, tries
from tokenmill import Client
from tokenmill.errors import JobCancelledError, JobError
from tokenmill.jobs import CountSpec
from tools.llama_source import vocabulary

Start = Callable[..., Daemon]


@pytest.fixture
def start(redis_server: RedisServer, tmp_path: Path) -> Iterator[Start]:
    site = site_environment(tmp_path / "site", scripted.__name__)
    with ExitStack() as stack:

        def start(*flags: str, workers: int = 1, **env: str) -> Daemon:
            models, flags = {"m": vocabulary("llama-spm")}, ("--backoff=0.05", *flags)
            daemon = Daemon(redis_server.url, models, *flags, root=tmp_path, workers=workers, env=site | env)
            return stack.enter_context(daemon)

        yield start


@pytest.fixture
def client(redis_server: RedisServer) -> Iterator[Client]:
    with Client(redis_server.url) as client:
        yield client


def holder(out: Path, attempt: int = 1) -> int:
    eventually(lambda: len(tries(out)) >= attempt, f"try {attempt}")
    return tries(out)[attempt - 1]


def has_ended(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_busy_worker_serves_small_jobs_and_stops_when_cancelled(start: Start, client: Client, tmp_path: Path) -> None:
    start()
    job = client.tokenize_dataset(["hold"], model="m", out=tmp_path)
    pid = holder(tmp_path)
    for _ in range(3):
        assert client.count(["Hello world"], model="m", timeout=120) == [3]
    eventually(lambda: job.status().documents == 1, "progress")
    assert (job.status().shards_done, tries(tmp_path)) == (0, [pid])

    job.cancel()
    with pytest.raises(JobCancelledError):
        job.result(0)
    client.tokenize_dataset(["pass"], model="m", out=tmp_path / "next").result(120)
    assert tries(tmp_path / "next") == [pid]


def test_a_long_shard_keeps_its_lease_and_a_frozen_workers_moves(start: Start, client: Client, tmp_path: Path) -> None:
    start("--lease=3", workers=2)
    job = client.tokenize_dataset(["hold"], model="m", out=tmp_path)
    frozen = holder(tmp_path)
    time.sleep(4)
    assert tries(tmp_path) == [frozen]

    os.kill(frozen, signal.SIGSTOP)
    assert holder(tmp_path, 2) != frozen
    release(tmp_path)
    os.kill(frozen, signal.SIGCONT)
    job.result(120)
    assert (job.status().shards_done, job.status().documents) == (1, 1)


def test_a_task_that_keeps_killing_workers_fails_only_its_own_job(start: Start, client: Client, tmp_path: Path) -> None:
    start("--attempts=2", "--lease=600")
    with pytest.raises(JobError, match=r"tried 2 times, and the last time its worker was ended by signal 9"):
        client.tokenize_dataset(["crash"], model="m", out=tmp_path / "crash").result(120)
    assert len(set(tries(tmp_path / "crash"))) == 2

    bystander = client.tokenize_dataset(["hold"], model="m", out=tmp_path)
    holder(tmp_path)
    before, poison, after = client.submit_many(CountSpec(model="m", documents=[text]) for text in ("a", "poison", "b"))
    with pytest.raises(JobError, match="tried 2 times"):
        poison.result(120)
    assert before.result(120) == after.result(120) == [2]
    release(tmp_path)
    bystander.result(120)


def test_errors_in_a_step_do_not_cost_a_worker(start: Start, client: Client, tmp_path: Path) -> None:
    daemon = start()
    with pytest.raises(JobError, match="ZeroDivisionError: a bug"):
        client.tokenize_dataset(["bug"], model="m", out=tmp_path / "bug").result(120)
    client.tokenize_dataset(["flaky"], model="m", out=tmp_path).result(120)
    assert tries(tmp_path) == tries(tmp_path / "bug") * 3
    assert any("ZeroDivisionError" in entry.get("traceback", "") for entry in daemon.entries())


def test_a_worker_that_makes_no_progress_is_replaced(start: Start, client: Client, tmp_path: Path) -> None:
    daemon = start("--stall=3")
    client.tokenize_dataset(["hang-once"], model="m", out=tmp_path).result(120)
    assert len(set(tries(tmp_path))) == 2
    assert "made no progress for 3 s" in daemon.log()


def test_sigterm_lets_the_task_finish_and_takes_no_other(start: Start, client: Client, tmp_path: Path) -> None:
    daemon = start("--grace=600")
    job = client.tokenize_dataset(["hold", "pass"], model="m", out=tmp_path)
    holder(tmp_path)
    daemon.process.terminate()
    # The worker without a model is idle, and the daemon signals all workers together.
    eventually(lambda: len(client.fleet().workers) == 1, "the idle worker's end")
    release(tmp_path)
    assert daemon.process.wait(120) == 0
    assert (job.status().shards_done, tries(tmp_path, 1), client.fleet().workers) == (1, [], [])


@pytest.mark.parametrize(
    ("shard", "number", "grace"), [("hold", signal.SIGTERM, 0.1), ("hang-once", signal.SIGINT, 600)]
)
def test_a_task_that_outlasts_the_grace_goes_back_and_is_not_blamed(
    start: Start, client: Client, redis_server: RedisServer, tmp_path: Path, shard: str, number: int, grace: float
) -> None:
    daemon = start(f"--grace={grace}", "--lease=600", "--attempts=1")
    job = client.tokenize_dataset([shard], model="m", out=tmp_path)
    holder(tmp_path)
    daemon.process.send_signal(number)
    assert daemon.process.wait(120) == 0
    assert redis_server.client().lrange("rq:queue:tokenmill.m.steps", 0, -1) == [f"{job.id}-scripted-0".encode()]


def test_workers_do_not_outlive_their_daemon(start: Start, client: Client, tmp_path: Path) -> None:
    daemon = start("--lease=2")
    job = client.tokenize_dataset(["hang-once"], model="m", out=tmp_path)
    holder(tmp_path)
    workers = daemon.children()
    daemon.process.kill()
    eventually(lambda: all(map(has_ended, workers)), "the workers' end")
    start("--lease=2")
    job.result(120)


def test_an_old_worker_hands_back_what_a_new_one_then_runs(start: Start, client: Client, tmp_path: Path) -> None:
    start("--attempts=1", OLD_RELEASE="1")
    job = client.tokenize_dataset(["new-only"] * 3, model="m", out=tmp_path)
    eventually(lambda: job.status().waiting == "This worker has another fingerprint.", "the reason")
    client.tokenize_dataset(["pass"], model="m", out=tmp_path / "other").result(120)
    start()
    job.result(120)
    assert job.status().documents == 3


def test_worker_and_client_ride_out_a_redis_that_loses_its_data(
    start: Start, client: Client, redis_server: RedisServer, tmp_path: Path
) -> None:
    start()
    job = client.tokenize_dataset(["hold"], model="m", out=tmp_path)
    pid = holder(tmp_path)
    redis_server.kill()
    release(tmp_path)
    redis_server.start()
    job.result(120)
    assert tries(tmp_path) == [pid, pid]
