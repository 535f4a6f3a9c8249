"""`tokenmill worker` as an operator and a producer meet it."""

import os
import re
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from rq import Callback, Queue
from rq.serializers import JSONSerializer
from rq.webhook import Webhook

import tokenmill
from tests.support.cli import tokenmill as cli
from tests.support.fleet import Daemon, Fleet, write_corpus
from tests.support.http import WebServer
from tests.support.redis import RedisServer, eventually
from tests.support.texts import variant
from tokenmill import Client, jobs
from tokenmill.errors import InputError, JobError, UsageError
from tools.llama_source import vocabulary

SMALL_MODEL = vocabulary("llama-spm")


def test_llama_cpps_cases_hold_through_the_queue(fleet: Fleet, redis_server: RedisServer, tmp_path: Path) -> None:
    with Client(fleet.url) as client:
        fox = client.tokenize(["The quick brown fox jumped over the lazy dog."], model="llama3").result(120)
        assert fox[0].tolist() == [128000, 791, 4062, 14198, 39935, 27096, 927, 279, 16053, 5679, 13]
        assert len(client.metadata("llama3").result(120)["tokenizer.ggml.tokens"]) == 128_256

    padding = tuple(f"[PAD{number}]" for number in range(38))
    models = {
        "chatml": variant("gpt-2", tmp_path, tokens=padding, controls=("<|im_end|>", "<|im_start|>")),
        "marked": variant("llama-spm", tmp_path, tokens=("<start>", "<end>")),
        "spm": SMALL_MODEL,
    }
    turn = "<|im_start|>user\nHello<|im_end|>"
    spelled = [27, 91, 320, 62, 9688, 91, 29, 7220, 198, 15496, 27, 91, 320, 62, 437, 91, 29]
    with Daemon(redis_server.url, models, root=tmp_path), Client(redis_server.url) as client:
        for model, text, add_special, parse_special, ids in [
            ("chatml", turn, False, True, [50296, 7220, 198, 15496, 50295]),
            ("chatml", turn, False, False, spelled),
            ("marked", "<start>Hello<end>", True, False, [1, 32000, 15043, 32001]),
            ("spm", "a</s>", True, False, [1, 263, 829, 29879, 29958]),
            ("spm", "a</s>", True, True, [1, 263, 2]),
        ]:
            job = client.tokenize([text], model=model, add_special=add_special, parse_special=parse_special)
            assert job.result(120)[0].tolist() == ids


def test_one_bad_job_in_a_batch_fails_alone(fleet: Fleet) -> None:
    with Client(fleet.url) as client:
        good, bad = client.submit_many(jobs.CountSpec(model="llama3", documents=[[token]]) for token in (5, 10**6))
        assert good.result(120) == [2]
        with pytest.raises(InputError, match=r"1,?000,?000"):
            bad.result(120)


def test_a_small_job_of_another_release_waits_for_another_worker(fleet: Fleet) -> None:
    queue = Queue("tokenmill.llama3.small", fleet.redis.client(), serializer=JSONSerializer)
    with Client(fleet.url) as client:
        job = client.job(queue.enqueue("tokenmill.small_job", '{"version": 99, "spec": {}}').id)
        assert "payload version 99" in eventually(lambda: job.status().waiting, "the reason")
        job.forget()


def test_a_job_queued_by_hand_calls_nothing_that_it_names(fleet: Fleet, web: WebServer, tmp_path: Path) -> None:
    redis, marker = fleet.redis.client(), str(tmp_path / "called")
    small, steps = (Queue(f"tokenmill.llama3.{lane}", redis, serializer=JSONSerializer) for lane in ("small", "steps"))
    hooks = {
        # Importing this module prints to the daemon's log.
        "on_success": Callback("this.s"),
        "on_failure": Callback("this.s"),
        "webhooks": [Webhook(web.url, status) for status in ("finished", "failed")],
    }
    step = steps.enqueue("os.mkdir", marker, **hooks)
    foreign = [small.enqueue("os.mkdir", marker, **hooks), Queue(small.name, redis).enqueue("os.mkdir", marker)]
    malformed = small.enqueue("tokenmill.small_job", '{"version": 1, "spec": {"kind": "os.mkdir"}}', **hooks)
    valid = jobs.encode(jobs.CountSpec(model="llama3", documents=["a b"])).decode()
    ours = small.enqueue("tokenmill.small_job", valid, **hooks)
    for queue in (small, steps):
        redis.rpush(queue.key, b"no such job \xff")
    with Client(fleet.url) as client:
        assert client.dispatcher.result(ours.id, 120) == b"[3]"
        for job in foreign:
            with pytest.raises(JobError, match="not a task of a tokenmill job"):
                client.dispatcher.result(job.id, 120)
        with pytest.raises(UsageError, match="not valid"):
            client.dispatcher.result(malformed.id, 120)
    eventually(lambda: step.get_status() == "failed", "the step's refusal")
    assert "Starting another" not in fleet.daemon.log()
    assert (os.path.exists(marker), web.requests, "Zen of Python" in fleet.daemon.log()) == (False, [], False)


def get(port: int, path: str) -> tuple[int, str]:
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=60) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def metric(port: int, name: str, **labels: str) -> float:
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    [value] = [one.value for family in families for one in family.samples if (one.name, one.labels) == (name, labels)]
    return value


def test_health_metrics_and_logs_follow_the_daemon_and_hold_no_secret(
    tmp_path: Path,
) -> None:
    write_corpus(tmp_path / "corpus", files=1, documents=20)
    with RedisServer(tmp_path / "redis", config="requirepass s3cret") as redis:
        url = f"redis://:s3cret@127.0.0.1:{redis.port}"
        with Daemon(url, {"m": SMALL_MODEL}, "--metrics-port=0", root=tmp_path) as daemon, Client(url) as client:
            [port] = map(int, re.findall(r"on 127\.0\.0\.1 port (\d+)", daemon.log()))
            eventually(lambda: get(port, "/readyz") == (200, "ok\n"), "readiness")
            manifest = client.tokenize_dataset([tmp_path / "corpus"], model="m", out=tmp_path / "out").result(120)
            done = {"name": "tokenmill_tasks_total", "outcome": "done"}
            eventually(
                lambda: metric(port, **done, model="m") + metric(port, **done, model="_files") == 3, "three tasks"
            )
            eventually(lambda: metric(port, "tokenmill_tokens_total", model="m"), "the shard's counts")
            assert metric(port, "tokenmill_tokens_total", model="m") == manifest["tokens"]

            [worker] = [worker for worker in client.fleet().workers if worker.model]
            assert (worker.engine, worker.version) == (manifest["engine"], tokenmill.__version__)
            assert "s3cret" not in " ".join(psutil.Process(worker.pid).cmdline())
            psutil.Process(worker.pid).kill()
            assert client.count(["a"], model="m", timeout=120) == [2]
            assert metric(port, "tokenmill_worker_restarts_total", model="m") == 1

            with pytest.raises(InputError):
                client.count([[10**6]], model="m", timeout=120)
            client.count(["b"], model="m", timeout=120)
            small = partial(metric, port, "tokenmill_small_jobs_total", model="m")
            eventually(lambda: (small(outcome="done"), small(outcome="failed")) == (2, 1), "the small jobs")
            assert metric(port, "tokenmill_small_job_seconds_bucket", model="m", le="300.0") == 2
            assert metric(port, "tokenmill_small_job_seconds_sum", model="m") > 0

            redis.kill()
            eventually(lambda: get(port, "/readyz") == (503, "Redis cannot be reached\n"), "the outage")
            assert (get(port, "/healthz")[0], metric(port, "tokenmill_redis_up")) == (200, 0)
            daemon.process.terminate()
            assert daemon.process.wait(120) == 0
    assert all({"time", "level", "message"} <= entry.keys() for entry in daemon.entries())
    assert "s3cret" not in daemon.log()


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_a_daemon_with_another_tokenizer_stands_by_until_the_live_ones_are_gone(
    redis_server: RedisServer, tmp_path: Path, ending: str
) -> None:
    url, lease = redis_server.url, "--lease=600" if ending == "stopped" else "--lease=3"
    with Daemon(url, {"m": SMALL_MODEL}, lease, root=tmp_path) as first, Client(url) as client, ExitStack() as stack:
        second = Daemon(url, {"m": vocabulary("gpt-2")}, lease, "--metrics-port=0", root=tmp_path)
        stack.callback(second.kill)
        eventually(lambda: "Standing by, since live workers serve another tokenizer" in second.log(), "the reason")
        [port] = map(int, re.findall(r"on 127\.0\.0\.1 port (\d+)", second.log()))
        eventually(lambda: get(port, "/readyz")[0] == get(port, "/healthz")[0] == 200, "both probes")
        theirs = [worker for worker in client.fleet().workers if psutil.Process(worker.pid) in second.children()]
        assert [worker.standby for worker in theirs] == [True]
        assert (
            'standing by until the workers that serve another tokenizer as "m"' in cli("status", "--redis", url).stdout
        )
        assert {tuple(client.tokenize(["Hello"], model="m").result(120).ids(0)) for _ in range(30)} == {(1, 15043)}

        if ending == "stopped":
            first.process.terminate()
            first.process.wait(120)
        first.kill()
        assert client.tokenize(["Hello"], model="m").result(120).ids(0) == [15496]
        second.await_ready()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--model", "m=missing.gguf"], 1, r'Model "m" cannot be served: .*missing\.gguf'),
        (["--model", "m=notes.txt", "--workers=2"], 1, r'Model "m" cannot be served: .*notes\.txt'),
        (["--model", "model.gguf"], 2, "Write it as NAME=PATH"),
        (["--model", "https://example.invalid/m.gguf?signature=s3cret"], 2, r"m\.gguf lacks a name"),
        (["--model", "a b=model.gguf"], 2, "cannot name a model"),
        (["--model", "m=a.gguf", "--model", "m=b.gguf"], 2, "twice"),
        (["--model", "m=a.gguf", "--root", "nowhere"], 2, "nowhere is not a folder"),
        (["--model", "m=a.gguf", "--lease=0"], 2, "--lease must be more than 0"),
        (["--model", "m=a.gguf", "--metrics-port={port}"], 2, "Choose another --metrics-port"),
        (["--model", "m=a.gguf", "--redis=unix:///{folder}/none.sock"], 1, "cannot be reached"),
    ],
)
def test_a_daemon_that_cannot_serve_ends_with_one_sentence(
    redis_server: RedisServer, tmp_path: Path, flags: list[str], status: int, message: str
) -> None:
    (tmp_path / "notes.txt").write_text("This is not a model.\n" * 9)
    flags = [flag.format(port=redis_server.port, folder=tmp_path) for flag in flags]
    command = [sys.executable, "-m", "tokenmill", "worker", "--redis", redis_server.url, *flags]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stdout) == (status, "")
    assert re.search(message, run.stderr.splitlines()[-1])
    assert not re.search("Traceback|Starting another|s3cret", run.stderr)


def test_a_model_that_crashes_every_worker_ends_the_daemon(redis_server: RedisServer, tmp_path: Path) -> None:
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if sys.orig_argv[-1].endswith('fleet.child'):\n\t"
        "sys.addaudithook(lambda event, args: event == 'open' and str(args[0]).endswith('.gguf') and os._exit(70))\n"
    )
    env = {"PYTHONPATH": str(tmp_path)}
    daemon = Daemon(redis_server.url, {"m": SMALL_MODEL}, "--backoff=0", root=tmp_path, env=env)
    assert daemon.process.wait(120) == 1
    assert "3 workers in a row failed to load it; the last exited with status 70" in daemon.entries()[-1]["message"]
