"""Writes to Redis what `phases` and `policy` decide about a job."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from tokenmill.errors import JobError, TokenmillError, flatten
from tokenmill.queue import long, upkeep
from tokenmill.queue.connection import Connection
from tokenmill.queue.long import HeldTask, LongJob
from tokenmill.queue.small import HeldJob
from tokenmill_worker.run.phases import ADVANCE, Task
from tokenmill_worker.run.policy import Policy, WorkerLostError
from tokenmill_worker.steps import Counts, Phase


class RedisLedger:
    """Implements `phases.Ledger`."""

    def __init__(self, job: LongJob) -> None:
        self._job = job
        self.finish = job.finish

    def count(self, task: Task, counts: Counts) -> tuple[int, int]:
        assert isinstance(self._job, HeldTask)
        return self._job.count(counts)

    def replace_tasks(self, first: Task, indexes: Sequence[int], *, done: int | None = None) -> None:
        phase, fields, rejected = first.phase, {}, 0
        assert phase
        if done is not None:
            fields = msgspec.structs.asdict(phase.totals)
            rejected = fields.pop("rejected")
            fields |= {"work": msgspec.json.encode(phase), "phase": phase.name, "size_total": phase.size}
            fields |= {"shards_done": done, "shards_total": phase.tasks, "size_resumed": phase.totals.size}
        names: Sequence[object] = [long.ADVANCE] if first.index == ADVANCE else indexes
        self._job.replace_tasks(phase.name, names, fields, needs=first.needs, plan=phase.key, rejected=rejected)


def read_task(connection: Connection, job_id: str, turn: str, index: str = long.ADVANCE) -> Task:
    """If the turn has just ended the task is empty, and its outcome changes nothing."""
    return Task(*_read_turn(connection, job_id, turn), int(index) if index.isdecimal() else ADVANCE)


@lru_cache(maxsize=8)
def _read_turn(connection: Connection, job_id: str, turn: str) -> tuple[bytes, Phase | None]:
    current, payload, work = LongJob(connection, job_id).read("turn", "spec", "work")
    if current.decode() != turn:
        return b"", None
    return payload, msgspec.json.decode(work, type=Phase) if work else None


def try_again(connection: Connection, policy: Policy, held: HeldJob | HeldTask, error: TokenmillError) -> bool:
    """Count a failed attempt. Returns whether there will be another; if not, the job has failed."""
    attempts, kind = upkeep.attempts(connection, held.id)
    job_id, name = held.id, f"this {kind} job"
    if isinstance(held, HeldTask):
        job_id, name = held.job_id, str(read_task(connection, held.job_id, held.turn, held.index))
    verdict, lost = policy.judge(name, attempts + 1, error), isinstance(error, WorkerLostError)
    if isinstance(verdict, TokenmillError):
        advice = f"See the daemon's log, then run `tokenmill retry {job_id}`."
        held.finish(JobError(f"{verdict.message} {advice}") if lost else verdict)
        return False
    held.requeue(attempts + 1, verdict, "" if lost else f"trying again after: {flatten(error)[1]}")
    return True


def hand_back(connection: Connection, held: HeldJob | HeldTask, delay: float = 0, waiting: str = "") -> None:
    """Queue again what is not at fault."""
    held.requeue(upkeep.attempts(connection, held.id)[0], delay, waiting)
