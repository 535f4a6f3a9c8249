"""What the queue costs: `python -m bench.queue [dataset] [small] [rq] [scale]`. Llama 3, one worker, loopback."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from rq import Queue, SimpleWorker

from bench.corpora import corpus
from tests.support.fleet import Daemon, arrays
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
SAMPLE_SECONDS = 7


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
    print(f"The same through Redis: {size / median(queued):.0f} MB/s, {median(local) / median(queued):.0%} of local")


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
        print(f"One-sentence jobs in bulk, queued and served: {BULK_JOBS / served:,.0f} a second")
        print(f"The same, with each result then read by one thread: {BULK_JOBS / read:,.0f} a second")

        waits = []
        for text, ids in zip(texts[:SINGLE_JOBS], expected, strict=False):
            time.sleep(0.002)
            start = time.perf_counter()
            result = client.tokenize([text], model="llama3").result()
            waits.append((time.perf_counter() - start) * 1000)
            assert result[0].tolist() == ids
        print(f"One job on an idle worker: {median(waits):.2f} ms median, {quantiles(waits, n=100)[98]:.2f} ms p99")


class PlainWorker(SimpleWorker):
    def subscribe(self) -> None:
        """It listens for no commands, since stopping that thread can take a minute."""


def rq(server: RedisServer, folder: Path) -> None:
    queue = Queue(connection=server.client())
    queue.enqueue_many([Queue.prepare_data("os.getpid") for _ in range(RQ_JOBS)])
    took = seconds(lambda: PlainWorker([queue]).work(burst=True, logging_level="ERROR"))
    assert queue.finished_job_registry.count == RQ_JOBS
    print(f"Plain RQ's SimpleWorker, on jobs that do nothing: {RQ_JOBS / took:,.0f} a second")


def scale(server: RedisServer, folder: Path) -> None:
    """A real plan of tiny shards, which the worker starts on."""
    source, redis = corpus("prose"), server.client()
    alone = redis_load(redis)
    with start_daemon(server, folder, source), Client(server.url) as client:
        idle = redis_load(redis)
        print(f"Redis CPU for an idle daemon and its two workers: {idle - alone:.2f} ms a second")

        memory = redis.info("memory")["used_memory"]
        job = client.tokenize_dataset([source], model="llama3", out=folder, shard_size=source.stat().st_size // SHARDS)
        shards = eventually(lambda: job.status().shards_total, "the plan")
        before = job.status().shards_done
        cpu = (redis_load(redis) - idle) * SAMPLE_SECONDS
        done = job.status().shards_done - before
        memory = redis.info("memory")["used_memory"] - memory
        print(f"{shards:,} shards planned: {memory / 1e6:.2f} MB of Redis memory in {redis.dbsize()} keys")
        print(f"Redis CPU for a shard: {cpu / done:.2f} ms, over {done:,} shards")
        for name, ask in [("The job's status", job.status), ("The fleet's status", client.fleet)]:
            print(f"{name}: {median(seconds(ask) for _ in range(200)) * 1000:.2f} ms")
        print(
            f"`tokenmill status`: {median(seconds(tokenmill, 'status', '--redis', server.url) for _ in range(5)):.2f} s"
        )


def main() -> None:
    parts = {part.__name__: part for part in (dataset, small, rq, scale)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder) / "redis") as server:
            (Path(folder) / "work").mkdir()
            parts[name](server, Path(folder) / "work")


if __name__ == "__main__":
    main()
