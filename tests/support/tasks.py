"""Plays a worker's part by hand, so that a test decides every step."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pytest

from tests.support.redis import RedisServer
from tokenmill.dispatch.fleet import FleetDispatcher
from tokenmill.jobs import DatasetSpec, TokenizeSpec
from tokenmill.queue import overview
from tokenmill.queue.connection import Connection
from tokenmill.queue.consumer import Consumer, Step
from tokenmill.status import WorkerInfo
from tokenmill_worker.steps import Counts, Phase

MODEL = "m"
SHARD = Counts(size=100, documents=10, tokens=30)
INFO = WorkerInfo(id="w", host="here", pid=1, version="0", model=MODEL)


def small(text: str = "text") -> TokenizeSpec:
    return TokenizeSpec(model=MODEL, documents=[text])


def dataset(out: str = "/out", **options: Any) -> DatasetSpec:
    return DatasetSpec(model=MODEL, inputs=("/in",), out=out, **options)


class Queues:
    """One declared model, with a client for it."""

    def __init__(self, server: RedisServer) -> None:
        self.url = server.url
        self.redis = server.client()
        self.connection = Connection(server.url)
        self.client = FleetDispatcher(server.url)
        overview.declare(self.connection, [MODEL])

    def worker(self, name: str = "w", *, lease: float = 600, attempts: int = 3) -> Consumer:
        return Consumer(self.connection, MODEL, lease=lease, attempts=attempts, worker=name)

    def plan(self, shards: int, out: str = "/out", *, done: list[int] | None = None, **options: Any) -> str:
        job, worker = self.client.submit(dataset(out, **options)), self.worker("planner")
        others = [other.id for other in self.client.fleet().jobs if other.id != job]
        totals = sum([SHARD] * len(done or []), Counts())
        work = Phase(
            name="tokenize", key="plan", tasks=shards, done=done or [], size=shards * SHARD.size, totals=totals
        )
        worker.complete_plan(take(worker, others).lease, work)
        return job

    def backlog(self) -> int:
        return self.redis.llen(f"tokenmill:backlog:{MODEL}")

    def lasting_keys(self) -> set[str]:
        """The keys that would outlive a day, but for the lists of declared names."""
        keys = {key.decode() for key in self.redis.keys() if not 0 <= self.redis.ttl(key) <= 24 * 3600}  # noqa: SIM118
        return keys - {"tokenmill:models", "rq:queues"}

    def close(self) -> None:
        self.client.close()
        self.connection.close()
        self.redis.close()


def take(worker: Consumer, avoid: list[str] | None = None) -> Step:
    step = worker.take_step(avoid or [])
    assert step is not None
    return step


@pytest.fixture
def queues(redis_server: RedisServer) -> Iterator[Queues]:
    with closing(Queues(redis_server)) as queues:
        yield queues
