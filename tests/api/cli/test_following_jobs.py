"""Waiting for jobs: progress, Ctrl-C, `status`, `cancel` and `retry`."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import threading

import psutil
import pytest

from tests.support.cli import SCRIPT, tokenmill
from tests.support.fleet import Daemon
from tests.support.programs import free_port
from tests.support.redis import RedisServer, eventually
from tokenmill import AsyncClient, Client, async_client, deadline
from tools.llama_source import vocabulary

SPM = vocabulary("llama-spm")


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell starts a background job with SIGINT ignored. Children inherit that, but not a handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def redis(tmp_path_factory):
    """It knows the model "spm", and no worker serves it."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        tokenmill("declare", "spm", "--redis", server.url)
        yield server


@pytest.fixture
def job(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "Hello"}\n')
    return ["tokenize", tmp_path / "a.jsonl", "--out", tmp_path / "out"]


def test_a_detached_job_can_be_watched_cancelled_and_retried(redis, job, tmp_path):
    def run(*arguments, code=0):
        return tokenmill(*arguments, code=code, env={"TOKENMILL_REDIS_URL": redis.url})

    job_id = json.loads(run(*job, "--model", "spm", "--detach", "--json").stdout)["job"]
    assert "waiting for a worker" in run("status", job_id).stdout
    assert "is cancelled" in run("cancel", job_id).stdout
    assert "cancelled" in run("status", job_id, "--wait", code=1).stderr
    run("retry", job_id)
    with Daemon(redis.url, {"spm": SPM}, root=tmp_path):
        status = json.loads(run("status", job_id, "--wait", "--json").stdout)
        overview = run("status").stdout
        workers = json.loads(run("status", "--json").stdout)["workers"]
    assert (status["state"], status["documents"], status["tokens"]) == ("done", 1, 2)
    assert job_id in overview
    assert all(str(worker["pid"]) in overview for worker in workers)
    assert {worker["model"] for worker in workers} == {"spm", None}
    assert "already ended" in run("cancel", job_id).stdout
    assert "nonesuch" in run("retry", "nonesuch", code=1).stderr


def test_an_unreachable_redis_is_named_without_its_password():
    port = free_port()
    run = tokenmill("status", "--redis", f"redis://:hunter2@127.0.0.1:{port}", code=1)
    assert str(port) in run.stderr
    assert "hunter2" not in run.stderr


@pytest.mark.parametrize("redis_dies", [False, True])
def test_ctrl_c_while_waiting_for_a_worker(redis, job, redis_dies):
    command = [SCRIPT, *job, "--model", "spm", "--redis", redis.url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "waiting for a worker" in process.stderr.readline()
        if redis_dies:
            redis.kill()
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == 130
    assert "To resume, run the job again without --overwrite." in said
    assert ("may go on" in said) == redis_dies
    if not redis_dies:
        with Client(redis.url) as client:
            assert [job.state for job in client.fleet().jobs] == ["cancelled"]


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_ctrl_c_stops_the_workers(tmp_path):
    (tmp_path / "a.jsonl").write_text(('{"text": "' + "Hello there. " * 80 + '"}\n') * 50_000)
    flags = [
        "--model",
        SPM,
        "--out",
        tmp_path / "out",
        "--engine",
        "llama.cpp",
        "--workers",
        "2",
        "--shard-size",
        "2MB",
    ]
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [SCRIPT, "tokenize", tmp_path / "a.jsonl", *flags],
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        start_new_session=True,
    )
    os.close(terminal)
    shown = b""
    while b"left" not in shown:
        shown += os.read(screen, 4096)
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    while b"resume" not in shown:
        shown += os.read(screen, 4096)
    assert process.wait() == 130
    os.close(screen)
    assert b"\r[" in shown
    assert b"B/s" in shown
    assert b"Traceback" not in shown
    assert len(family) == 3
    assert not any(member.is_running() for member in family)


async def test_tasks_that_wait_hold_no_thread_and_starve_nobody(redis, tmp_path, monkeypatch):
    # Or on a busy machine, a call that times out might not learn why.
    for module in (deadline, async_client):
        monkeypatch.setattr(module, "GRACE_SECONDS", 60)
    tokenmill("declare", "idle", "--redis", redis.url)
    threads = threading.active_count()
    with Daemon(redis.url, {"spm": SPM}, root=tmp_path):
        async with AsyncClient(redis.url) as client:
            waiting = [asyncio.create_task(client.count(["a"], model="idle")) for _ in range(300)]
            for _ in range(5):
                assert await client.count(["Hello"], model="spm", timeout=120) == [2]
            assert threading.active_count() - threads < 30
            with pytest.raises(TimeoutError, match="waiting for a worker"):
                await client.count(["a"], model="idle", timeout=0.01)
            for task in waiting:
                task.cancel()
            await asyncio.wait(waiting)
            assert all(task.cancelled() for task in waiting)
    with Client(redis.url) as client:
        eventually(lambda: not any(queue.small for queue in client.fleet().queues), "cancelled counts to go")
