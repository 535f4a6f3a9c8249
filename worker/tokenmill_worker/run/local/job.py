"""A local job, and the ledger of a long one. The dispatcher's lock guards all of it."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tokenmill import jobs
from tokenmill.errors import JobCancelledError, TokenmillError
from tokenmill.models import model_version
from tokenmill.status import JobStatus
from tokenmill_worker.run.phases import Task
from tokenmill_worker.steps import Counts


class ModelKey(NamedTuple):
    """Which workers can take a piece of work."""

    location: str | None
    # A file that is converted again must not get the old file's worker.
    version: int | None
    # Weights have workers of their own, since fewer may fit in memory, and tokenizing must not hold up a GPU.
    weights: bool


class Ticket:
    """What waits for a worker or runs on one: a small job, or a `task` of a long job."""

    def __init__(self, job: "LocalJob", task: Task | None = None) -> None:
        self.job = job
        self.task = task
        self.size = len(job.payload)
        self.attempts = 0
        self.progress = Counts()

    def __str__(self) -> str:
        return str(self.task or f"this {self.job.kind} job")

    @property
    def is_wanted(self) -> bool:
        return self in self.job.taken if self.task else not self.job.ended


class LocalJob:
    """One run of a job. A retry makes another, so that late answers to this one change nothing."""

    def __init__(self, job_id: str, spec: jobs.Spec, on_end: Callable[["LocalJob"], None]) -> None:
        self.id = job_id
        self.kind = spec.kind
        self.is_long = spec.kind in jobs.LONG_JOBS
        model = jobs.model_of(spec)
        version = model_version(model) if model else None
        self.key = ModelKey(model, version, spec.kind in jobs.WEIGHTS_KINDS)
        self.payload = jobs.encode(spec)
        self.outcome: bytes | TokenmillError = b""
        # The tasks that were handed out and are not done, and those of them that wait for another worker.
        self.taken: set[Ticket] = set()
        self.returned: deque[Ticket] = deque()
        self._first = Task(self.payload)
        self._indexes = deque([self._first.index] if self.is_long else [])
        self._totals = Counts()
        self._status = JobStatus.queued(job_id, spec)
        self._on_end = on_end

    @property
    def ended(self) -> bool:
        return self._status.finished is not None

    @property
    def tasks_left(self) -> int:
        return len(self.taken) + len(self._indexes)

    def next_task(self) -> Task | None:
        return self._first if self.returned or self._indexes else None

    def key_for(self, task: Task) -> ModelKey:
        return self.key._replace(weights=task.needs == "weights") if task.phase else self.key

    def take(self) -> Ticket:
        if self.returned:
            return self.returned.popleft()
        self.taken.add(ticket := Ticket(self, replace(self._first, index=self._indexes.popleft())))
        return ticket

    def start(self) -> None:
        if self._status.state == "queued":
            self._status = replace(self._status, state="running", started=time.time())

    def say_why(self, waiting: str | None) -> None:
        self._status = replace(self._status, waiting=waiting)

    def count(self, task: Task, counts: Counts) -> tuple[int, int]:
        self._totals += counts
        self._status = replace(self._status, shards_done=self._status.shards_done + 1)
        return self._status.shards_done, self._totals.rejected

    def replace_tasks(self, first: Task, indexes: Sequence[int], *, done: int | None = None) -> None:
        self._first, self._indexes, self.taken, self.returned = first, deque(indexes), set(), deque()
        if first.phase and done is not None:
            self._totals = first.phase.totals + Counts(rejected=self._totals.rejected)
            self._status = replace(
                self._status,
                plan=self._status.plan or first.phase.key,
                phase=first.phase.name,
                shards_done=done,
                shards_total=first.phase.tasks,
                size_total=first.phase.size,
                size_resumed=first.phase.totals.size,
            )

    def finish(self, result: bytes | TokenmillError) -> None:
        if self.ended:
            return
        self.outcome, self._status = result, replace(self._status, finished=time.time(), waiting=None)
        if isinstance(result, bytes):
            self.payload, self._status = b"", replace(self._status, state="done")
        else:
            state = "cancelled" if isinstance(result, JobCancelledError) else "failed"
            self._status = replace(self._status, state=state, error=result.message)
        self.replace_tasks(Task(b""), [])
        self._on_end(self)

    def status(self) -> JobStatus:
        counts = sum((ticket.progress for ticket in self.taken), self._totals)
        return replace(
            self._status,
            size_done=counts.size,
            documents=counts.documents,
            tokens=counts.tokens,
            rejected=counts.rejected,
        )
