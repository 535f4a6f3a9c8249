"""What a client needs from a dispatcher."""

from collections.abc import Collection, Sequence
from typing import Protocol

from tokenmill.jobs import Spec
from tokenmill.status import FleetStatus, JobStatus


class Dispatcher(Protocol):
    """Every method blocks, and is safe in threads. An unknown or expired id raises `JobError`."""

    def submit(self, spec: Spec) -> str:
        """Queue a job and return its id."""

    def submit_many(self, specs: Sequence[Spec]) -> list[str]: ...

    def status(self, job_id: str) -> JobStatus: ...

    def wait(self, job_ids: Collection[str], timeout: float) -> set[str]:
        """Those of the jobs that have ended or are unknown, as soon as there is one. Empty after `timeout`."""

    def result(self, job_id: str, timeout: float | None) -> bytes:
        """Wait for the job's result, or raise its error. A timeout, which may be 0, raises `JobTimeoutError`.

        The result of a long job is the JSON of what its step's last `advance` returned.
        """

    def forget(self, job_id: str) -> None:
        """Remove every trace of a small job, in whatever state. A long job stays as it is."""

    def cancel(self, job_id: str) -> None:
        """Stop a job. One that has ended stays as it is."""

    def retry(self, job_id: str) -> None:
        """Run a failed or cancelled job again, under the same id. Any other raises `JobError`."""

    def spec(self, job_id: str) -> Spec:
        """That of a failed or cancelled long job. Any other raises `JobError`."""

    def fleet(self) -> FleetStatus: ...

    def models(self) -> list[str]:
        """The declared model names."""

    def close(self) -> None: ...
