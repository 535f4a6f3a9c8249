"""Long jobs. Each has a record, and its tasks are RQ jobs named JOB-TURN-INDEX.

A turn is the tasks that may run now: a phase's, or the one that says what comes next. Beside the record lie `todo`
(indexes that are not yet queued), `open` (each queued or running task's worker) and `progress` (of the running ones).
Nothing here is atomic with RQ's taking of a task. The reconciler queues again what falls between the two.
"""

import secrets
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from tokenmill.errors import TokenmillError
from tokenmill.queue import records
from tokenmill.queue.connection import Connection
from tokenmill.queue.records import ENDED, KEEP, NO_MODEL, NOBODY, WEIGHTS, WINDOW, key

# The name of the task that calls a step's `advance`.
ADVANCE = "advance"
COUNTS = ("size", "documents", "tokens", "rejected")

# There may be millions of tasks, so RQ's record of one that is done goes after this many seconds.
_KEEP_TASK = 10


class LongJob:
    """A change is made only while `guard` holds: a hash, one of its fields, and the value that it was seen to have."""

    def __init__(self, connection: Connection, job_id: str, guard: tuple[str, str, str] | None = None) -> None:
        self.connection = connection
        self.job_id = job_id
        self._record = key("job", job_id)
        self._todo, self._open, self._progress = (f"{self._record}:{part}" for part in ("todo", "open", "progress"))
        self._guard = guard

    def read(self, *names: str) -> list[bytes]:
        return [value or b"" for value in self.connection.hmget(self._record, names)]

    def during(self, name: str, value: str) -> "LongJob":
        return LongJob(self.connection, self.job_id, (self._record, name, value))

    def begin(self, model: str, kind: str, fields: Mapping[str, Any]) -> None:
        """Start afresh, with the task that plans."""
        served_by = records.first_served_by(model, kind)
        change = self.connection.pipeline(only_if=self._guard, recount=[model, served_by], drains=None)
        # A write comes first, so that a Redis that is out of memory refuses the job.
        change.hset(key("active", model), self.job_id, 0)
        change.delete(self._record, records.KEYS["results"] + self.job_id).zrem(ENDED, self.job_id)
        change.hset(self._record, mapping={**fields, "model": model, "status": "queued", "created_at": records.stamp()})
        self._open_turn(change, served_by, "plan", [ADVANCE], 2)
        change.execute()

    def replace_tasks(
        self, name: str, indexes: Sequence[object], fields: Mapping[str, Any], *, needs: str, plan: str, rejected: int
    ) -> None:
        """Start a turn, set fields of the record, and add to its rejected records."""
        change, model = self._close_turn()
        change.hsetnx(self._record, "plan", plan).hincrby(self._record, "rejected", rejected)
        if fields:
            change.hset(self._record, mapping=fields)
        # While any worker can do its tasks, a job still counts for its model, lest that is scaled to zero.
        change.hset(key("active", model), self.job_id, 1)
        # The backlog includes the task that follows a phase.
        served_by = {"nothing": NO_MODEL, "vocabulary": model, "weights": model + WEIGHTS}[needs]
        self._open_turn(change, served_by, name, indexes, len(indexes) + (indexes[0] != ADVANCE))
        change.execute()

    def finish(self, result: bytes | TokenmillError) -> None:
        outcome = records.outcome(result if isinstance(result, TokenmillError) else None)
        stream, data = records.KEYS["results"] + self.job_id, result if isinstance(result, bytes) else b""
        change, _ = self._close_turn()
        change.hset(self._record, items=[*outcome["fields"], "bytes", data, "ended_at", records.stamp(), "turn", ""])
        change.execute_command("XADD", stream, "MAXLEN", 1, "*", *outcome["entry"])
        change.zadd(ENDED, {self.job_id: time.time() + KEEP})
        for name in (self._record, stream, ENDED):
            change.expire(name, KEEP)
        change.execute()

    def abandon(self, model: str) -> None:
        """Remove what is left of a job that has no record."""
        change = self.connection.pipeline(only_if=self._guard, recount=[model])
        change.delete(self._todo, self._open, self._progress).hdel(key("active", model), self.job_id).execute()

    def _close_turn(self) -> tuple[Any, str]:
        """The change that does it, and the job's model."""
        names, tasks = self.connection.reading().hmget(self._record, "model", "served_by").hkeys(self._open).execute()
        model, served_by = (name.decode() if name else NO_MODEL for name in names)
        change = self.connection.pipeline(only_if=self._guard, recount=[model, model + WEIGHTS, NO_MODEL])
        queue = records.queue(self.connection, served_by, "steps")
        for task in map(bytes.decode, tasks):
            queue.remove(task, change)
            queue.scheduled_job_registry.remove(task, change)
            change.expire(records.KEYS["job"] + task, _KEEP_TASK)
        change.delete(self._todo, self._open, self._progress).hdel(self._record, "waiting")
        return change.hdel(key("active", model), self.job_id).hdel(key("active", served_by), self.job_id), model

    def _open_turn(self, change: Any, model: str, name: str, indexes: Sequence[object], backlog: int) -> None:
        turn = f"{secrets.token_hex(3)}_{''.join(filter(str.isalnum, name))}"
        tasks = [f"{self.job_id}-{turn}-{index}" for index in indexes[:WINDOW]]
        change.hset(self._record, mapping={"turn": turn, "served_by": model})
        change.hset(key("active", model), self.job_id, backlog)
        change.hset(self._open, mapping=dict.fromkeys(tasks, NOBODY))
        for first in range(WINDOW, len(indexes), 1000):  # Lua unpacks only so many words
            change.rpush(self._todo, *indexes[first : first + 1000])
        self._enqueue(change, model, tasks)

    def _enqueue(
        self, change: Any, model: str, tasks: Sequence[str], *, at_front: bool = False, delay: float = 0
    ) -> None:
        queue = records.queue(self.connection, model, "steps")
        times: dict[str, Any] = {"timeout": -1, "result_ttl": _KEEP_TASK, "failure_ttl": KEEP}
        for task in tasks:
            job = queue.create_job(records.STEP_FUNCTION, [self.job_id], job_id=task, description=task, **times)
            if delay:
                queue.schedule_job(job, datetime.fromtimestamp(time.time() + delay, UTC), change)
            else:
                queue.enqueue_job(job, change, at_front)


class HeldTask(LongJob):
    """A task on `model`'s queue. Its job changes only while `worker`, or nobody, still holds the task."""

    def __init__(self, connection: Connection, model: str, task_id: str, worker: str = NOBODY) -> None:
        job_id, _, rest = task_id.partition("-")
        super().__init__(connection, job_id, (f"{key('job', job_id)}:open", task_id, worker))
        self._holding = self._guard
        self.id = task_id
        self.turn, _, self.index = rest.partition("-")
        self.model = model
        self.worker = worker

    def start(self) -> bool:
        """Take the task, unless its turn is over or another worker has it."""
        prefix = f"{self.job_id}-{self.turn}-"
        opened = self.connection.run(
            "start", job=self.job_id, task=self.id, worker=self.worker, prefix=prefix, drains=1
        )
        change = self.connection.pipeline(only_if=(self._record, "turn", self.turn))
        self._enqueue(change, self.model, [task.decode() for task in opened or ()])
        change.execute()
        return opened is not None

    def report(self, counts: object) -> bool:
        """Show the task's progress. False if it was cancelled or moved."""
        change = self.connection.pipeline(only_if=self._holding)
        return change.hset(self._progress, self.id, msgspec.json.encode(counts)).execute() is not None

    def count(self, counts: object) -> tuple[int, int]:
        """Mark the task done. Returns the phase's tasks that are done and the job's rejects, or zeros if it moved."""
        change = self.connection.pipeline(only_if=self._guard, recount=[self.model])
        change.hdel(self._open, self.id).hdel(self._progress, self.id).hdel(self._record, "waiting")
        change.hincrby(key("active", self.model), self.job_id, -1)
        for name in COUNTS:
            change.hincrby(self._record, name, getattr(counts, name))
        *_, rejected, done = change.hincrby(self._record, "shards_done", 1).execute() or (0, 0)
        self._guard = (self._record, "turn", self.turn)
        return done, rejected

    def requeue(self, attempts: int, delay: float = 0, waiting: str = "") -> None:
        queue = records.queue(self.connection, self.model, "steps")
        job = queue.create_job(records.STEP_FUNCTION, job_id=self.id)
        change = self.connection.pipeline(only_if=self._guard)
        job.execution_registry.delete(job, change)
        for registry in (queue.failed_job_registry, queue.scheduled_job_registry):
            registry.remove(self.id, change)
        queue.remove(self.id, change)
        change.delete(job.key).hset(job.key, "attempts", attempts)
        change.hset(self._open, self.id, NOBODY).hdel(self._progress, self.id)
        if waiting:
            change.hset(self._record, "waiting", waiting)
        self._enqueue(change, self.model, [self.id], at_front=True, delay=delay)
        change.execute()


def active_jobs(connection: Connection, model: str) -> dict[str, tuple[str, list[HeldTask]]]:
    """The turn and the open tasks of each job that is on `model`'s queue."""
    job_ids = [job.decode() for job in connection.hkeys(key("active", model))]
    reading = connection.reading()
    for job in job_ids:
        reading.hmget(key("job", job), "turn", "served_by").hgetall(f"{key('job', job)}:open")
    replies, found = reading.execute(), {}
    for job, (turn, served_by), pairs in zip(job_ids, replies[::2], replies[1::2], strict=True):
        words = [word.decode() for word in pairs]
        tasks = [HeldTask(connection, model, *pair) for pair in zip(words[::2], words[1::2], strict=True)]
        if served_by in (None, model.encode()):
            found[job] = (turn or b"").decode(), tasks
    return found
