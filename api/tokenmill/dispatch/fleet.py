"""The dispatcher that sends jobs through Redis."""

import itertools
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from tokenmill import limits
from tokenmill.errors import JobTimeoutError, TokenmillError
from tokenmill.jobs import Spec
from tokenmill.queue import overview, producer
from tokenmill.queue.connection import Connection, UnreachableError
from tokenmill.queue.producer import Submission
from tokenmill.status import FleetStatus, JobStatus

T = TypeVar("T")

# How long a client that has reached Redis waits for it to come back.
PATIENCE = 120.0
# Unread jobs are kept, up to about this many bytes, to be sent again if Redis loses them.
MEMORY = 128_000_000
_OVERHEAD = 400
# A job last seen longer ago may have ended and expired, and sending it again could overwrite newer work.
_RECENT = 600.0
# Redis is asked this often whether it still knows a job that is waited for.
_LONGEST_BLOCK = 1.0
_PAUSE = 0.2


class FleetDispatcher:
    """Implements `Dispatcher`. It holds no lock, so a fork at any moment is safe."""

    def __init__(self, url: str, *, patience: float = PATIENCE) -> None:
        self._connection = Connection(url)
        self._patience = patience
        self._down_since: float | None = None
        self._reached = False
        self._accepted_models: set[str] = set()
        self._unread: dict[str, Submission] = {}
        self._unread_size = 0
        self._last_seen: dict[str, float] = {}

    def submit(self, spec: Spec) -> str:
        return self.submit_many([spec])[0]

    def submit_many(self, specs: Sequence[Spec]) -> list[str]:
        submissions = [Submission.of(spec) for spec in specs]
        sent: list[Submission] = []
        try:
            for batch in _batches(submissions):
                self._patiently(self._send, batch)
                sent += batch
        except UnreachableError:
            raise
        except TokenmillError:
            # The caller gets no ids, so nobody could read these.
            for job in sent:
                self.forget(job.id)
            raise
        for job in sent:
            self._remember(job)
        return [job.id for job in sent]

    def status(self, job_id: str) -> JobStatus:
        while (status := self._patiently(overview.job_status, job_id)) is None:
            if not self._patiently(self._restore, job_id):
                raise producer.unknown_job(self._connection, job_id)
        if not status.ended:
            self._note_seen([job_id])
        return status

    def wait(self, job_ids: Collection[str], timeout: float) -> set[str]:
        deadline = time.monotonic() + timeout
        while job_ids:
            try:
                ended, unknown = producer.find_ended(self._connection, job_ids)
                self._note_reached()
                ended.update(job_id for job_id in unknown if not self._restore(self._connection, job_id))
                self._note_seen(set(job_ids) - ended)
                left = deadline - time.monotonic()
                if ended or left <= 0:
                    return ended
                producer.await_any(self._connection, job_ids, min(left, _LONGEST_BLOCK))
            except UnreachableError as error:
                self._endure(error)
                if time.monotonic() >= deadline:
                    break
        return set()

    def result(self, job_id: str, timeout: float | None) -> bytes:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        ended = False
        while (result := self._collect(job_id)) is None:
            if ended:
                self.status(job_id)  # raises if the wait ended because the job is unknown
            ended = bool(self.wait([job_id], deadline - time.monotonic()))
            if not ended:
                waiting = None if self._down_since else self.status(job_id).waiting
                remark = f" ({waiting})" if waiting else ""
                raise JobTimeoutError(f"Job {job_id} did not end within {timeout:g} s{remark}. It goes on.")
        self._drop(job_id)
        if isinstance(result, TokenmillError):
            raise result
        return result

    def forget(self, job_id: str) -> None:
        self._drop(job_id)
        producer.forget(self._connection, job_id)

    def cancel(self, job_id: str) -> None:
        self._drop(job_id)
        self._patiently(producer.cancel, job_id)

    def retry(self, job_id: str) -> None:
        self._patiently(producer.retry, job_id)

    def fleet(self) -> FleetStatus:
        return overview.fleet_status(self._connection)

    def models(self) -> list[str]:
        return overview.models(self._connection)

    def close(self) -> None:
        self._patience = 0
        self._connection.close()

    def _patiently(self, request: Callable[..., T], argument: object) -> T:
        while True:
            try:
                reply = request(self._connection, argument)
            except UnreachableError as error:
                self._endure(error)
            else:
                self._note_reached()
                return reply

    def _note_reached(self) -> None:
        self._reached, self._down_since = True, None

    def _endure(self, error: UnreachableError) -> None:
        """Pause, or raise. A Redis that has never answered is more likely a wrong URL than a restart."""
        since = self._down_since = self._down_since or time.monotonic()
        if not self._reached or time.monotonic() - since >= self._patience:
            raise error
        time.sleep(_PAUSE)

    def _collect(self, job_id: str) -> bytes | TokenmillError | None:
        try:
            result = producer.collect(self._connection, job_id)
        except UnreachableError as error:
            self._endure(error)
            return None
        self._note_reached()
        return result

    def _send(self, connection: Connection, batch: Sequence[Submission]) -> None:
        producer.submit(connection, batch, accepted_before=batch[0].model in self._accepted_models)
        self._accepted_models.add(batch[0].model)

    def _restore(self, connection: Connection, job_id: str) -> bool:
        job = self._unread.get(job_id)
        if job is None or time.monotonic() - self._last_seen.get(job_id, 0) > _RECENT:
            return False
        self._send(connection, [job])
        return True

    def _note_seen(self, job_ids: Collection[str]) -> None:
        self._last_seen.update((job_id, time.monotonic()) for job_id in job_ids if job_id in self._unread)

    def _remember(self, job: Submission) -> None:
        self._drop(job.id)
        self._unread[job.id] = job
        self._note_seen([job.id])
        self._unread_size += len(job.payload) + _OVERHEAD
        if self._unread_size > MEMORY:
            small = [old.id for old in list(self._unread.values()) if old.token is None]
            for job_id in small[: len(small) // 2 + 1]:
                self._drop(job_id)

    def _drop(self, job_id: str) -> None:
        self._last_seen.pop(job_id, None)
        if job := self._unread.pop(job_id, None):
            self._unread_size -= len(job.payload) + _OVERHEAD


def _batches(submissions: Sequence[Submission]) -> Iterator[list[Submission]]:
    """Runs of jobs that one request can carry without holding Redis up."""
    for _, alike in itertools.groupby(submissions, lambda job: (job.model, job.kind, job.token)):
        batch: list[Submission] = []
        size = 0
        for job in alike:
            if len(batch) == limits.BATCH_JOBS or size >= limits.BATCH_SIZE:
                yield batch
                batch, size = [], 0
            batch.append(job)
            size += len(job.payload)
        yield batch
