"""Plays a worker's part by hand, so that a test decides every move."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pytest

from tests.support.redis import RedisServer
from tokenmill.dispatch.fleet import FleetDispatcher
from tokenmill.jobs import DatasetSpec, TokenizeSpec
from tokenmill.queue import overview
from tokenmill.queue.connection import Connection
from tokenmill.queue.long import HeldTask
from tokenmill.queue.records import NO_MODEL
from tokenmill.queue.small import SmallQueue
from tokenmill_worker.run import phases
from tokenmill_worker.run.fleet import ledger
from tokenmill_worker.run.fleet.reconciler import Reconciler
from tokenmill_worker.run.fleet.settings import Settings
from tokenmill_worker.run.policy import Policy
from tokenmill_worker.steps import Counts, Phase

MODEL = "m"
SHARD = Counts(size=100, documents=10, tokens=30)


def small(text: str = "text") -> TokenizeSpec:
    return TokenizeSpec(model=MODEL, documents=[text])


def dataset(out: str = "/out", **options: Any) -> DatasetSpec:
    return DatasetSpec(model=MODEL, inputs=("/in",), out=out, **options)


def phase(tasks: int, name: str = "tokenize", **fields: Any) -> Phase:
    return Phase(name=name, key="plan", tasks=tasks, size=tasks * SHARD.size, **{"needs": "vocabulary", **fields})


class Queues:
    """One declared model, with a client for it."""

    def __init__(self, server: RedisServer) -> None:
        self.url = server.url
        self.redis = server.client()
        self.connection = Connection(server.url)
        self.client = FleetDispatcher(server.url)
        overview.declare(self.connection, [MODEL, NO_MODEL])

    def worker(self, name: str = "w", *, lease: float = 600) -> SmallQueue:
        """Renew a worker's lease, and give its side of the small jobs."""
        self.connection.run(
            "heartbeat", model=MODEL, worker=name, lease=lease, fingerprint="", drains=True, takes=[MODEL, NO_MODEL]
        )
        return SmallQueue(self.connection, MODEL, name)

    def reconciler(self, *, attempts: int = 3, lease: float = 0) -> Reconciler:
        """It waits for half of `lease` before it believes that a lease has lapsed."""
        times = {"lease": lease, "reconcile": 600, "grace": 1}
        settings = Settings(redis=self.url, roots=[], policy=Policy(attempts=attempts), log_format="text", **times)
        return Reconciler(settings, [MODEL, NO_MODEL])

    def pop(self, worker: str = "w", *, last: bool = False) -> HeldTask | None:
        for model in (MODEL, NO_MODEL):
            if task := (self.redis.rpop if last else self.redis.lpop)(f"rq:queue:tokenmill.{model}.steps"):
                self.redis.delete(b"rq:job:" + task)
                return HeldTask(self.connection, model, task.decode(), worker)
        return None

    def take(self, worker: str = "w", *, last: bool = False) -> HeldTask:
        held = self.pop(worker, last=last)
        assert held and held.start()
        return held

    def complete(self, held: HeldTask, outcome: phases.Outcome | None = None) -> None:
        """By default a phase's task gives `SHARD`, and the task after it ends the job."""
        held = HeldTask(self.connection, held.model, held.id, held.worker)
        task = ledger.read_task(self.connection, held.job_id, held.turn, held.index)
        if task.payload:
            phases.record(ledger.RedisLedger(held), task, outcome or (SHARD if held.index.isdecimal() else b"{}"))

    def drain(self) -> list[str]:
        indexes = []
        while held := self.pop():
            assert held.start()
            self.complete(held)
            indexes.append(held.index)
        return indexes

    def plan(self, tasks: int, out: str = "/out", **fields: Any) -> str:
        job = self.client.submit(dataset(out))
        self.complete(self.take(last=True), phase(tasks, **fields))
        return job

    def backlog(self, model: str = MODEL) -> int:
        return self.redis.llen(f"tokenmill:backlog:{model}")

    def lasting_keys(self) -> set[str]:
        """The keys that would outlive a day, but for the lists of declared names and of workers."""
        keys = {key.decode() for key in self.redis.keys() if self.redis.ttl(key) == -1}  # noqa: SIM118
        assert all(self.redis.ttl(key) <= 24 * 3600 for key in self.redis.keys())  # noqa: SIM118
        return keys - {"tokenmill:models", "rq:queues", f"tokenmill:workers:{MODEL}", f"tokenmill:workers:{NO_MODEL}"}

    def close(self) -> None:
        self.client.close()
        self.connection.close()
        self.redis.close()


@pytest.fixture
def queues(redis_server: RedisServer) -> Iterator[Queues]:
    with closing(Queues(redis_server)) as queues:
        yield queues
