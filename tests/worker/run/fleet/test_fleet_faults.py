"""Faults that only a fleet has, on real daemons that run the scripted job. test_dispatchers.py has the others."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from tests.support import scripted
from tests.support.fleet import Daemon, site_environment
from tests.support.redis import RedisServer, eventually
from tests.support.scripted import has_ended, release, tries
from tokenmill import Client
from tokenmill.client import Job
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


def submit(client: Client, out: Path, *acts: str) -> Job[Any]:
    """A job of one phase, with a task for each of `acts`."""
    return client.submit(scripted.job("m", out, {"a": len(acts)}, {f"a{index}": act for index, act in enumerate(acts)}))


def holder(out: Path, attempt: int = 1) -> int:
    return eventually(lambda: tries(out, "a0")[attempt - 1 :], f"try {attempt}")[0]


def test_a_long_task_keeps_its_lease_and_a_frozen_workers_moves(start: Start, client: Client, tmp_path: Path) -> None:
    start("--lease=3", workers=2)
    job = submit(client, tmp_path, "hold hold")
    frozen = holder(tmp_path)
    time.sleep(4)
    assert tries(tmp_path, "a0") == [frozen]

    os.kill(frozen, signal.SIGSTOP)
    assert holder(tmp_path, 2) != frozen
    release(tmp_path)
    os.kill(frozen, signal.SIGCONT)
    job.result(120)
    assert (job.status().shards_done, job.status().documents) == (1, 1)


def test_every_worker_takes_tasks_that_need_no_model(start: Start, client: Client, tmp_path: Path) -> None:
    start()
    job = client.submit(scripted.job("m", tmp_path, {"a": 5, "free": 2}, {"free0": "hold", "free1": "hold"}))
    eventually(lambda: tries(tmp_path, "free0") and tries(tmp_path, "free1"), "both workers")
    [with_model] = [worker.pid for worker in client.fleet().workers if worker.model]
    assert {pid for index in range(5) for pid in tries(tmp_path, f"a{index}")} == {with_model}
    release(tmp_path)
    job.result(120)


def test_sigterm_lets_the_task_finish_and_takes_no_other(start: Start, client: Client, tmp_path: Path) -> None:
    daemon = start("--grace=600")
    job = submit(client, tmp_path, "hold", "work")
    holder(tmp_path)
    daemon.process.terminate()
    # The worker without a model is idle, and the daemon signals all workers together.
    eventually(lambda: len(client.fleet().workers) == 1, "the idle worker's end")
    release(tmp_path)
    assert daemon.process.wait(120) == 0
    assert (job.status().shards_done, tries(tmp_path, "a1"), client.fleet().workers) == (1, [], [])


@pytest.mark.parametrize(("act", "number", "grace"), [("hold", signal.SIGTERM, 0.1), ("hang", signal.SIGINT, 600)])
def test_a_task_that_outlasts_the_grace_goes_back_and_is_not_blamed(
    start: Start, client: Client, redis_server: RedisServer, tmp_path: Path, act: str, number: int, grace: float
) -> None:
    daemon, redis = start(f"--grace={grace}", "--lease=600", "--attempts=1"), redis_server.client()
    job = submit(client, tmp_path, act)
    holder(tmp_path)
    daemon.process.send_signal(number)
    assert daemon.process.wait(120) == 0
    [task] = redis.lrange("rq:queue:tokenmill.m.steps", 0, -1)
    assert task.decode().startswith(job.id) and task.endswith(b"_a-0")
    assert not redis.exists("rq:wip:tokenmill.m.steps", "rq:failed:tokenmill.m.steps", "rq:workers")


def test_workers_do_not_outlive_their_daemon(start: Start, client: Client, tmp_path: Path) -> None:
    daemon = start("--lease=2")
    job = submit(client, tmp_path, "hang")
    holder(tmp_path)
    workers = daemon.children()
    daemon.process.kill()
    eventually(lambda: all(map(has_ended, workers)), "the workers' end")
    start("--lease=2")
    job.result(120)


def test_an_old_worker_hands_back_what_a_new_one_then_runs(start: Start, client: Client, tmp_path: Path) -> None:
    start("--attempts=1", OLD_RELEASE="1")
    job = submit(client, tmp_path, *["new-only " * 1000] * 3)
    eventually(lambda: job.status().waiting == "This worker writes other bytes.", "the reason")
    submit(client, tmp_path / "other", "work").result(120)
    start()
    job.result(120)
    assert job.status().documents == 3


def test_worker_and_client_ride_out_a_redis_that_loses_its_data(
    start: Start, client: Client, redis_server: RedisServer, tmp_path: Path
) -> None:
    start()
    job = submit(client, tmp_path, "hold")
    pid = holder(tmp_path)
    redis_server.kill()
    release(tmp_path)
    redis_server.start()
    job.result(120)
    assert tries(tmp_path, "a0") == [pid, pid]
