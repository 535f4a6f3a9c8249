"""The dispatcher behind `Client()`: it keeps jobs in memory and runs them on a pool of processes."""

import os
import socket
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence

from tokenmill import __version__, jobs, limits
from tokenmill.errors import JobCancelledError, JobError, JobTimeoutError, LimitError, TokenmillError, UsageError
from tokenmill.status import FleetStatus, JobStatus, QueueInfo, WorkerInfo
from tokenmill_worker.cpus import usable_cores
from tokenmill_worker.run.local.job import LocalJob
from tokenmill_worker.run.local.pool import Pool
from tokenmill_worker.run.placement import Placement

UNREAD_SECONDS = 24 * 3600
READ_SECONDS = 600
# Results that were read go sooner once they add up to this, so that a loop over a corpus stays flat in memory.
READ_SIZE = 64_000_000
JOB_OVERHEAD = 2000


class LocalDispatcher:
    def __init__(
        self,
        workers: int | None = None,
        gpus: Sequence[Placement] = (),
        *,
        may_fork: Callable[[], bool] = lambda: False,
    ) -> None:
        self._lock = threading.Condition()
        self._pool = Pool(workers or usable_cores(), gpus, self._lock, may_fork)
        self._jobs: dict[str, LocalJob] = {}
        # When each ended job expires, soonest first.
        self._unread: OrderedDict[str, float] = OrderedDict()
        self._read: OrderedDict[str, float] = OrderedDict()
        self._read_size = 0
        self._closed = False

    def submit(self, spec: jobs.Spec) -> str:
        return self.submit_many([spec])[0]

    def submit_many(self, specs: Sequence[jobs.Spec]) -> list[str]:
        new = [LocalJob(os.urandom(8).hex(), spec, self._on_end) for spec in specs]
        with self._lock:
            self._expire()
            if sum(map(len, self._pool.small.values())) + len(new) > limits.MAX_QUEUED_JOBS:
                raise LimitError(f"At most {limits.MAX_QUEUED_JOBS:,} jobs can wait. {limits.USE_A_DATASET}")
            self._queue(new)
        return [job.id for job in new]

    def status(self, job_id: str) -> JobStatus:
        with self._lock:
            return self._find(job_id).status()

    def wait(self, job_ids: Collection[str], timeout: float) -> set[str]:
        def ended() -> set[str]:
            return {job_id for job_id in job_ids if job_id not in self._jobs or self._jobs[job_id].ended}

        with self._lock:
            return self._lock.wait_for(ended, timeout)

    def result(self, job_id: str, timeout: float | None) -> bytes:
        with self._lock:
            job = self._find(job_id)
            if not self._lock.wait_for(lambda: job.ended, timeout and min(timeout, threading.TIMEOUT_MAX)):
                raise JobTimeoutError(f"Job {job_id} has not ended in time. It goes on.")
            if not job.is_long and job_id in self._unread:
                del self._unread[job_id]
                self._read[job_id] = time.monotonic() + READ_SECONDS
                self._read_size += _memory_of(job)
        if isinstance(job.outcome, TokenmillError):
            raise type(job.outcome)(*job.outcome.args)
        return job.outcome

    def forget(self, job_id: str) -> None:
        with self._lock:
            if job_id in self._jobs and not self._jobs[job_id].is_long:
                self.cancel(job_id)
                self._drop(job_id)

    def cancel(self, job_id: str) -> None:
        with self._lock:
            self._find(job_id).finish(JobCancelledError(f"Job {job_id} was cancelled."))
            self._pool.schedule()

    def retry(self, job_id: str) -> None:
        with self._lock:
            job = self._find(job_id)
            job.status().check_retry()
            again = LocalJob(job_id, jobs.decode(job.payload), self._on_end)
            self._drop(job_id)
            self._queue([again])

    def spec(self, job_id: str) -> jobs.Spec:
        with self._lock:
            job = self._find(job_id)
            job.status().check_spec()
            return jobs.decode(job.payload)

    def fleet(self) -> FleetStatus:
        with self._lock:
            workers = [
                WorkerInfo(
                    id=f"local-{worker.pid}",
                    host=socket.gethostname(),
                    pid=worker.pid,
                    version=__version__,
                    model=worker.key.location,
                    gpu=worker.placement.gpu,
                    task=f"{worker.ticket.job.id}: {worker.ticket}" if worker.ticket else None,
                )
                for worker in self._pool.workers
                if worker.pid
            ]
            long = [job for job in self._jobs.values() if job.is_long]
            queues = [
                QueueInfo(
                    model=model,
                    small=sum(len(queue) for key, queue in self._pool.small.items() if key.location == model),
                    tasks=sum(job.tasks_left for job in long if job.key.location == model),
                )
                for model in dict.fromkeys(worker.key.location for worker in self._pool.workers)
            ]
            return FleetStatus(models=[], workers=workers, queues=queues, jobs=[job.status() for job in long])

    def models(self) -> list[str]:
        return []

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for job in list(self._jobs.values()):
                message = f"Job {job.id} was stopped, since its client was closed. Get results before closing."
                job.finish(JobCancelledError(message))
            for worker in self._pool.workers:
                worker.retire()
            self._pool.workers.clear()
            server, self._pool.server = self._pool.server, None
        if server:
            server.close()

    def _queue(self, new: list[LocalJob]) -> None:
        if self._closed:
            raise UsageError("This client is closed.")
        for job in new:
            self._jobs[job.id] = job
            self._pool.add(job)
        self._pool.schedule()

    def _find(self, job_id: str) -> LocalJob:
        if job_id not in self._jobs:
            raise JobError(f"There is no job {job_id}. A local job is known only to the client that started it.")
        return self._jobs[job_id]

    def _on_end(self, job: LocalJob) -> None:
        self._unread[job.id] = time.monotonic() + UNREAD_SECONDS
        self._lock.notify_all()

    def _expire(self) -> None:
        now = time.monotonic()
        while self._read_size > READ_SIZE:
            self._drop(next(iter(self._read)))
        for deadlines in (self._read, self._unread):
            while deadlines and next(iter(deadlines.values())) < now:
                self._drop(next(iter(deadlines)))

    def _drop(self, job_id: str) -> None:
        job = self._jobs.pop(job_id)
        self._unread.pop(job_id, None)
        if self._read.pop(job_id, None):
            self._read_size -= _memory_of(job)


def _memory_of(job: LocalJob) -> int:
    return JOB_OVERHEAD + len(job.outcome if isinstance(job.outcome, bytes) else job.payload)
