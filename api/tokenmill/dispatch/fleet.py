"""The dispatcher that sends jobs through Redis."""

import itertools
import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from tokenmill import limits
from tokenmill.deadline import Deadline, seconds_left
from tokenmill.errors import JobTimeoutError, TokenmillError
from tokenmill.jobs import Spec
from tokenmill.queue import overview, producer
from tokenmill.queue.connection import Connection, NoReplicasError, UnreachableError
from tokenmill.queue.producer import Submission
from tokenmill.queue.unread import UnreadJobs
from tokenmill.status import FleetStatus, JobStatus

T = TypeVar("T")
log = logging.getLogger(__name__)

# How long a client that has reached Redis waits for it to come back.
OUTAGE_SECONDS = 120.0
# Redis is asked this often whether it still knows a job that is waited for.
_LONGEST_BLOCK = 1.0
_PAUSE = 0.2


class FleetDispatcher:
    """Implements `Dispatcher`."""

    def __init__(self, url: str, *, outage_seconds: float = OUTAGE_SECONDS) -> None:
        self._connection = Connection(url)
        self._outage_seconds = outage_seconds
        self._down_since: float | None = None
        self._reached = False
        self._accepted_models: set[str] = set()
        self._unread = UnreadJobs()

    def submit(self, spec: Spec) -> str:
        return self.submit_many([spec])[0]

    def submit_many(self, specs: Sequence[Spec]) -> list[str]:
        submissions = [Submission.of(spec) for spec in specs]
        sent: list[Submission] = []
        try:
            for batch in _batches(submissions):
                self._retrying(self._send, batch)
                sent += batch
        except (UnreachableError, JobTimeoutError):
            raise
        except TokenmillError:
            # The caller gets no ids, so nobody could read these.
            for job in sent:
                self.forget(job.id)
            raise
        for job in sent:
            self._unread.add(job)
        return [job.id for job in sent]

    def status(self, job_id: str) -> JobStatus:
        while (status := self._retrying(overview.job_status, job_id)) is None:
            if not self._retrying(self._restore, job_id):
                raise producer.unknown_job(self._connection, job_id)
        if not status.ended:
            self._unread.note_pending([job_id])
        return status

    def wait(self, job_ids: Collection[str], timeout: float) -> set[str]:
        deadline = time.monotonic() + timeout
        while job_ids:
            try:
                ended, unknown = producer.find_ended(self._connection, job_ids)
                self._note_reached()
                ended.update(job_id for job_id in unknown if not self._restore(self._connection, job_id))
                self._unread.note_pending(set(job_ids) - ended)
                left = deadline - time.monotonic()
                if ended or left <= 0:
                    return ended
                producer.await_any(self._connection, job_ids, min(left, _LONGEST_BLOCK))
            except UnreachableError as error:
                self._pause_or_raise(error)
                if time.monotonic() >= deadline:
                    break
        return set()

    def result(self, job_id: str, timeout: float | None) -> bytes:
        ended = False
        with Deadline(timeout):
            while (result := self._retrying(producer.collect, job_id)) is None:
                if ended:
                    self.status(job_id)  # raises if the wait ended because the job is unknown
                ended = bool(self.wait([job_id], seconds_left()))
                if not ended:
                    waiting = self.status(job_id).waiting
                    remark = f" ({waiting})" if waiting else ""
                    raise JobTimeoutError(f"Job {job_id} did not end in time{remark}. It goes on.")
        self._unread.drop(job_id)
        if isinstance(result, TokenmillError):
            raise result
        return result

    def forget(self, job_id: str) -> None:
        self._unread.drop(job_id)
        # A caller who has run out of time in an outage must not wait once more. The job then expires by itself.
        if seconds_left() or not self._down_since:
            producer.forget(self._connection, job_id)

    def cancel(self, job_id: str) -> None:
        self._unread.drop(job_id)
        producer.cancel(self._connection, job_id)

    def retry(self, job_id: str) -> None:
        producer.retry(self._connection, job_id)

    def spec(self, job_id: str) -> Spec:
        return producer.spec(self._connection, job_id)

    def fleet(self) -> FleetStatus:
        return overview.fleet_status(self._connection)

    def models(self) -> list[str]:
        return overview.models(self._connection)

    def close(self) -> None:
        self._outage_seconds = 0
        self._connection.close()

    def _retrying(self, request: Callable[..., T], argument: object) -> T:
        while True:
            try:
                reply = request(self._connection, argument)
            except UnreachableError as error:
                self._pause_or_raise(error)
            else:
                self._note_reached()
                return reply

    def _note_reached(self) -> None:
        self._reached, self._down_since = True, None

    def _pause_or_raise(self, error: UnreachableError) -> None:
        began = self._down_since is None
        since = self._down_since = self._down_since or time.monotonic()
        # A Redis that has never answered is more likely a wrong URL than a restart.
        may_return = self._reached or isinstance(error, NoReplicasError)
        if not may_return or time.monotonic() - since >= self._outage_seconds:
            raise error
        if began:
            log.warning(
                "Redis at %s does not answer. Waiting up to %g s.", self._connection.address, self._outage_seconds
            )
        if not (left := seconds_left()):
            raise JobTimeoutError(f"The time ran out. {error.message}") from None
        time.sleep(min(_PAUSE, left))

    def _send(self, connection: Connection, batch: Sequence[Submission]) -> None:
        producer.submit(connection, batch, accepted_before=batch[0].model in self._accepted_models)
        self._accepted_models.add(batch[0].model)

    def _restore(self, connection: Connection, job_id: str) -> bool:
        if job := self._unread.find(job_id):
            self._send(connection, [job])
        return job is not None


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
