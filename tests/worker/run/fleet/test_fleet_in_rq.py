"""Real workers, as RQ's own command and classes see and steer them."""

import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from rq import Queue, Worker
from rq.serializers import JSONSerializer

from tests.support import scripted
from tests.support.fleet import Daemon, Fleet, site_environment
from tests.support.redis import RedisServer, eventually
from tests.support.scripted import release, tries
from tokenmill import Client
from tokenmill.errors import InputError, QueueError
from tools.llama_source import vocabulary


@pytest.fixture(scope="module")
def fleet(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Fleet]:
    folder = tmp_path_factory.mktemp("rq")
    site = site_environment(folder / "site", scripted.__name__)
    with (
        RedisServer(folder / "redis") as redis,
        Daemon(redis.url, {"m": vocabulary("llama-spm")}, root=folder.parent, env=site) as daemon,
    ):
        yield Fleet(redis.url, redis, daemon)
    assert "Traceback" not in daemon.log()


@pytest.fixture
def client(fleet: Fleet) -> Iterator[Client]:
    with Client(fleet.url) as client:
        yield client


def rq(fleet: Fleet, *arguments: str) -> str:
    command = [sys.executable, "-m", "rq.cli", *arguments, "--url", fleet.url]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def workers(fleet: Fleet) -> list[Worker]:
    return Worker.all(fleet.redis.client(), serializer=JSONSerializer)


def test_rq_shows_a_busy_workers_job_and_records_how_it_ended(fleet: Fleet, client: Client, tmp_path: Path) -> None:
    queue = Queue("tokenmill.m.steps", fleet.redis.client(), serializer=JSONSerializer)
    job = client.submit(scripted.job("m", tmp_path, {"a": 2}, {"a0": "hold", "a1": "fail"}))
    [pid] = eventually(lambda: tries(tmp_path, "a0"))
    [busy] = [worker for worker in workers(fleet) if worker.pid == pid]
    task = busy.get_current_job()
    assert task and (task.args, task.get_status(), task.worker_name) == ([job.id], "started", busy.name)
    shown = rq(fleet, "info", "--raw")
    assert "queue tokenmill.m.steps 1, 1 executing" in shown
    assert f"{pid}) busy tokenmill.m.small, tokenmill.m.steps, tokenmill._files.steps" in shown

    release(tmp_path)
    with pytest.raises(InputError):
        job.result(120)
    assert task.id in queue.finished_job_registry
    [failed] = queue.failed_job_registry.get_job_ids()
    assert "The input is bad" in queue.fetch_job(failed).latest_result().exc_string


def test_a_task_that_rqs_clean_up_has_failed_still_counts_once(fleet: Fleet, client: Client, tmp_path: Path) -> None:
    queue = Queue("tokenmill.m.steps", fleet.redis.client(), serializer=JSONSerializer)
    job = client.submit(scripted.job("m", tmp_path, {"a": 1}, {"a0": "hold"}))
    eventually(lambda: tries(tmp_path, "a0"))
    [task] = queue.started_job_registry.get_job_ids()
    queue.started_job_registry.cleanup(time.time() + 3600)
    assert queue.fetch_job(task).is_failed
    release(tmp_path)
    job.result(120)
    assert (job.status().shards_done, len(tries(tmp_path, "a0"))) == (1, 1)


def test_workers_obey_suspend_and_resume(fleet: Fleet, client: Client, tmp_path: Path) -> None:
    rq(fleet, "suspend")
    eventually(lambda: [worker.get_state() for worker in workers(fleet)] == ["suspended"] * 2, "idle workers to stop")
    jobs = [client.submit(scripted.job("m", tmp_path, {"a": 1})), client.submit_count(["a"], model="m")]
    time.sleep(1.5)
    assert [job.status().state for job in jobs] == ["queued"] * 2
    assert len(client.fleet().workers) == 2
    rq(fleet, "resume")
    assert [job.result(120) for job in jobs] == [{"phases": ["a"]}, [2]]


def test_a_full_redis_refuses_new_jobs_and_lets_the_old_end(fleet: Fleet, client: Client, tmp_path: Path) -> None:
    redis = fleet.redis.client()
    old = client.submit(scripted.job("m", tmp_path, {"a": 9, "free": 3}, {"a0": "hold", "free1": "die"}))
    eventually(lambda: tries(tmp_path, "a0"))
    redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(QueueError, match="out of memory"):
            client.submit(scripted.job("m", tmp_path / "new", {"a": 1}))
        with pytest.raises(QueueError, match="out of memory"):
            client.count(["a"], model="m")
        release(tmp_path)
        assert old.result(120) == {"phases": ["a", "free"]}
        assert all(job.ended for job in client.fleet().jobs)
        assert "cmdstat_blmove" not in redis.info("commandstats"), "it is refused, so an idle worker would spin"
    finally:
        redis.config_set("maxmemory", 0)


def test_clients_and_workers_wait_for_missing_replicas(
    fleet: Fleet, client: Client, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    redis = fleet.redis.client()
    old = client.submit(scripted.job("m", tmp_path, {"a": 2}, {"a0": "hold"}))
    [pid] = eventually(lambda: tries(tmp_path, "a0"))
    redis.config_set("min-replicas-to-write", 1)
    release(tmp_path)
    with Client(fleet.url) as newcomer, ThreadPoolExecutor() as threads:
        counts = threads.submit(newcomer.count, ["a"], model="m", timeout=120)
        try:
            eventually(lambda: "Waiting" in caplog.text and "min-replicas-to-write" in fleet.daemon.log(), "both waits")
        finally:
            redis.config_set("min-replicas-to-write", 0)
        assert counts.result() == [2]
    old.result(120)
    assert tries(tmp_path, "a0") == tries(tmp_path, "a1") == [pid]
