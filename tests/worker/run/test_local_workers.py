"""Real local worker processes, under faults."""

import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.support import scripted
from tests.support.fleet import site_environment
from tests.support.redis import eventually
from tests.support.scripted import has_ended, tries
from tokenmill import Client, TokenmillError, gguf, limits, storage
from tokenmill.errors import JobCancelledError, JobError, LimitError, UsageError
from tokenmill.jobs import MetadataSpec
from tokenmill_worker.run.local import dispatcher, pool
from tokenmill_worker.run.local.forkserver import ForkServer
from tools.llama_source import vocabulary

SPM = vocabulary("llama-spm")


@pytest.fixture
def client(monkeypatch, tmp_path):
    site_environment(tmp_path / "site", scripted.__name__)
    monkeypatch.syspath_prepend(tmp_path / "site")
    with Client(workers=2) as client:
        yield client


@pytest.fixture
def tiny(tmp_path):
    gguf.write_gguf(tmp_path / "tiny.gguf", {"general.name": "tiny"}, {"general.name": "string"})
    return tmp_path / "tiny.gguf"


def start(client, folder, tasks, acts=None):
    return client.submit(scripted.job(SPM, folder, {"a": tasks}, acts))


@pytest.mark.slow
@pytest.mark.parametrize(("shards", "workers"), [(0, 1), (1, 1), (9, 2)])
def test_no_more_workers_start_than_there_are_shards(client, tmp_path, shards, workers):
    start(client, tmp_path, shards).result()
    assert len(client.dispatcher._pool.workers) == workers


def test_more_workers_start_while_the_job_is_planned(client, tmp_path):
    job = start(client, tmp_path, 9, {"plan": "hold"})
    eventually(lambda: len(client.fleet().workers) == 2)
    assert job.status().shards_total == 0


def test_a_worker_of_another_model_takes_tasks_that_need_none(client, tmp_path, tiny):
    client.metadata(tiny).result()
    [other] = client.fleet().workers
    client.submit(scripted.job(SPM, tmp_path, {"a": 1, "free": 2})).result()
    assert other.pid in tries(tmp_path, "free1")
    assert other.pid not in tries(tmp_path, "plan") + tries(tmp_path, "a0")


def test_closing_ends_even_a_stuck_worker(client, tmp_path):
    job = start(client, tmp_path, 1, {"a0": "hang"})
    (pid,) = eventually(lambda: tries(tmp_path, "a0"))
    client.close()
    assert not psutil.pid_exists(pid)
    with pytest.raises(JobCancelledError, match="client was closed"):
        job.result()
    with pytest.raises(UsageError, match="closed"):
        client.count(["a"], model=SPM)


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


def test_a_dead_fork_server_is_replaced(client, tmp_path):
    start(client, tmp_path / "a", 1).result()
    server = psutil.Process(tries(tmp_path / "a", "a0")[0]).parent()
    server.kill()
    eventually(lambda: has_ended(server))
    assert start(client, tmp_path / "b", 1, {"a0": "die"}).result() == {"phases": ["a"]}


@pytest.mark.parametrize("forks", [False, True], ids=["alone", "with a child that lives on"])
def test_workers_die_with_a_killed_parent(tmp_path, forks):
    script = f"""
        import os, sys, tokenmill
        from {scripted.__name__} import job
        client = tokenmill.Client()
        client.submit(job({str(SPM)!r}, {str(tmp_path)!r}, dict(a=1), dict(a0="hang")))
        if {forks}: os.fork()
        sys.stdin.read()
    """
    env = os.environ | site_environment(tmp_path / "site", scripted.__name__)
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdin=subprocess.PIPE, env=env) as parent:
        worker = psutil.Process(eventually(lambda: tries(tmp_path, "a0"))[0])
        server = worker.parent()
        os.kill(parent.pid, signal.SIGKILL)
        eventually(lambda: has_ended(worker) and has_ended(server))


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
    server = psutil.Process(client.fleet().workers[0].pid).parent()
    eventually(lambda: len(server.children()) == pool.MIN_PROCESSES)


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


def test_a_worker_that_is_reaped_after_its_client_closed_raises_an_error_that_is_expected():
    server = ForkServer(fork=False)
    server.close()
    with pytest.raises(ConnectionError):
        server.reap(1)
