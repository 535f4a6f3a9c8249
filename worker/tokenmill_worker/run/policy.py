"""When a task is tried again and when a worker is replaced, on local workers and on a fleet alike."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec import Struct

from tokenmill.errors import JobError, TokenmillError, TransientError

T = TypeVar("T")

MAX_BACKOFF = 60.0


class WorkerLostError(JobError):
    """The worker that held a task is gone. The message says what became of it, as in "stopped answering"."""


class Policy(Struct, frozen=True, kw_only=True):
    """Times are in seconds."""

    attempts: int = 6
    backoff: float = 2
    # How long a busy worker may make no progress.
    stall: float = 600
    # How long any worker may send no heartbeat.
    silence: float = 20

    def judge(self, task: str, attempts: int, error: TokenmillError) -> float | TokenmillError:
        """After a task's failed attempt: how long to wait for the next, or the error that ends its job."""
        again = attempts < self.attempts
        if isinstance(error, WorkerLostError):
            return 0 if again else JobError(f"Tried {task} {attempts} times, and the last time its worker {error}.")
        if not isinstance(error, TransientError):
            return error
        if again:
            return min(self.backoff * 2.0 ** min(attempts - 1, 32), MAX_BACKOFF)
        return TransientError(f"{error.message} Gave up after {attempts} attempts.")


def share_blame(tasks: Sequence[T], small_jobs: Sequence[T]) -> list[tuple[T, bool]]:
    """What a lost worker held, each with whether that counts as a failed attempt.

    A worker that holds small jobs beside a task was running those, between two of the task's batches. The list is
    backwards, since each item goes to the front of its queue.
    """
    return [*((task, not small_jobs) for task in tasks), *((job, True) for job in small_jobs)][::-1]
