"""Real local worker processes, under faults."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from tests.support.redis import eventually
from tokenmill import Client, TokenmillError, gguf, limits, storage
from tokenmill.errors import (
    InputError,
    JobCancelledError,
    JobError,
    LimitError,
    PassingError,
    UsageError,
)
from tokenmill.jobs import MetadataSpec
from tokenmill_worker.run.local import dispatcher, pool
from tokenmill_worker.steps import STEPS
from tools.llama_source import vocabulary

SPM = vocabulary("llama-spm")


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setitem(STEPS, "export", "tests.support.scripted_job")
    monkeypatch.setattr(pool, "RETRY_DELAYS", (0.01, 0.02))
    with Client(workers=2) as client:
        yield client


@pytest.fixture
def tiny(tmp_path):
    gguf.write_gguf(tmp_path / "tiny.gguf", {"general.name": "tiny"}, {"general.name": "string"})
    return tmp_path / "tiny.gguf"


def start(client, folder, shards, script=None):
    folder.mkdir(exist_ok=True)
    for name, text in {"shards": shards, **(script or {})}.items():
        (folder / str(name)).write_text(str(text))
    return client.export(folder, out=folder, format="raw")


def attempts(folder, stage):
    """The process id of each attempt at a stage."""
    log = folder / f"{stage}.log"
    return [int(pid) for pid in log.read_text().split()] if log.exists() else []


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_shard_runs_once_and_counts_once(client, tmp_path):
    job = start(client, tmp_path, 20)
    assert job.result() == {"shards": 20}
    assert [len(attempts(tmp_path, stage)) for stage in ["begin", *range(20), "finish"]] == [1] * 22
    status = job.status()
    assert (status.state, status.shards_done, status.size_done, status.tokens) == ("done", 20, 2000, 200)


@pytest.mark.parametrize(("shards", "workers"), [(0, 1), (1, 1), (9, 2)])
def test_no_more_workers_start_than_there_are_shards(client, tmp_path, shards, workers):
    start(client, tmp_path, shards).result()
    assert len(client.dispatcher._pool.workers) == workers


def test_more_workers_start_while_the_job_is_planned(client, tmp_path):
    job = start(client, tmp_path, 9, {"begin": "hold"})
    eventually(lambda: len(client.fleet().workers) == 2)
    assert job.status().shards_total == 0


@pytest.mark.parametrize("stage", ["begin", 1, "finish"])
def test_a_dead_workers_task_runs_again(client, tmp_path, stage):
    job = start(client, tmp_path, 3, {stage: "die die"})
    job.result()
    assert len(set(attempts(tmp_path, stage))) == 3
    assert job.status().documents == 3


def test_a_task_that_keeps_killing_workers_fails_its_job_and_can_be_retried(client, tmp_path):
    job = start(client, tmp_path, 3, {1: "die die die"})
    with pytest.raises(JobError, match=r"3 workers died while running shard 1\. .* signal \d+ \(User defined"):
        job.result()
    job.retry()
    assert job.result() == {"shards": 3}


def test_a_small_job_that_kills_workers_fails_alone(client, tmp_path, tiny):
    held = start(client, tmp_path, 2, {0: "hold " * 3, 1: "hold " * 3})
    eventually(lambda: attempts(tmp_path, 0) and attempts(tmp_path, 1))
    before, poison, after = client.submit_many(MetadataSpec(location=str(name)) for name in (tiny, "/poison", tiny))
    eventually(lambda: poison.status().ended or len(attempts(tmp_path, 0) + attempts(tmp_path, 1)) > 2, "a death")
    (tmp_path / "release").touch()
    with pytest.raises(JobError, match="3 workers died while running this metadata job"):
        poison.result()
    assert before.result()["general.name"] == after.result()["general.name"] == "tiny"
    assert held.result() == {"shards": 2}


def test_passing_errors_are_retried_but_not_for_ever(client, tmp_path):
    assert start(client, tmp_path / "a", 1, {0: "stumble stumble"}).result() == {"shards": 1}
    with pytest.raises(PassingError, match="bucket is busy"):
        start(client, tmp_path / "b", 1, {0: "stumble stumble stumble"}).result()


@pytest.mark.parametrize(("act", "error", "message"), [("fail", InputError, "is bad"), ("crash", JobError, "KeyError")])
def test_a_failed_shard_stops_the_others(client, tmp_path, act, error, message):
    job = start(client, tmp_path, 50, {0: "hold", 1: act})
    with pytest.raises(error, match=message):
        job.result()
    assert message in job.status().error
    eventually(lambda: not any(worker.task for worker in client.fleet().workers))
    assert not attempts(tmp_path, 2)


def test_a_small_job_does_not_wait_for_a_shard(client, tmp_path, tiny):
    job = start(client, tmp_path, 4, {0: "hold", 1: "hold"})
    eventually(lambda: job.status().size_done == 80, "the progress of both running shards")
    assert client.metadata(tiny).result()["general.name"] == "tiny"
    assert job.status().shards_done == 0


def test_jobs_take_turns(client, tmp_path):
    long = start(client, tmp_path / "long", 100, {0: "hold", 1: "hold", 50: "hang", 51: "hang"})
    eventually(lambda: long.status().size_done == 80)
    short = start(client, tmp_path / "short", 3)
    (tmp_path / "long" / "release").touch()
    assert short.result(timeout=120) == {"shards": 3}
    assert not long.status().ended


def test_a_timeout_leaves_the_job_running_and_cancel_stops_it(client, tmp_path):
    job = start(client, tmp_path, 1, {0: "hold"})
    eventually(lambda: attempts(tmp_path, 0))
    with pytest.raises(TimeoutError):
        job.result(timeout=0.01)
    assert job.status().state == "running"
    job.cancel()
    with pytest.raises(JobCancelledError):
        job.result()
    eventually(lambda: not any(worker.task for worker in client.fleet().workers))


def test_closing_ends_even_a_stuck_worker(client, tmp_path):
    job = start(client, tmp_path, 1, {0: "hang"})
    (pid,) = eventually(lambda: attempts(tmp_path, 0))
    client.close()
    assert not psutil.pid_exists(pid)
    with pytest.raises(JobCancelledError, match="client was closed"):
        job.result()
    with pytest.raises(UsageError, match="closed"):
        client.count(["a"], model=SPM)


def test_a_frozen_workers_task_runs_again(client, tmp_path):
    assert start(client, tmp_path, 1, {0: "freeze"}).result() == {"shards": 1}
    assert not psutil.pid_exists(attempts(tmp_path, 0)[0])


def test_a_worker_that_cannot_start_fails_the_job(client, tiny, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nonesuch")
    with pytest.raises(JobError, match="cannot be started"):
        client.metadata(tiny).result()


def test_workers_keep_to_their_clients_roots(client, tiny, tmp_path):
    storage.confine([str(tmp_path / "elsewhere")])
    try:
        with pytest.raises(TokenmillError, match="elsewhere"):
            client.metadata(tiny).result()
    finally:
        storage.confine(None)


def test_a_dead_nursery_is_replaced(client, tmp_path):
    start(client, tmp_path / "a", 1).result()
    nursery = psutil.Process(attempts(tmp_path / "a", 0)[0]).parent()
    nursery.kill()
    eventually(lambda: is_gone(nursery))
    assert start(client, tmp_path / "b", 1, {0: "die"}).result() == {"shards": 1}


@pytest.mark.parametrize("forks", [False, True], ids=["alone", "with a child that lives on"])
def test_workers_die_with_a_killed_parent(tmp_path, forks):
    (tmp_path / "shards").write_text("1")
    (tmp_path / "0").write_text("hang")
    script = f"""
        import os, sys, tokenmill
        from tokenmill_worker.steps import STEPS
        STEPS["export"] = "tests.support.scripted_job"
        job = tokenmill.Client().export({str(tmp_path)!r}, out="out", format="raw")
        if {forks}: os.fork()
        sys.stdin.read()
    """
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdin=subprocess.PIPE, env=env) as parent:
        worker = psutil.Process(eventually(lambda: attempts(tmp_path, 0))[0])
        nursery = worker.parent()
        os.kill(parent.pid, signal.SIGKILL)
        eventually(lambda: is_gone(worker) and is_gone(nursery))


def test_a_script_needs_no_main_guard_and_no_close(tmp_path):
    (tmp_path / "train.py").write_text(
        f"import tokenmill\nprint('once')\nprint(tokenmill.Client().count(['Hello'], model={str(SPM)!r}))"
    )
    done = subprocess.run([sys.executable, tmp_path / "train.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("once\n[2]\n", "")


def test_a_model_that_is_written_again_is_loaded_again(client, tmp_path):
    def ids(**added):
        gguf.write_vocabulary(gguf.read_metadata(SPM), tmp_path / "model.gguf", **added)
        return client.tokenize(["<new>"], model=tmp_path / "model.gguf").result().ids(0)

    assert 32000 not in ids()
    assert ids(add_tokens=["<new>"]) == [1, 32000]


def test_workers_of_other_models_make_room(client, tmp_path):
    for number in range(7):
        (tmp_path / f"{number}.gguf").symlink_to(SPM)
        assert client.count(["Hello"], model=tmp_path / f"{number}.gguf") == [2]
    nursery = psutil.Process(client.fleet().workers[0].pid).parent()
    eventually(lambda: len(nursery.children()) == pool.MIN_PROCESSES)


def test_results_that_were_read_do_not_pile_up(client, tiny, monkeypatch):
    monkeypatch.setattr(dispatcher, "READ_SIZE", 5 * dispatcher.JOB_OVERHEAD)
    unread = client.metadata(tiny).id
    read = [job for job in (client.metadata(tiny) for _ in range(20)) if job.result()]
    with pytest.raises(JobError, match="no job"):
        client.job(read[0].id)
    assert client.job(read[-1].id).result() == client.job(unread).result() == read[0].result()


def test_a_full_queue_points_to_datasets(client, tiny, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUEUED_JOBS", 3)
    with pytest.raises(LimitError, match="dataset job"):
        client.submit_many([MetadataSpec(location=str(tiny))] * 4)
