"""What the queue costs: `python -m bench.queue [dataset] [small] [rq] [scale] [fleet] [moves] [suspending]`.

Llama 3, one worker, loopback. It exits with status 1 if a figure is on the wrong side of its floor.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from rq import Queue, SimpleWorker, suspension

from bench import stand_ins
from bench.corpora import corpus
from tests.support import scripted
from tests.support.fleet import Daemon, arrays, site_environment
from tests.support.redis import RedisServer, eventually
from tests.support.reference import reference
from tokenmill import Client
from tokenmill.jobs import TokenizeSpec
from tools.llama_source import vocabulary

MODEL = vocabulary("llama-bpe")
ROUNDS = 5
BULK_JOBS = 20_000
SINGLE_JOBS = 1_000
RQ_JOBS = 1_000
SHARDS = 100_000
# They take 6 GB of memory.
STAND_INS = 500
# What a worker needs for the largest default shard.
TASK_SECONDS = 3
SAMPLE_SECONDS = 6

missed: list[str] = []


def report(line: str, *, meets_floor: bool) -> None:
    print(line if meets_floor else f"{line}: MISSES ITS FLOOR")
    missed.extend([] if meets_floor else [line])


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def tokenmill(*arguments: object) -> None:
    subprocess.run([Path(sys.executable).with_name("tokenmill"), *map(str, arguments)], check=True, capture_output=True)


def start_daemon(server: RedisServer, folder: Path, *inputs: Path) -> Daemon:
    roots = [f"--root={path.parent}" for path in inputs]
    return Daemon(server.url, {"llama3": MODEL}, "--reconcile=2", *roots, root=folder)


def redis_load(redis: Any) -> float:
    """Milliseconds of Redis's CPU time a second, over the next few seconds."""
    before = redis.info("cpu")
    time.sleep(SAMPLE_SECONDS)
    after = redis.info("cpu")
    return float(sum(after[kind] - before[kind] for kind in ("used_cpu_sys", "used_cpu_user"))) * 1000 / SAMPLE_SECONDS


def dataset(server: RedisServer, folder: Path) -> None:
    """Whole commands, alternating. Each round has a new daemon, so that no word cache is warm."""
    inputs = [corpus(name) for name in ("prose", "code", "mixed", "posts")]
    local, queued = [], []
    for _ in range(ROUNDS):
        with start_daemon(server, folder, *inputs):
            command = ["tokenize", *inputs, "--out"]
            queued.append(seconds(tokenmill, *command, folder / "queued", "--model=llama3", "--redis", server.url))
        local.append(seconds(tokenmill, *command, folder / "local", "--model", MODEL, "--workers=1", "--redis="))
        assert arrays(folder / "queued") == arrays(folder / "local")
        for name in ("queued", "local"):
            shutil.rmtree(folder / name)
    size = sum(path.stat().st_size for path in inputs) / 1e6
    print(f"A dataset of {size:.0f} MB, local: {size / median(local):.0f} MB/s")
    share = median(local) / median(queued)
    report(f"The same through Redis: {size / median(queued):.0f} MB/s, {share:.0%} of local", meets_floor=share >= 0.9)


def small(server: RedisServer, folder: Path) -> None:
    texts = [f"Sentence number {number} is about as long as most sentences are." for number in range(BULK_JOBS)]
    expected = reference("llama-bpe").many(texts, add_special=True)
    with start_daemon(server, folder), Client(server.url) as client:
        start = time.perf_counter()
        jobs = client.submit_many(TokenizeSpec(model="llama3", documents=[text]) for text in texts)
        jobs[-1].result()
        served = time.perf_counter() - start
        results = [job.result() for job in jobs]
        read = time.perf_counter() - start
        assert [result[0].tolist() for result in results] == expected
        rate = BULK_JOBS / served
        report(f"One-sentence jobs in bulk, queued and served: {rate:,.0f} a second", meets_floor=rate >= 10_000)
        print(f"The same, with each result then read by one thread: {BULK_JOBS / read:,.0f} a second")

        waits = []
        for text, ids in zip(texts[:SINGLE_JOBS], expected, strict=False):
            time.sleep(0.002)
            start = time.perf_counter()
            result = client.tokenize([text], model="llama3").result()
            waits.append((time.perf_counter() - start) * 1000)
            assert result[0].tolist() == ids
        line = f"One job on an idle worker: {median(waits):.2f} ms median, {quantiles(waits, n=100)[98]:.2f} ms p99"
        report(line, meets_floor=median(waits) <= 3)


class PlainWorker(SimpleWorker):
    def subscribe(self) -> None:
        """It listens for no commands, since stopping that thread can take a minute."""


def rq(server: RedisServer, folder: Path) -> None:
    queue = Queue(connection=server.client())
    took = seconds(queue.enqueue_many, [Queue.prepare_data("os.getpid") for _ in range(RQ_JOBS)])
    print(f"Plain RQ's enqueue_many: {RQ_JOBS / took:,.0f} a second")
    took = seconds(lambda: PlainWorker([queue]).work(burst=True, logging_level="ERROR"))
    assert queue.finished_job_registry.count == RQ_JOBS
    print(f"Plain RQ's SimpleWorker, on jobs that do nothing: {RQ_JOBS / took:,.0f} a second")


def scale(server: RedisServer, folder: Path) -> None:
    """A real plan of tiny shards, which the worker starts on."""
    source, redis = corpus("prose"), server.client()
    with start_daemon(server, folder, source), Client(server.url) as client:
        memory = redis.info("memory")["used_memory"]
        job = client.tokenize_dataset([source], model="llama3", out=folder, shard_size=source.stat().st_size // SHARDS)
        shards = eventually(lambda: job.status().shards_total, "the plan")
        memory = redis.info("memory")["used_memory"] - memory
        print(f"{shards:,} shards planned: {memory / 1e6:.2f} MB of Redis memory in {redis.dbsize()} keys")
        for name, ask in [("The job's status", job.status), ("The fleet's status", client.fleet)]:
            print(f"{name}: {median(seconds(ask) for _ in range(200)) * 1000:.2f} ms")
        print(
            f"`tokenmill status`: {median(seconds(tokenmill, 'status', '--redis', server.url) for _ in range(5)):.2f} s"
        )


def fleet(server: RedisServer, folder: Path) -> None:
    """Redis's load under many workers: idle, and in tasks as long as a large shard's."""
    redis = server.client()
    with stand_ins.fleet(server.url, STAND_INS), Client(server.url) as client:
        eventually(lambda: len(client.fleet().workers) == STAND_INS, "the workers")
        time.sleep(TASK_SECONDS)
        idle = redis_load(redis)
        print(f"Redis CPU for {STAND_INS} idle workers and their daemons: {idle:.0f} ms a second")

        job = client.submit(stand_ins.job(SHARDS, TASK_SECONDS))
        eventually(lambda: job.status().shards_done >= STAND_INS, "the first tasks")
        before, load = job.status().shards_done, redis_load(redis)
        rate = (job.status().shards_done - before) / SAMPLE_SECONDS
        print(f"The same, ending {rate:.0f} tasks a second: {load:.0f} ms, or {(load - idle) / rate:.2f} ms a task")
        memory, connections = redis.info("memory")["used_memory"], redis.info("clients")["connected_clients"]
        print(f"Redis then holds {memory / 1e6:.1f} MB and {connections} connections")
        print(f"The fleet's status: {median(seconds(client.fleet) for _ in range(20)) * 1000:.1f} ms")


def moves(server: RedisServer, folder: Path) -> None:
    """How soon another worker has a task, under the daemon's default settings."""
    site = site_environment(folder / "site", scripted.__name__)
    daemon = Daemon(server.url, {"llama3": MODEL}, "--reconcile=2", root=folder, workers=2, env=site)
    with daemon, Client(server.url) as client:
        client.submit(scripted.job("llama3", folder, {"a": 1}, {"a0": "hold hold hold"}))
        for count, (fate, number) in enumerate([("dead", signal.SIGKILL), ("frozen", signal.SIGSTOP)], 1):
            os.kill(eventually(lambda: scripted.tries(folder, "a0"))[-1], number)
            took = seconds(eventually, lambda count=count: len(scripted.tries(folder, "a0")) > count)
            report(f"A {fate} worker's task moves in {took:.1f} s", meets_floor=took <= 30)


def suspending(server: RedisServer, folder: Path) -> None:
    redis = server.client()
    with start_daemon(server, folder, corpus("posts")), Client(server.url) as client:
        client.count(["a"], model="llama3")
        for order, is_suspended in [(suspension.suspend, True), (suspension.resume, False)]:
            order(redis)
            took = seconds(eventually, lambda wanted=is_suspended: _are_suspended(redis) == {wanted})
            report(f"Idle workers obey `rq {order.__name__}` in {took:.1f} s", meets_floor=took <= 5)


def _are_suspended(redis: Any) -> set[bool]:
    return {worker.get_state() == "suspended" for worker in SimpleWorker.all(redis)}


def main() -> None:
    parts = {part.__name__: part for part in (dataset, small, rq, scale, fleet, moves, suspending)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder) / "redis") as server:
            (Path(folder) / "work").mkdir()
            parts[name](server, Path(folder) / "work")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
