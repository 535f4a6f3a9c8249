"""How far a local job has come, and which of its tasks can run. The dispatcher's lock guards all of it."""

import math
import os
import time
from collections import deque
from contextlib import suppress

from tokenmill import jobs, storage
from tokenmill.errors import TokenmillError
from tokenmill.status import JobStatus, State
from tokenmill_worker.run.local.messages import Planned, ShardDone, Step
from tokenmill_worker.steps import STEPS, Counts, Phase

# A model's location, and its file's version: one that is converted again must not get the old file's worker.
ModelKey = tuple[str | None, tuple[int, int, int] | None]


def model_key(location: str | None) -> ModelKey:
    if location:
        with suppress(OSError, ValueError):
            file = os.stat(location)
            return location, (file.st_ino, file.st_size, file.st_mtime_ns)
    return location, None


class Task:
    """A small job, or one step of a staged job."""

    def __init__(self, job: "LocalJob", step: Step | None = None) -> None:
        self.job = job
        self.step = step
        self.progress = Counts()
        self.deaths = 0
        self.passing_errors = 0

    def __str__(self) -> str:
        if self.step is None:
            return f"this {self.job.kind} job"
        return {"begin": "the planning step", "shard": f"shard {self.step.index}", "finish": "the final step"}[
            self.step.stage
        ]


class LocalJob:
    """One run of a job. A retry makes another, so that late answers to this one change nothing."""

    def __init__(self, job_id: str, spec: jobs.Spec) -> None:
        self.id = job_id
        self.kind = spec.kind
        self.staged = spec.kind in STEPS
        self.key = model_key(spec.model)
        self.out = storage.redact(spec.out) if isinstance(spec, jobs.LongSpec) and spec.out else None
        self.payload = jobs.encode(spec)
        self.state: State = "queued"
        self.outcome: bytes | TokenmillError = b""
        self.started: float | None = None
        self.finished: float | None = None
        self.ready = deque([Task(self, Step(self.payload, "begin"))] if self.staged else [])
        self._max_rejects: float = getattr(spec, "max_rejects", math.inf)
        self._work = Phase(name="", key="", tasks=0)
        self._unstarted: deque[int] = deque()
        self._shards_done = 0
        self._totals = Counts()
        self._finishing = False

    @property
    def ended(self) -> bool:
        return self.finished is not None

    def has_step(self) -> bool:
        return bool(self.ready or self._unstarted)

    def take_step(self) -> Task:
        if self.ready:
            return self.ready.popleft()
        return Task(self, Step(self.payload, "shard", self._work.state, self._unstarted.popleft()))

    def start(self) -> None:
        if self.state == "queued":
            self.state, self.started = "running", time.time()

    def advance(self, outcome: Planned | ShardDone) -> None:
        if isinstance(outcome, Planned):
            self._work = outcome.work
            done = set(self._work.done)
            self._unstarted.extend(index for index in range(self._work.tasks) if index not in done)
            self._shards_done, self._totals = len(done), self._work.totals
        else:
            self._shards_done += 1
            self._totals += outcome.counts
        due = self._shards_done == self._work.tasks or self._totals.rejected > self._max_rejects
        if due and not self._finishing:
            self._finishing = True
            self._unstarted.clear()
            self.ready.append(Task(self, Step(self.payload, "finish", self._work.state)))

    def end(self, state: State, outcome: bytes | TokenmillError) -> None:
        self.state, self.outcome, self.finished = state, outcome, time.time()
        self.ready.clear()
        self._unstarted.clear()
        if state == "done":
            self.payload = b""

    def status(self, running: list[Task]) -> JobStatus:
        shards = (task.progress for task in running if task.step and task.step.stage == "shard")
        counts = sum(shards, self._totals)
        return JobStatus(
            id=self.id,
            kind=self.kind,
            model=self.key[0],
            state=self.state,
            out=self.out,
            shards_done=self._shards_done,
            shards_total=self._work.tasks,
            size_done=counts.size,
            size_total=self._work.size,
            size_resumed=self._work.totals.size,
            documents=counts.documents,
            tokens=counts.tokens,
            rejected=counts.rejected,
            started=self.started,
            finished=self.finished,
            error=str(self.outcome) if self.state == "failed" else None,
        )
