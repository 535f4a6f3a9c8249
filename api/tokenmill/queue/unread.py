"""The jobs that a client has sent and not yet read, kept so that it can send them again if Redis loses its data."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from tokenmill.queue.producer import Submission

MAX_SIZE = 128_000_000
# A job last seen longer ago may have ended and expired, and sending it again could overwrite newer work.
RECENT = 600.0
_OVERHEAD = 400


@dataclass(slots=True)
class _Entry:
    job: Submission
    seen: float

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self.seen < RECENT


class UnreadJobs:
    """It holds no lock, so that a fork at any moment is safe. Threads can only make its size a little wrong."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._size = 0

    def add(self, job: Submission) -> None:
        self.drop(job.id)
        self._entries[job.id] = _Entry(job, time.monotonic())
        self._size += len(job.payload) + _OVERHEAD
        if self._size > MAX_SIZE:
            # The older half goes, but never a long job that is being watched.
            spare = [old for old in list(self._entries.values()) if old.job.token is None or not old.is_recent]
            for old in spare[: len(spare) // 2 + 1]:
                self.drop(old.job.id)

    def note_pending(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            if entry := self._entries.get(job_id):
                entry.seen = time.monotonic()

    def find(self, job_id: str) -> Submission | None:
        entry = self._entries.get(job_id)
        return entry.job if entry and entry.is_recent else None

    def drop(self, job_id: str) -> None:
        if entry := self._entries.pop(job_id, None):
            self._size -= len(entry.job.payload) + _OVERHEAD
