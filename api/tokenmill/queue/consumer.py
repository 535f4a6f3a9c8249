"""A worker's and a daemon's requests: take tasks under a lease, end them, give them back, and reconcile."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from tokenmill import limits
from tokenmill.errors import JobError, TokenmillError
from tokenmill.queue import records
from tokenmill.queue.connection import Connection
from tokenmill.queue.records import LANES, Lane
from tokenmill.status import WorkerInfo

MAX_BACKOFF = 60.0


@dataclass(frozen=True, slots=True)
class Lease:
    """The right to run one task. Its name is `TASK:WORKER-COUNT`, which RQ reads as a job and an execution."""

    lane: Lane
    name: str

    @property
    def task(self) -> str:
        return self.name.partition(":")[0]

    @property
    def worker(self) -> str:
        return self.name.partition(":")[2].rpartition("-")[0]


@dataclass(frozen=True, slots=True)
class SmallTask:
    lease: Lease
    call: bytes

    def payload(self) -> bytes:
        # Quoting a payload as a JSON string at most doubles it.
        return records.read_call(self.call, 2 * limits.MAX_PAYLOAD_SIZE)


@dataclass(frozen=True, slots=True)
class Step:
    lease: Lease
    job: str
    # "begin", "finish" or a shard's number.
    stage: str
    # Changes whenever the job's payload or handover does.
    revision: str


class Plan(Protocol):
    """What a staged job's first step returns."""

    @property
    def key(self) -> str: ...
    @property
    def tasks(self) -> int: ...
    @property
    def done(self) -> Collection[int]: ...
    @property
    def size(self) -> int: ...
    @property
    def totals(self) -> object: ...
    @property
    def state(self) -> object: ...


class Consumer:
    """One model's queues, as a worker or its daemon uses them."""

    def __init__(self, connection: Connection, model: str, *, lease: float, attempts: int, worker: str = "") -> None:
        self._connection = connection
        self._model = model
        self._lease = lease
        self._attempts = attempts
        self._worker = worker
        self._takes = itertools.count()

    def _run(self, operation: str, blobs: Sequence[bytes] = (), /, **arguments: object) -> Any:
        return self._connection.run(operation, blobs, model=self._model, **arguments)

    def _take(self, operation: str, **arguments: object) -> Any:
        execution = f"{self._worker}-{next(self._takes)}"
        return self._run(operation, worker=self._worker, execution=execution, lease=self._lease, **arguments)

    def take_small(self) -> list[SmallTask]:
        taken = self._take("take_small", max_jobs=limits.BATCH_JOBS, max_bytes=limits.BATCH_SIZE)
        return [SmallTask(Lease("small", lease.decode()), call) for lease, call in taken]

    def take_step(self, avoid: Iterable[str] = ()) -> Step | None:
        """The first waiting step that belongs to none of the jobs in `avoid`."""
        while taken := self._take("take_step", avoid=dict.fromkeys(avoid, True)):
            lease = Lease("steps", taken[0].decode())
            if len(taken) > 1:
                job, *_, stage = lease.task.split("-")
                return Step(lease, job, stage, taken[1].decode())
            self.complete({lease: records.foreign_task()})
        return None

    def read_job(self, job: str) -> tuple[bytes, bytes]:
        """A staged job's payload, and what its first step handed over to the others."""
        with self._connection.client() as client:
            payload, handover = client.hmget(f"tokenmill:job:{job}", "spec", "handover")
        return payload or b"", handover or b""

    def await_work(self, timeout: float) -> None:
        with self._connection.client() as client:
            client.blpop([f"tokenmill:bell:{self._model}"], timeout)

    def await_small(self, timeout: float) -> bool:
        """Whether a small job waits. Moving a list's head onto itself blocks like a pop, but takes nothing."""
        queue = records.KEYS["queue"] + records.queue_name(self._model, "small")
        with self._connection.client() as client:
            return client.blmove(queue, queue, timeout, "LEFT", "LEFT") is not None

    def complete(self, results: Mapping[Lease, bytes | TokenmillError]) -> None:
        """End tasks of one lane with a result or an error. For a step, this ends its job."""
        success = records.success(self._worker)
        blobs: list[bytes] = []
        outcomes = []
        for lease, result in results.items():
            if isinstance(result, TokenmillError):
                outcomes.append({**records.failure(result), "lease": lease.name})
            else:
                blobs.append(result)
                outcomes.append({**success, "lease": lease.name, "blob": len(blobs) + 1})
        self._run("complete", blobs, lane=next(iter(results)).lane, outcomes=outcomes)

    def complete_plan(self, lease: Lease, work: Plan) -> None:
        plan = {
            "key": re.sub("[^A-Za-z0-9]", "", work.key)[:8],
            "shards": work.tasks,
            "todo": sorted(set(range(work.tasks)).difference(work.done)),
            "size": work.size,
            "totals": msgspec.to_builtins(work.totals),
            "handover": msgspec.json.encode(work.state).decode(),
            "revision": lease.name,
        }
        self._run("complete", lane="steps", outcomes=[{"lease": lease.name, "status": "finished", "plan": plan}])

    def complete_shard(self, lease: Lease, counts: object) -> None:
        self._run("complete", lane="steps", outcomes=[{"lease": lease.name, "counts": msgspec.to_builtins(counts)}])

    def hand_back(self, leases: Collection[Lease], *, because: TokenmillError | None = None) -> None:
        """Requeue tasks that are not at fault. Their job's status shows `because`."""
        self._give_back(leases, waiting=because and records.describe(because))

    def retry_later(self, leases: Collection[Lease], error: TokenmillError, *, backoff: float) -> None:
        """Count an attempt, and requeue after a delay that doubles each time. The last attempt fails with `error`."""
        give_up = records.failure(error, f" Gave up after {self._attempts} attempts.")
        waiting = f"trying again after: {records.describe(error)}"
        self._give_back(leases, give_up=give_up, waiting=waiting, backoff=backoff, max_backoff=MAX_BACKOFF)

    def blame(self, leases: Collection[Lease], reason: str) -> None:
        """Count an attempt against tasks that brought their worker down, and requeue them at once."""
        for lease in reversed(list(leases)):
            job = lease.task.partition("-")[0] if lease.lane == "steps" else lease.task
            error = JobError(
                f"Task {lease.task} was tried {self._attempts} times, and the last time {reason}. "
                f"See the daemon's log, then run `tokenmill retry {job}`."
            )
            self._give_back([lease], give_up=records.failure(error))

    def _give_back(self, leases: Collection[Lease], **arguments: object) -> None:
        for lane in LANES:
            if names := [lease.name for lease in leases if lease.lane == lane]:
                self._run("give_back", lane=lane, leases=names, attempts=self._attempts, **arguments)

    def heartbeat(self, held: Mapping[Lease, object], info: WorkerInfo, *, done: int, failed: int) -> set[Lease]:
        """Renew the leases, each with its step's progress or None, and return those that are lost."""
        renewals = [
            {"lane": lease.lane, "lease": lease.name} | ({"progress": msgspec.to_builtins(counts)} if counts else {})
            for lease, counts in held.items()
        ]
        fields = records.worker_fields(self._model, info, done=done, failed=failed)
        lost = set(self._run("heartbeat", worker=self._worker, lease=self._lease, held=renewals, fields=fields))
        return {lease for lease in held if lease.name.encode() in lost}

    def reconcile(self) -> int:
        """Requeue what is due, repair windows and drop what has expired. Returns the number of lapsed leases."""
        return int(self._run("reconcile"))

    def leases(self) -> dict[Lease, bool]:
        """Every lease on this model's tasks, and whether it has lapsed."""
        return {Lease(lane.decode(), name.decode()): bool(lapsed) for lane, name, lapsed in self._run("leases")}

    def dismiss(self, worker: str) -> None:
        self._run("dismiss", worker=worker)
