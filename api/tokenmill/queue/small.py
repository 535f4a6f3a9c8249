"""One model's small jobs. They are RQ jobs, but move in batches: one at a time, RQ is far too slow for them."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from tokenmill import limits
from tokenmill.errors import TokenmillError
from tokenmill.queue import records
from tokenmill.queue.connection import Connection

MAX_QUEUED_SIZE = 1_000_000_000

_PENDING = "queued started scheduled"
_STOPPED = "failed canceled"


@cache
def _success(worker: str) -> dict[str, Any]:
    outcome = records.outcome(None, worker)
    # Only a retry would read the documents again.
    outcome["fields"] += ["data", records.write_call(b"").decode()]
    return outcome


class Batch(dict[str, bytes | TokenmillError]):
    """Each job's payload, or why it cannot be read, by the job's id."""

    def __init__(self, jobs: Sequence[tuple[bytes, bytes | None, int]] = ()) -> None:
        # Quoting a payload as a JSON string at most doubles it.
        limit = 2 * limits.MAX_PAYLOAD_SIZE
        super().__init__({job.decode(): records.read_call(call or b"", limit) for job, call, _ in jobs})
        # The seconds that each had waited when it was taken, by Redis's clock.
        self.waits = {job: microseconds / 1e6 for job, (_, _, microseconds) in zip(self, jobs, strict=False)}


class SmallQueue:
    """With a `worker`, it changes only the jobs that this worker holds."""

    def __init__(self, connection: Connection, model: str, worker: str | None = None) -> None:
        self.connection = connection
        self.model = model
        self.needs_weights = model.endswith(records.WEIGHTS)
        self._worker = worker
        self._name = records.queue_name(model, "small")
        self._batch_size = limits.WEIGHTS_BATCH_SIZE if self.needs_weights else limits.BATCH_SIZE

    def submit(self, kind: str, payloads: Mapping[str, bytes], *, accepted_before: bool) -> bytes | None:
        """Queue jobs by their ids, or return why not: "unknown" or "full"."""
        refusal: bytes | None = self.connection.run(
            "submit",
            list(map(records.write_call, payloads.values())),
            ids=list(payloads),
            model=self.model,
            recount=[self.model],
            fields=records.small_fields(self.connection, self.model, kind),
            accepted_before=accepted_before,
            max_jobs=limits.MAX_QUEUED_JOBS,
            max_bytes=MAX_QUEUED_SIZE,
        )
        return refusal

    def wait(self, timeout: float, *others: "SmallQueue") -> "SmallQueue | None":
        """This queue or one of the others, if the worker was woken for jobs that wait there."""
        lists = {records.key("wakeup", queue.model).encode(): queue for queue in (self, *others)}
        woken: Any = self.connection.blpop(list(lists), timeout)
        return lists[woken[0]] if woken else None

    def pass_on(self) -> None:
        """Wake another worker too, if jobs still wait."""
        self._run("wake")

    def take(self) -> Batch:
        """The next jobs in line. It is the same batch until each of its jobs is finished or queued again."""
        shared = limits.WEIGHTS_SHARED_SIZE if self.needs_weights else MAX_QUEUED_SIZE
        return Batch(self._run("take", max_jobs=limits.BATCH_JOBS, max_bytes=self._batch_size, max_shared=shared))

    def take_ahead(self, max_size: float) -> Batch:
        """A batch of the jobs of at most this many bytes, for a worker that interrupts others for them.

        Jobs that were tried before stay, since they may be what killed a worker.
        """
        waiting = self.connection.lrange(records.KEYS["queue"] + self._name, 0, limits.CUT_IN_LOOK_AHEAD - 1)
        ids = [job for job in (job.decode(errors="replace") for job in waiting) if records.is_job_id(job)]
        reading = self.connection.reading()
        for job in ids:
            reading.hstrlen(records.KEYS["job"] + job, "data").hexists(records.KEYS["job"] + job, "attempts")
        replies = reading.execute()
        chosen: list[str] = []
        total = 0
        for job, size, tried in zip(ids, replies[::2], replies[1::2], strict=True):
            if 0 < size <= max_size and not tried and len(chosen) < limits.BATCH_JOBS and total < self._batch_size:
                chosen.append(job)
                total += size
        return Batch(self._run("take_these", ids=chosen) if chosen else [])

    def holds_any(self, job_ids: Collection[str]) -> bool:
        """False once each of these jobs is cancelled, forgotten or moved to another worker."""
        entries = [f"{job}:{self._worker}" for job in job_ids]
        scores: Any = self.connection.zmscore(records.KEYS["started"] + self._name, entries)
        return any(score is not None for score in scores)

    def held(self) -> list["HeldJob"]:
        taken = self.connection.lrange(f"{records.key('taken', self.model)}:{self._worker}", 0, -1)
        return [HeldJob(self, job.decode()) for job in taken]

    def finish(self, results: Mapping[str, bytes | TokenmillError]) -> None:
        blobs = [result if isinstance(result, bytes) else b"" for result in results.values()]
        errors = {job: records.outcome(one) for job, one in results.items() if isinstance(one, TokenmillError)}
        self._run("finish", blobs, _PENDING, ids=list(results), errors=errors, success=_success(self._worker or ""))

    def requeue(self, job_id: str, attempts: int, delay: float = 0, waiting: str = "") -> None:
        due = int(time.time() + delay) if delay else None
        fields = ["attempts", str(attempts), "waiting", waiting]
        self._run("requeue", (), "started", id=job_id, due=due, fields=fields, clear=["started_at"])

    def wake(self, job_id: str) -> None:
        """Queue a job whose delay is over."""
        self._run("requeue", (), "scheduled", id=job_id, fields=[], clear=["started_at"])

    def retry(self, job_id: str) -> None:
        clear = ["attempts", "waiting", "exc_info", "started_at", "ended_at"]
        self._run("requeue", (), _STOPPED, id=job_id, fields=[], clear=clear)

    def forget(self, job_id: str) -> None:
        self._run("forget", (), f"{_PENDING} {_STOPPED} finished", id=job_id)

    def _run(self, operation: str, blobs: Sequence[bytes] = (), states: str = "", **arguments: object) -> Any:
        recount = [self.model] if states else None
        common = {"model": self.model, "worker": self._worker, "from": states, "recount": recount, "drains": True}
        return self.connection.run(operation, blobs, **common, **arguments)


@dataclass(frozen=True)
class HeldJob:
    """A small job that a worker has taken. It has the methods that `long.HeldTask` has for a failed attempt."""

    queue: SmallQueue
    id: str

    def finish(self, error: TokenmillError) -> None:
        self.queue.finish({self.id: error})

    def requeue(self, attempts: int, delay: float = 0, waiting: str = "") -> None:
        self.queue.requeue(self.id, attempts, delay, waiting)
