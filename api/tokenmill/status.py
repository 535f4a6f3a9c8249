"""What dispatchers report about jobs and workers. Times are seconds since the epoch."""

import time
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from tokenmill import jobs, storage
from tokenmill.errors import JobError
from tokenmill.wording import Spelling, spell

State = Literal["queued", "running", "done", "failed", "cancelled"]


class JobStatus(Struct, frozen=True, kw_only=True):
    id: str
    kind: str
    model: str | None
    state: State
    # Where a long job writes, without any credential.
    out: str | None = None
    # Whether it replaces what is there.
    overwrite: bool = False
    # The id of the plan that its first phase belongs to.
    plan: str | None = None
    # What a long job is doing, such as "tokenize" or "shuffle". The counts below are this phase's, but for `rejected`.
    phase: str | None = None
    shards_done: int = 0
    # 0 until the job is planned.
    shards_total: int = 0
    # Bytes of input. These four counts include the progress of running shards.
    size_done: int = 0
    documents: int = 0
    tokens: int = 0
    rejected: int = 0
    size_total: int = 0
    # The share of `size_done` that an earlier run did, which a rate must leave out.
    size_resumed: int = 0
    submitted: float | None = None
    started: float | None = None
    finished: float | None = None
    # Why nothing moves, such as 'waiting for a worker that serves "llama3"'.
    waiting: str | None = None
    error: str | None = None

    @classmethod
    def queued(cls, job_id: str, spec: jobs.Spec) -> Self:
        out = spec.kind not in jobs.SMALL_KINDS and getattr(spec, "out", None)
        return cls(
            id=job_id,
            kind=spec.kind,
            model=jobs.model_of(spec),
            state="queued",
            out=storage.redact(out) if out else None,
            overwrite=bool(out) and getattr(spec, "overwrite", False),
            submitted=time.time(),
        )

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    def spelled(self, spelling: Spelling) -> Self:
        """With the options that its messages name spelled for an interface."""
        waiting, error = (message and spell(message, spelling) for message in (self.waiting, self.error))
        return replace(self, waiting=waiting, error=error)

    def check_retry(self) -> None:
        if self.state not in ("failed", "cancelled"):
            raise JobError(f"Job {self.id} is {self.state}. Only a failed or cancelled job can be retried.")

    def check_spec(self) -> None:
        if self.state not in ("failed", "cancelled") or self.kind not in jobs.LONG_JOBS:
            raise JobError(f"Job {self.id} has no spec to give. Only a failed or cancelled long job keeps one.")


class WorkerInfo(Struct, frozen=True, kw_only=True):
    id: str
    host: str
    pid: int
    version: str
    model: str | None
    engine: str | None = None
    fingerprint: str | None = None
    gpu: str | None = None
    cores: tuple[int, ...] = ()
    task: str | None = None
    note: str | None = None
    # It takes no job, since live workers serve another tokenizer under its model's name. `note` says so.
    standby: bool = False
    # Whether it takes work that needs the model's weights, and their identity once it has mapped them.
    runs_weights: bool = False
    weights: str | None = None
    # Through the weights, over the last half minute.
    tokens_per_second: int = 0
    # Only a worker that takes no other work has layers on its GPU. -1 is all.
    gpu_layers: int = 0
    # The bytes in use on that GPU, and its total.
    gpu_memory: tuple[int, int] | None = None


class QueueInfo(Struct, frozen=True, kw_only=True):
    """The work for one model: small jobs that wait, and the unfinished tasks of long jobs, queued or not yet."""

    model: str | None
    small: int
    tasks: int
    # The small jobs and tasks that need its weights, and are not done. The two above leave them out.
    weights: int = 0


class FleetStatus(Struct, frozen=True, kw_only=True):
    models: list[str]
    workers: list[WorkerInfo]
    queues: list[QueueInfo]
    # Long jobs only: the active ones, and those that ended lately.
    jobs: list[JobStatus]
